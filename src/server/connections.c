/* Accepts connections and counts them. evhttp 2.1 has no callback for a new one, but lets us make
 * its bufferevent; everything here hangs on that. */
#include <event2/bufferevent_ssl.h>

#include "base/log.h"
#include "base/machine.h"
#include "base/memory.h"
#include "server/connection_state.h"

enum {
    /* Connections past the limit. One more closes the oldest, so that idle ones keep nobody out. */
    MAX_SURPLUS = 1024,

    /* In one turn of the loop, so that a burst is read before it pushes itself out. */
    MAX_ACCEPTS = 32,

    OTHER_DESCRIPTORS = MAX_ACCEPTS + 64,
};

static void move_to(struct connection *connection, struct group *group)
{
    if (connection->group) {
        TAILQ_REMOVE(&connection->group->members, connection, link);
        connection->group->count--;
    }
    connection->group = group;
    if (group) {
        TAILQ_INSERT_TAIL(&group->members, connection, link);
        group->count++;
    }
}

static void index_by_socket(struct connection *connection)
{
    struct connections *all = connection->all;
    const int socket = bufferevent_getfd(connection->channel);
    if (socket >= all->socket_capacity) {
        all->socket_capacity = 2 * (socket + 1);
        all->by_socket =
            memory_resize(all->by_socket, all->socket_capacity, sizeof *all->by_socket);
    }
    all->by_socket[socket] = connection;
}

static void on_request(struct evhttp_request *whole, void *context)
{
    struct connections *all = context;
    struct bufferevent *channel =
        evhttp_connection_get_bufferevent(evhttp_request_get_connection(whole));
    connection_answer(all->by_socket[bufferevent_getfd(channel)], whole);
}

static void on_closed(struct evhttp_connection *http, void *context)
{
    struct connection *connection = context;
    connection_stop(connection);
    move_to(connection, NULL);
    free(connection);
}

/* evhttp has by now given each channel its socket, and its own connection as the callbacks'
 * context, but has not read from it. */
static void adopt_arrivals(evutil_socket_t unused, short what, void *context)
{
    struct connections *all = context;
    while (all->arriving.count > 0) {
        struct connection *connection = TAILQ_FIRST(&all->arriving.members);
        void *http;
        bufferevent_getcb(connection->channel, NULL, &connection->http_written,
                          &connection->http_failed, &http);
        if (!http)
            memory_exhausted(); /* nothing else makes evhttp give up */
        bufferevent_decref(connection->channel);
        connection->http = http;
        evhttp_connection_set_closecb(http, on_closed, connection);
        index_by_socket(connection);
        connection_start(connection);

        move_to(connection, all->placed.count < all->placed.limit ? &all->placed : &all->surplus);
        if (all->surplus.count > all->surplus.limit)
            evhttp_connection_free(TAILQ_FIRST(&all->surplus.members)->http);
    }
    evconnlistener_enable(all->options.listener);
}

/* Never NULL, for which evhttp would make a plain channel of its own. */
static struct bufferevent *create_channel(struct event_base *loop, SSL_CTX *tls)
{
    struct bufferevent *channel = NULL;
    SSL *session = tls ? SSL_new(tls) : NULL;
    if (session)
        channel = bufferevent_openssl_socket_new(loop, -1, session, BUFFEREVENT_SSL_ACCEPTING,
                                                 BEV_OPT_CLOSE_ON_FREE);
    else if (!tls)
        channel = bufferevent_socket_new(loop, -1, 0);
    if (!channel)
        memory_exhausted();
    return channel;
}

static struct bufferevent *on_accepted(struct event_base *loop, void *context)
{
    struct connections *all = context;
    struct connection *connection = memory_alloc(1, sizeof *connection);
    connection->all = all;
    connection->channel = create_channel(loop, all->options.tls);
    bufferevent_incref(connection->channel);

    move_to(connection, &all->arriving);
    event_active(all->arrived, 0, 0);
    if (all->arriving.count == all->arriving.limit)
        evconnlistener_disable(all->options.listener);
    return connection->channel;
}

bool connection_claim_place(struct connection *connection, struct error *error)
{
    struct group *placed = &connection->all->placed;
    if (connection->group != placed && placed->count < placed->limit)
        move_to(connection, placed);
    return connection->group == placed ||
           error_fail(error, ERROR_OVERLOADED,
                      "The server already has %d connections, its --max-connections. "
                      "Try again later.",
                      placed->limit);
}

/* Each connection takes a descriptor. */
static void fit_to_descriptors(struct connections *all)
{
    const int others = OTHER_DESCRIPTORS + all->options.limits.other_descriptors;
    const int room = MAX_OF(machine_take_descriptors() - others, 8);
    all->surplus.limit = MIN_OF(all->surplus.limit, room / 8);
    if (all->placed.limit > room - all->surplus.limit) {
        all->placed.limit = room - all->surplus.limit;
        log_warning("--max-connections is lowered to %d, for want of files to open (ulimit -Hn)",
                    all->placed.limit);
    }
}

struct connections *connections_create(const struct connections_options *options)
{
    struct event_base *loop = evconnlistener_get_base(options->listener);
    struct connections *all = memory_alloc(1, sizeof *all);
    *all = (struct connections){
        .options = *options,
        .http = evhttp_new(loop),
        .arrived = event_new(loop, -1, 0, adopt_arrivals, all),
        .placed = {TAILQ_HEAD_INITIALIZER(all->placed.members),
                   .limit = options->limits.connections},
        .surplus = {TAILQ_HEAD_INITIALIZER(all->surplus.members), .limit = MAX_SURPLUS},
        .arriving = {TAILQ_HEAD_INITIALIZER(all->arriving.members), .limit = MAX_ACCEPTS},
    };
    if (!all->http || !all->arrived || !evhttp_bind_listener(all->http, options->listener))
        memory_exhausted();
    fit_to_descriptors(all);

    /* Every method reaches the handler, which refuses in JSON. */
    evhttp_set_allowed_methods(all->http, UINT16_MAX);
    evhttp_set_default_content_type(all->http, NULL);
    evhttp_set_max_headers_size(all->http, (ssize_t)options->limits.head_size); /* for trailers */
    evhttp_set_bevcb(all->http, on_accepted, all);
    evhttp_set_gencb(all->http, on_request, all);
    return all;
}

void connections_free(struct connections *connections)
{
    adopt_arrivals(-1, 0, connections);
    event_free(connections->arrived);
    evhttp_free(connections->http);
    free(connections->by_socket);
    free(connections);
}

static bool group_busy(const struct group *group, double time)
{
    const struct connection *connection;
    TAILQ_FOREACH (connection, &group->members, link) {
        if (connection->request && connection->request->start < time)
            return true;
    }
    return false;
}

bool connections_busy(const struct connections *connections, double time)
{
    return group_busy(&connections->placed, time) || group_busy(&connections->surplus, time);
}

void connections_refuse_arriving(struct connections *connections, const struct error *error)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &connections->placed.members, link) {
        if (connection->phase == PHASE_RECEIVING)
            connection_refuse(connection, error);
    }
}

void connections_hold(struct connections *connections, size_t size)
{
    connections->buffered += size;
}

void connections_release(struct connections *connections, size_t size)
{
    connections->buffered -= size;
}

void connections_limit_bodies(struct connections *all, struct limits limits)
{
    all->options.limits.body_size = limits.body_size;
    all->options.limits.buffered_size = limits.buffered_size;
}
