/* What connections.c, which accepts and counts, shares with connection.c, which follows one. */
#pragma once

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <sys/queue.h>

#include "server/connections.h"

enum phase {
    PHASE_WAITING, /* for a request's first byte */
    PHASE_RECEIVING,
    PHASE_ANSWERING,
    PHASE_REFUSING, /* the request was cut short; what else comes is dropped */
};

TAILQ_HEAD(connection_list, connection);

/* Oldest first. */
struct group {
    struct connection_list members;
    int count, limit;
};

struct connection {
    struct connections *all;
    struct group *group;
    TAILQ_ENTRY(connection) link;
    struct bufferevent *channel;
    struct evhttp_connection *http;
    bufferevent_data_cb http_written; /* evhttp's callbacks, which ours stand before */
    bufferevent_event_cb http_failed;

    struct event *next_turn, *deadline;
    enum phase phase;
    struct request *request;      /* NULL while waiting, and once a refusal has left */
    size_t received, answer_size; /* while it arrives, and leaves; its parts of `buffered` */
    size_t vouched_size;          /* up to which the request was found to fit in memory */
    double stall_seconds;
    bool screened;
};

struct connections {
    struct connections_options options;
    struct evhttp *http;
    struct group arriving;        /* accepted in this turn of the loop */
    struct group placed, surplus; /* within the limit, and past it */
    struct event *arrived;
    struct connection **by_socket;
    int socket_capacity;
    size_t buffered;
};

/* Once evhttp has set the connection up, and just before evhttp frees it. */
void connection_start(struct connection *connection);
void connection_stop(struct connection *connection);

/* Hands the request, of which evhttp now has all, to the handler. */
void connection_answer(struct connection *connection, struct evhttp_request *whole);

/* Cuts short the request that is arriving. */
void connection_refuse(struct connection *connection, const struct error *error);
