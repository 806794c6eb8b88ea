/* Questions and answers between processes, over the best that UCX finds: RDMA, or else TCP. One
 * thread makes all calls, and none but the wait blocks. */
#pragma once

#include "base/str.h"

struct fabric;
struct route;

struct fabric_options {
    bool loopback_only;  /* unless UCX_NET_DEVICES says otherwise */
    size_t message_size; /* the most bytes of a question or an answer */

    /* These run inside fabric_wait, and may ask. The first fills `answer` and returns its size. */
    size_t (*on_question)(void *context, struct str question, char *answer);
    void (*on_answer)(void *context, struct str answer);
    void *context;
};

struct fabric *fabric_open(const struct fabric_options *options, struct error *error);

/* Every route must have been released. */
void fabric_close(struct fabric *fabric);

/* By which others dial us. */
struct str fabric_address(const struct fabric *fabric);

/* Those who dial one address share a route, which stays open for the next. */
struct route *fabric_dial(struct fabric *fabric, struct str address);
void fabric_release(struct route *route);

void fabric_ask(struct route *route, struct str question);

/* An answer does not say which route it took, so its reader does. The second is the clock_seconds
 * of the last such call, or 0. */
void fabric_note_answer(struct route *route);
double fabric_last_answer(const struct route *route);

/* Why the route will carry no more, or NULL. A peer that is only stopped breaks nothing. */
const char *fabric_failure(const struct route *route);

/* Gives up on the peer, and on all that was asked of it. */
void fabric_cut(struct route *route, const char *why);

/* Moves messages for a moment or, if there are none, sleeps for at most that long; -1 is no limit.
 * Returns whether the descriptor `other` is readable. */
bool fabric_wait(struct fabric *fabric, int other, int milliseconds);
