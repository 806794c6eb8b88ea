/* Runs many calls at once, for a command with no server. One thread uses a pool. */
#pragma once

#include "api/call.h"

struct call_pool;

/* The pool has room for enough calls to keep an engine with these options busy. */
struct call_pool *call_pool_create(const struct api *api, const struct engine_options *options,
                                   struct error *error);

/* Cancels the calls that are left. */
void call_pool_free(struct call_pool *pool);

bool call_pool_has_room(const struct call_pool *pool);
bool call_pool_is_empty(const struct call_pool *pool);

/* Needs room, and sets the waker. A body that asks for a stream is refused. `tag` is any JSON, or
 * NULL; the pool keeps a reference to it, and gives it back with the result. */
bool call_pool_start(struct call_pool *pool, struct call_request request, json_t *tag,
                     struct error *error);

/* Valid until the next take. */
struct call_result {
    json_t *tag;
    struct str answer;  /* JSON, unless the call failed */
    struct error error; /* why it failed, or ERROR_NONE */
};

/* The next call that has finished, or NULL if none has. Never waits. */
const struct call_result *call_pool_take(struct call_pool *pool);

/* Once take has given NULL: sleeps until there may be more, `file` (unless it is -1) can be read,
 * or a tenth of a second has passed. */
void call_pool_wait(struct call_pool *pool, int file);
