/* Binds the port or the Unix socket, and keeps accepting when file descriptors run out. */
#include "server/listener.h"

#include <errno.h>
#include <event2/event.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"

enum {
    LISTENER_FLAGS = LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,

    /* What the kernel holds for a client that does not read, in place of some megabytes. */
    MAX_UNSENT_IN_KERNEL = 128 << 10,
};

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
    for (; found; found = found->ai_next) {
        struct evconnlistener *listener = evconnlistener_new_bind(
            loop, NULL, NULL, LISTENER_FLAGS, SOMAXCONN, found->ai_addr, (int)found->ai_addrlen);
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

static bool open_port(struct listener *listener, struct event_base *loop, struct address address,
                      const char *scheme, struct error *error)
{
    listener->socket = bind_address(loop, address, error);
    if (!listener->socket) {
        error_prefix(error, "cannot listen on --host %s --port %d", address.host, address.port);
        return false;
    }

    /* Connections inherit these. Without the first, a token waits for the previous one's
     * acknowledgement. */
    const evutil_socket_t socket = evconnlistener_get_fd(listener->socket);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){MAX_UNSENT_IN_KERNEL}, sizeof(int));

    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    char port[NI_MAXSERV] = "";
    if (getsockname(socket, (struct sockaddr *)&bound, &size) == 0)
        getnameinfo((struct sockaddr *)&bound, size, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    buffer_format(&listener->url, strchr(address.host, ':') ? "%s://[%s]:%s" : "%s://%s:%s", scheme,
                  address.host, port);
    return true;
}

/* A server that was killed leaves its socket behind, and connections to that are refused. */
static bool clear_path(const struct sockaddr_un *address, struct error *error)
{
    struct stat file;
    if (lstat(address->sun_path, &file) != 0)
        return true;
    if (!S_ISSOCK(file.st_mode))
        return error_fail(error, ERROR_INVALID, "it exists, and is not a socket");

    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return error_fail(error, ERROR_SYSTEM, "%s", strerror(errno));
    if (connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
        errno == ECONNREFUSED)
        unlink(address->sun_path);
    close(probe);
    return true;
}

static struct evconnlistener *bind_path(struct event_base *loop, const char *path,
                                        struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t size = strlen(path);
    if (size == 0 || size >= sizeof address.sun_path) {
        error_set(error, ERROR_INVALID, "the path must have 1 to %zu bytes",
                  sizeof address.sun_path - 1);
        return NULL;
    }
    memcpy(address.sun_path, path, size + 1);
    if (!clear_path(&address, error))
        return NULL;

    struct evconnlistener *listener = evconnlistener_new_bind(
        loop, NULL, NULL, LISTENER_FLAGS, SOMAXCONN, (struct sockaddr *)&address, sizeof address);
    if (!listener)
        error_set(error, ERROR_SYSTEM, "%s", strerror(errno));
    return listener;
}

static bool open_path(struct listener *listener, struct event_base *loop, const char *path,
                      const char *scheme, struct error *error)
{
    listener->socket = bind_path(loop, path, error);
    if (!listener->socket) {
        error_prefix(error, "cannot listen on --uds %s", path);
        return false;
    }
    if (lstat(path, &listener->file) == 0)
        listener->path = path;
    buffer_format(&listener->url, "%s+unix:%s", scheme, path);
    return true;
}

bool listener_open(struct listener *listener, struct event_base *loop, struct address address,
                   const char *scheme, struct error *error)
{
    const bool ok = address.socket_path
                        ? open_path(listener, loop, address.socket_path, scheme, error)
                        : open_port(listener, loop, address, scheme, error);
    if (ok)
        evconnlistener_set_error_cb(listener->socket, pause_accepting);
    return ok;
}

void listener_remove_file(const struct listener *listener)
{
    struct stat file;
    if (listener->path && lstat(listener->path, &file) == 0 &&
        file.st_dev == listener->file.st_dev && file.st_ino == listener->file.st_ino)
        unlink(listener->path);
}
