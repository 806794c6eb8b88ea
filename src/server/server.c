/* Sets up libevent's HTTP server, and runs its loop. */
#include "server/server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/thread.h>
#include <signal.h>

#include "base/log.h"
#include "server/bounds.h"
#include "server/listener.h"
#include "server/routes.h"

struct server {
    struct event_base *loop;
    struct evhttp *http;
    struct event *interrupt, *terminate;
    struct buffer url;
    int max_requests;
};

static struct event_base *create_loop(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    /* Every chunk turns reading on and off again; this makes that cost no system call. */
    event_config_set_flag(config, EVENT_BASE_FLAG_EPOLL_USE_CHANGELIST);
    struct event_base *loop = event_base_new_with_config(config);
    event_config_free(config);
    return loop;
}

/* evhttp bounds headers and bodies, but would wait for the end of a chunk's size without limit. */
static void bound_input(struct evbuffer *input, const struct evbuffer_cb_info *change,
                        void *channel)
{
    if (change->n_added > 0 && evbuffer_get_length(input) > MAX_BUFFERED_INPUT_SIZE)
        bufferevent_trigger_event(channel, BEV_EVENT_READING | BEV_EVENT_ERROR,
                                  BEV_TRIG_DEFER_CALLBACKS);
}

static struct bufferevent *create_channel(struct event_base *loop, void *unused)
{
    struct bufferevent *channel = bufferevent_socket_new(loop, -1, 0);
    if (!channel || !evbuffer_add_cb(bufferevent_get_input(channel), bound_input, channel))
        abort(); /* out of memory, which is fatal everywhere */
    return channel;
}

static void configure(struct evhttp *http)
{
    /* Every method reaches the routes, which refuse in JSON. */
    evhttp_set_allowed_methods(http, UINT16_MAX);
    evhttp_set_default_content_type(http, NULL);
    evhttp_set_max_headers_size(http, MAX_HEADERS_SIZE);
    evhttp_set_max_body_size(http, MAX_BUFFERED_BODY_SIZE);
    evhttp_set_bevcb(http, create_channel, NULL);
    evhttp_set_timeout(http, SILENCE_SECONDS);
    /* A client that is cut off while it sends never gets to read the refusal. */
    evhttp_set_flags(http, EVHTTP_SERVER_LINGERING_CLOSE);
}

static void stop_loop(evutil_socket_t signal_number, short what, void *loop)
{
    event_base_loopbreak(loop);
}

struct server *server_create(const struct server_options *options, struct error *error)
{
    struct server *server = memory_alloc(1, sizeof *server);
    server->max_requests = options->max_requests;
    if (evthread_use_pthreads() == 0)
        server->loop = create_loop();
    if (server->loop) {
        server->http = evhttp_new(server->loop);
        server->interrupt = evsignal_new(server->loop, SIGINT, stop_loop, server->loop);
        server->terminate = evsignal_new(server->loop, SIGTERM, stop_loop, server->loop);
    }

    if (server->http && server->interrupt && server->terminate) {
        configure(server->http);
        const struct address address = {options->host, options->port};
        if (listener_open(server->loop, server->http, address, &server->url, error))
            return server;
    }
    error_set(error, ERROR_SYSTEM, "cannot create the event loop");
    server_free(server);
    return NULL;
}

bool server_run(struct server *server, const struct api *api, struct error *error)
{
    struct routes routes = {.api = api};
    routes.exchanges = exchanges_create(server->loop, api, server->max_requests, error);
    if (!routes.exchanges)
        return false;

    signal(SIGPIPE, SIG_IGN);
    evsignal_add(server->interrupt, NULL);
    evsignal_add(server->terminate, NULL);
    evhttp_set_gencb(server->http, routes_handle, &routes);
    log_info("%s is ready at %s", api->names[0], server->url.data);
    const bool ok = event_base_dispatch(server->loop) == 0;

    evhttp_set_gencb(server->http, NULL, NULL);
    exchanges_free(routes.exchanges);
    return ok || error_fail(error, ERROR_SYSTEM, "the event loop failed");
}

void server_free(struct server *server)
{
    if (server->interrupt)
        event_free(server->interrupt);
    if (server->terminate)
        event_free(server->terminate);
    if (server->http)
        evhttp_free(server->http);
    if (server->loop)
        event_base_free(server->loop);
    buffer_free(&server->url);
    free(server);
}
