/* One call to an endpoint, from the bytes of its request to the bytes of its answer. A front starts
 * it, then reads at once and whenever it is woken. One thread at a time may use a call. */
#pragma once

#include "api/answer/generation.h"

/* The endpoint at a URL's path, or ENDPOINT_NONE. */
enum endpoint call_find_endpoint(const char *path);

struct call;

/* Nothing of it is used once call_start has returned, but for the waker. */
struct call_request {
    enum endpoint endpoint;
    struct str body;
    const char *id;       /* ends the answer's id; NULL for a random one */
    bool id_is_default;   /* the body's request_id comes before it */
    const char *priority; /* the text of a header that overrides the body's; or NULL */
    uint64_t seed_key; /* with --seed, decides the seed if the body has none; 0 goes by arrival */
    double arrived;    /* clock_seconds, or 0 for now */
    struct waker waker;
    bool is_offline; /* it is the Python package's; see offline.h */
};

/* Parses, renders and tokenizes, in time linear in the body, and starts the work. The waker may be
 * called before this returns. */
struct call *call_start(const struct api *api, const struct call_request *request,
                        struct error *error);

/* False while the call waits for its media or an adapter. It then keeps a copy of its request, has
 * nothing to read, and does not yet know whether it streams. */
bool call_has_begun(const struct call *call);

/* For a call that is CALL_DUE: goes on as call_start would have, and takes as long. The call may
 * then wait again. After a failure it can only be freed. */
bool call_resume(struct call *call, struct error *error);

/* Whether the answer is server-sent events. Otherwise it comes in a single read. */
bool call_streams(const struct call *call);

enum call_state {
    CALL_WAITING, /* there is nothing to read until the waker is called */
    CALL_DUE,     /* it has not begun, and needs call_resume */
    CALL_READY,
    CALL_READY_SLOW, /* so much that a thread which serves others should not do the reading */
};

enum call_state call_state(const struct call *call);

/* Appends what is ready of the answer, which may be nothing. True if that completes it. If the work
 * has failed, `error` gets the cause; a stream then ends with it, and other answers are empty. */
bool call_read(struct call *call, struct buffer *out, struct error *error);

/* Cancels the work if it is still going. The waker is not called after this returns. */
void call_free(struct call *call);
