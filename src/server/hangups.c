/* Watches sockets for EPOLLRDHUP, in an epoll set of our own that the loop polls. libevent's
 * EV_CLOSED would not do: it reports a reset connection as readable and writable instead. */
#include "server/hangups.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/memory.h"

struct hangups {
    int epoll;
    struct event *readable;
};

static void close_abandoned(evutil_socket_t epoll, short what, void *unused)
{
    struct epoll_event event;
    while (epoll_wait(epoll, &event, 1, 0) == 1)
        evhttp_connection_free(event.data.ptr);
}

struct hangups *hangups_create(struct event_base *loop, struct error *error)
{
    struct hangups *hangups = memory_alloc(1, sizeof *hangups);
    hangups->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (hangups->epoll >= 0)
        hangups->readable =
            event_new(loop, hangups->epoll, EV_READ | EV_PERSIST, close_abandoned, NULL);
    if (hangups->readable && event_add(hangups->readable, NULL) == 0)
        return hangups;

    error_set(error, ERROR_SYSTEM, "cannot watch connections: %s", strerror(errno));
    hangups_free(hangups);
    return NULL;
}

void hangups_free(struct hangups *hangups)
{
    if (hangups->readable)
        event_free(hangups->readable);
    if (hangups->epoll >= 0)
        close(hangups->epoll);
    free(hangups);
}

static int socket_of(struct evhttp_connection *connection)
{
    return bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
}

bool hangups_watch(struct hangups *hangups, struct evhttp_connection *connection,
                   struct error *error)
{
    struct epoll_event event = {.events = EPOLLRDHUP, .data.ptr = connection};
    return epoll_ctl(hangups->epoll, EPOLL_CTL_ADD, socket_of(connection), &event) == 0 ||
           error_fail(error, ERROR_SYSTEM, "cannot watch the connection: %s", strerror(errno));
}

void hangups_forget(struct hangups *hangups, struct evhttp_connection *connection)
{
    epoll_ctl(hangups->epoll, EPOLL_CTL_DEL, socket_of(connection), NULL);
}
