/* Puts the server's parts together, runs its loop, and winds it down. */
#include "server/server.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/thread.h>
#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/listener.h"
#include "server/routes.h"
#include "server/tls.h"

enum {
    /* For the last errors to be written. Only a client that does not read needs any of it. */
    FLUSH_SECONDS = 1,
    DRAIN_CHECK_MICROSECONDS = 10000,

    /* After a rank or the GPU is lost, /health says so for this many checks before the server
     * exits. */
    ENGINE_CHECK_MICROSECONDS = 500000,
    CHECKS_AFTER_LOSS = 5,
};

struct server {
    struct event_base *loop;
    struct event *interrupt, *terminate, *drain_check, *engine_check;
    SSL_CTX *tls;
    struct listener listener;
    struct connections *connections;
    struct routes routes;
    double flush_start; /* 0 while requests may still finish */
    int failed_checks;
};

/* The handlers from before come back. */
static void give_up_signals(struct server *server)
{
    evsignal_del(server->interrupt);
    evsignal_del(server->terminate);
}

static bool has_work(const struct server *server)
{
    struct engine *engine = server->routes.api->engine;
    return connections_busy(server->connections, server->routes.drain_start) ||
           (server->failed_checks == 0 && engine_stats(engine).transfers.leases > 0);
}

static void check_drain(evutil_socket_t unused, short what, void *context)
{
    struct server *server = context;
    const struct routes *routes = &server->routes;
    const double now = clock_seconds();
    if (server->flush_start > 0) {
        if (!connections_busy(server->connections, server->flush_start) ||
            now >= server->flush_start + FLUSH_SECONDS)
            event_base_loopbreak(server->loop);
    } else if (!has_work(server) || now >= routes->drain_start + routes->options->drain_seconds) {
        server->flush_start = now;
        const int unfinished = exchanges_count(routes->exchanges);
        if (unfinished > 0)
            log_warning("unfinished requests get an error: %d, after --shutdown-timeout %g",
                        unfinished, routes->options->drain_seconds);
        exchanges_fail(routes->exchanges, &routes_shutting_down);
        connections_refuse_arriving(server->connections, &routes_shutting_down);
    }
}

static void begin_drain(struct server *server)
{
    server->routes.drain_start = clock_seconds();
    log_info("shutting down; open requests: %d", exchanges_count(server->routes.exchanges));
    evtimer_add(server->drain_check, &(struct timeval){.tv_usec = DRAIN_CHECK_MICROSECONDS});
}

static void check_engine(evutil_socket_t unused, short what, void *context)
{
    struct server *server = context;
    struct error failure = {0};
    if (engine_check(server->routes.api->engine, &failure))
        return;
    if (server->failed_checks++ == 0)
        log_warning("requests now get 503: %s", failure.message);
    if (server->failed_checks >= CHECKS_AFTER_LOSS && server->routes.drain_start == 0)
        begin_drain(server);
}

static void on_signal(evutil_socket_t signal_number, short what, void *context)
{
    struct server *server = context;
    if (server->routes.drain_start > 0) {
        give_up_signals(server);
        raise(signal_number);
        return;
    }
    begin_drain(server);
}

static bool create_loop(struct server *server, struct error *error)
{
    if (evthread_use_pthreads() == 0)
        server->loop = event_base_new();
    if (server->loop) {
        server->interrupt = evsignal_new(server->loop, SIGINT, on_signal, server);
        server->terminate = evsignal_new(server->loop, SIGTERM, on_signal, server);
        server->drain_check = event_new(server->loop, -1, EV_PERSIST, check_drain, server);
        server->engine_check = event_new(server->loop, -1, EV_PERSIST, check_engine, server);
    }
    return (server->interrupt && server->terminate && server->drain_check &&
            server->engine_check) ||
           error_fail(error, ERROR_SYSTEM, "cannot create the event loop: %s", strerror(errno));
}

static bool check_limits(const struct limits *limits, struct error *error)
{
    return limits->buffered_size >= limits->body_size ||
           error_fail(error, ERROR_INVALID,
                      "--max-buffered-size must be at least --max-body-size, %zu",
                      limits->body_size);
}

static bool set_up_access(struct server *server, const struct server_options *options,
                          struct error *error)
{
    server->routes.keys = keys_create(options->keys, error);
    server->routes.cors = cors_create(&options->cors, error);
    if (tls_wanted(&options->tls)) {
        server->tls = tls_create(&options->tls, error);
        if (!server->tls)
            return false;
    }
    return server->routes.keys && server->routes.cors;
}

struct server *server_create(const struct server_options *options, struct error *error)
{
    struct server *server = memory_alloc(1, sizeof *server);
    server->routes.options = options;
    if (!check_limits(&options->limits, error) || !set_up_access(server, options, error) ||
        !create_loop(server, error) ||
        !listener_open(&server->listener, server->loop, options->address,
                       server->tls ? "https" : "http", error)) {
        server_free(server);
        return NULL;
    }

    server->connections = connections_create(&(struct connections_options){
        .listener = server->listener.socket,
        .tls = server->tls,
        .limits = options->limits,
        .handler = routes_handler(&server->routes),
    });
    return server;
}

bool server_run(struct server *server, const struct api *api, struct error *error)
{
    struct routes *routes = &server->routes;
    routes->api = api;
    connections_limit_bodies(server->connections, routes->options->limits);
    routes->exchanges = exchanges_create(server->loop, api, server->connections,
                                         routes->options->limits.requests, error);
    if (!routes->exchanges)
        return false;
    if (!routes->options->quiet)
        routes->throughput = throughput_create(server->loop, api->engine);

    if (engine_may_fail(api->engine))
        evtimer_add(server->engine_check, &(struct timeval){.tv_usec = ENGINE_CHECK_MICROSECONDS});

    signal(SIGPIPE, SIG_IGN);
    evsignal_add(server->interrupt, NULL);
    evsignal_add(server->terminate, NULL);
    log_info("%s is ready at %s", api->names[0], server->listener.url.data);
    const bool ok = event_base_dispatch(server->loop) == 0;

    give_up_signals(server);
    exchanges_free(routes->exchanges);
    if (routes->throughput)
        throughput_free(routes->throughput);
    return ok ? engine_check(api->engine, error)
              : error_fail(error, ERROR_SYSTEM, "the event loop failed");
}

void server_remove_socket(const struct server *server)
{
    listener_remove_file(&server->listener);
}

void server_free(struct server *server)
{
    server_remove_socket(server);
    if (server->connections)
        connections_free(server->connections);
    struct event *events[] = {server->interrupt, server->terminate, server->drain_check,
                              server->engine_check};
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        if (events[i])
            event_free(events[i]);
    }
    if (server->loop)
        event_base_free(server->loop);

    SSL_CTX_free(server->tls);
    if (server->routes.keys)
        keys_free(server->routes.keys);
    if (server->routes.cors)
        cors_free(server->routes.cors);
    buffer_free(&server->listener.url);
    free(server);
}
