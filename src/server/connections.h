/* Watches each of evhttp's connections from its first byte, and holds it to the limits of size,
 * number and time that evhttp lacks. For the loop's thread only. */
#pragma once

#include <event2/listener.h>
#include <openssl/ssl.h>

#include "server/request.h"

/* Whoever answers requests. */
struct handler {
    /* Asked before a large body is taken in, so that one which would be refused takes no memory. */
    bool (*screen)(void *context, struct request *request, struct error *error);

    /* Without a `fault` the request is whole, and must be replied to now or later. With one, the
     * reply must be that error, now. */
    void (*answer)(void *context, struct request *request, const struct error *fault);

    /* The answer has left, or the connection has closed. */
    void (*finished)(void *context, const struct request *request);

    void *context;
};

struct connections_options {
    struct evconnlistener *listener;
    SSL_CTX *tls; /* NULL for plain HTTP */
    struct limits limits;
    struct handler handler;
};

struct connections;
struct connection;

/* Serves HTTP on the listener, which it owns from now on. */
struct connections *connections_create(const struct connections_options *options);

/* Closes them all. */
void connections_free(struct connections *connections);

/* Whether a request that began before that time is still arriving, or its answer yet to leave. */
bool connections_busy(const struct connections *connections, double time);

/* Cuts short the requests that are still arriving. */
void connections_refuse_arriving(struct connections *connections, const struct error *error);

/* Takes the two limits on bodies anew, before the first connection. */
void connections_limit_bodies(struct connections *all, struct limits limits);

/* Counts the bytes of a body that outlives its arrival toward `limits.buffered_size`. */
void connections_hold(struct connections *connections, size_t size);
void connections_release(struct connections *connections, size_t size);

/* A connection past the limit is accepted all the same, so that it can be told so, or ask for
 * /health. This fails for such a one, unless a place has come free. */
bool connection_claim_place(struct connection *connection, struct error *error);

/* One of these must follow each of evhttp's calls that sends; the second, if that ends the answer.
 */
void connection_sent(struct connection *connection);
void connection_sent_last(struct connection *connection);

/* The bytes that have been sent, but that the client's socket has not yet taken. */
size_t connection_unsent_size(const struct connection *connection);

/* Sends the response to a request that was cut short, of which evhttp knows nothing. */
void connection_send_refusal(struct connection *connection, struct str response);
