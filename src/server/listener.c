/* Binds the port, and keeps accepting when file descriptors run out. */
#include "server/listener.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/log.h"

/* Each connection takes a descriptor, and the usual soft limit is only 1,024. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void resume_accepting(evutil_socket_t unused, short what, void *listener)
{
    evconnlistener_enable(listener);
}

/* The connection that could not be accepted is still there, and would make the loop spin. */
static void pause_accepting(struct evconnlistener *listener, void *http)
{
    log_warning("cannot accept a connection: %s", strerror(errno));
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                    &(struct timeval){.tv_sec = 1});
}

/* Takes the first of the host's addresses that this machine has. */
static struct evconnlistener *bind_first(struct event_base *loop, const struct addrinfo *found,
                                         struct error *error)
{
    const unsigned flags = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE;
    for (; found; found = found->ai_next) {
        struct evconnlistener *listener = evconnlistener_new_bind(
            loop, NULL, NULL, flags, SOMAXCONN, found->ai_addr, (int)found->ai_addrlen);
        if (listener)
            return listener;
        if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT)
            break;
    }
    error_set(error, ERROR_SYSTEM, "%s", strerror(errno));
    return NULL;
}

static struct evconnlistener *bind_address(struct event_base *loop, struct address address,
                                           struct error *error)
{
    char port[NI_MAXSERV];
    snprintf(port, sizeof port, "%d", address.port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    const int failure = getaddrinfo(address.host, port, &hints, &found);
    if (failure) {
        error_set(error, ERROR_INVALID, "%s", gai_strerror(failure));
        return NULL;
    }

    struct evconnlistener *listener = bind_first(loop, found, error);
    freeaddrinfo(found);
    return listener;
}

static void describe(evutil_socket_t socket, const char *host, struct buffer *url)
{
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    char port[NI_MAXSERV] = "";
    if (getsockname(socket, (struct sockaddr *)&bound, &size) == 0)
        getnameinfo((struct sockaddr *)&bound, size, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    buffer_format(url, strchr(host, ':') ? "http://[%s]:%s" : "http://%s:%s", host, port);
}

bool listener_open(struct event_base *loop, struct evhttp *http, struct address address,
                   struct buffer *url, struct error *error)
{
    raise_descriptor_limit();
    struct evconnlistener *listener = bind_address(loop, address, error);
    if (!listener) {
        error_prefix(error, "cannot listen on --host %s --port %d", address.host, address.port);
        return false;
    }
    if (!evhttp_bind_listener(http, listener)) {
        evconnlistener_free(listener);
        return error_fail(error, ERROR_SYSTEM, "out of memory");
    }
    evconnlistener_set_error_cb(listener, pause_accepting);

    /* Connections inherit this. Without it a token waits for the previous one's acknowledgement. */
    const evutil_socket_t socket = evconnlistener_get_fd(listener);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    describe(socket, address.host, url);
    return true;
}
