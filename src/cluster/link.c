/* A message is its size in 8 bytes, and then itself. */
#include "cluster/link.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

enum {
    DIAL_SECONDS = 10
};

static int without_delay(int link)
{
    if (link >= 0)
        setsockopt(link, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return link;
}

static bool begin_listening(int link, const struct addrinfo *address)
{
    setsockopt(link, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return bind(link, address->ai_addr, address->ai_addrlen) == 0 && listen(link, SOMAXCONN) == 0;
}

static bool begin_dialling(int link, const struct addrinfo *address)
{
    setsockopt(link, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){DIAL_SECONDS},
               sizeof(struct timeval));
    return connect(link, address->ai_addr, address->ai_addrlen) == 0 &&
           setsockopt(link, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){0},
                      sizeof(struct timeval)) == 0;
}

static int open_socket(const char *host, int port, bool (*begin)(int, const struct addrinfo *),
                       struct error *error)
{
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    const struct addrinfo wanted = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    const int unknown = getaddrinfo(host, service, &wanted, &found);

    int link = NO_LINK, failure = 0;
    for (const struct addrinfo *next = found; next && link < 0; next = next->ai_next) {
        link = socket(next->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        const bool begun = link >= 0 && begin(link, next);
        failure = errno;
        if (link >= 0 && !begun) {
            close(link);
            link = NO_LINK;
        }
    }
    if (found)
        freeaddrinfo(found);
    if (link < 0)
        error_set(error, ERROR_SYSTEM, "cannot %s %s port %d: %s",
                  begin == begin_listening ? "listen on" : "reach",
                  host ? host : "every interface,", port,
                  unknown ? gai_strerror(unknown) : strerror(failure));
    return without_delay(link);
}

int link_listen(const char *host, int *port, struct error *error)
{
    const int listener = open_socket(host, *port, begin_listening, error);
    struct sockaddr_in6 address = {0}; /* the port has the same place in both families */
    if (listener >= 0 &&
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0)
        *port = ntohs(address.sin6_port);
    return listener;
}

bool link_wait(int link, int milliseconds)
{
    return poll(&(struct pollfd){link, POLLIN}, 1, milliseconds) > 0;
}

int link_accept(int listener, int milliseconds)
{
    if (!link_wait(listener, milliseconds))
        return NO_LINK;
    return without_delay(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
}

int link_dial(const char *host, int port, struct error *error)
{
    return open_socket(host, port, begin_dialling, error);
}

static bool send_all(int link, struct str bytes, int flags)
{
    while (bytes.size > 0) {
        const ssize_t sent = send(link, bytes.data, bytes.size, flags | MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        bytes = str_slice(bytes, MAX_OF(sent, 0), bytes.size);
    }
    return true;
}

bool link_send(int link, struct str message)
{
    const uint64_t size = message.size;
    return send_all(link, STR_OF_ITEMS(&size, 1), size > 0 ? MSG_MORE : 0) &&
           send_all(link, message, 0);
}

/* A deadline of 0 is none. */
static bool receive_all(int link, void *to, size_t size, double deadline)
{
    for (size_t done = 0; done < size;) {
        if (deadline > 0 && !link_wait(link, (int)MAX_OF(1000 * (deadline - clock_seconds()), 0)))
            return false;
        const ssize_t got = recv(link, (char *)to + done, size - done, 0);
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += MAX_OF(got, 0);
    }
    return true;
}

bool link_receive(int link, struct buffer *message)
{
    uint64_t size;
    buffer_truncate(message, 0);
    return receive_all(link, &size, sizeof size, 0) &&
           receive_all(link, buffer_extend(message, size), size, 0);
}

bool link_receive_greeting(int link, void *to, size_t size, int milliseconds)
{
    const double deadline = clock_seconds() + milliseconds / 1000.0;
    uint64_t stated;
    return receive_all(link, &stated, sizeof stated, deadline) && stated == size &&
           receive_all(link, to, size, deadline);
}
