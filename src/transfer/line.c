/* Cuts a buffered socket's bytes into messages. */
#include "transfer/line.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

struct line {
    struct bufferevent *stream; /* NULL once the owner has freed the line */
    struct line_owner owner;
    bool is_reading;
};

static void end(struct line *line, const char *why)
{
    bufferevent_setcb(line->stream, NULL, NULL, NULL, NULL);
    bufferevent_disable(line->stream, EV_READ | EV_WRITE);
    line->owner.on_end(line->owner.context, why);
}

static bool deliver(struct line *line)
{
    struct evbuffer *input = bufferevent_get_input(line->stream);
    uint64_t size;
    if (evbuffer_copyout(input, &size, sizeof size) != sizeof size)
        return false;
    if (size > line->owner.max_size) {
        end(line, "it does not speak samewise's protocol");
        return false;
    }
    if (evbuffer_get_length(input) < sizeof size + size)
        return false;

    struct buffer message = {0};
    evbuffer_drain(input, sizeof size);
    evbuffer_remove(input, buffer_extend(&message, size), size);
    line->owner.on_message(line->owner.context, buffer_str(&message));
    buffer_free(&message);
    return line->stream != NULL;
}

static void on_readable(struct bufferevent *stream, void *context)
{
    struct line *line = context;
    line->is_reading = true;
    while (deliver(line))
        continue;
    line->is_reading = false;
    if (!line->stream)
        free(line);
}

static void on_event(struct bufferevent *stream, short what, void *context)
{
    if (what & BEV_EVENT_TIMEOUT)
        end(context, "it was silent for too long (--kv-transfer-timeout)");
    else if (what & (BEV_EVENT_EOF | BEV_EVENT_ERROR))
        end(context, what & BEV_EVENT_EOF ? "it closed the connection" : strerror(errno));
}

struct line *line_open(struct event_base *loop, int socket, struct line_owner owner)
{
    evutil_make_socket_nonblocking(socket);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct line *line = memory_alloc(1, sizeof *line);
    *line = (struct line){bufferevent_socket_new(loop, socket, BEV_OPT_CLOSE_ON_FREE), owner};
    if (!line->stream)
        memory_exhausted();
    bufferevent_setcb(line->stream, on_readable, NULL, on_event, line);
    bufferevent_enable(line->stream, EV_READ);
    return line;
}

struct line *line_dial(struct event_base *loop, const struct side_channel *to,
                       struct line_owner owner)
{
    char service[16];
    snprintf(service, sizeof service, "%d", to->port);
    const struct addrinfo wanted = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    if (getaddrinfo(to->host, service, &wanted, &found) != 0) {
        errno = EADDRNOTAVAIL;
        return NULL;
    }

    const int link = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const bool has_begun = link >= 0 && (connect(link, found->ai_addr, found->ai_addrlen) == 0 ||
                                         errno == EINPROGRESS);
    const int failure = errno;
    freeaddrinfo(found);
    if (has_begun) {
        struct line *line = line_open(loop, link, owner);
        bufferevent_socket_connect(line->stream, NULL, 0); /* so that it tells of a refusal */
        return line;
    }
    if (link >= 0)
        close(link);
    errno = failure;
    return NULL;
}

void line_set_patience(struct line *line, double seconds)
{
    const struct timeval limit = clock_interval(seconds);
    bufferevent_set_timeouts(line->stream, seconds > 0 ? &limit : NULL, NULL);
}

void line_send(struct line *line, struct str message)
{
    const uint64_t size = message.size;
    bufferevent_write(line->stream, &size, sizeof size);
    bufferevent_write(line->stream, message.data, message.size);
}

void line_free(struct line *line)
{
    bufferevent_free(line->stream);
    line->stream = NULL;
    if (!line->is_reading)
        free(line);
}
