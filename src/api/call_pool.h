/* Runs many calls at once, for a front with no server. One thread at a time may use a pool. */
#pragma once

#include "api/call.h"

struct call_pool;

struct call_pool *call_pool_create(const struct api *api, const struct engine_options *options,
                                   struct error *error);

/* Cancels the calls that are left. */
void call_pool_free(struct call_pool *pool);

/* Without this, a body that asks for a stream is refused. */
void call_pool_allow_streams(struct call_pool *pool);

/* Whether more calls would help to keep an engine with the pool's options busy. */
bool call_pool_has_room(const struct call_pool *pool);
bool call_pool_is_empty(const struct call_pool *pool);

/* Sets the waker, and returns the call's id, or 0 on failure. `tag` is any JSON, or NULL; the pool
 * keeps a reference to it, and gives it back with each result. */
uint64_t call_pool_start(struct call_pool *pool, struct call_request request, json_t *tag,
                         struct error *error);

/* The call then gives no more results. One that has ended is left alone. */
void call_pool_cancel(struct call_pool *pool, uint64_t id);

/* Valid until the next take. */
struct call_result {
    uint64_t id;
    json_t *tag;
    struct str answer;  /* as from call_read */
    struct error error; /* why the call failed, or ERROR_NONE */
    bool is_last;       /* only a stream has others */
};

/* The next result, or NULL if there is none. Never waits. */
const struct call_result *call_pool_take(struct call_pool *pool);

/* Once take has given NULL: sleeps until there may be more, `file` (unless it is -1) can be read,
 * or a tenth of a second has passed. */
void call_pool_wait(struct call_pool *pool, int file);

/* The same with no file, and for so long at most; -1 is no limit. False if nothing came. */
bool call_pool_wait_for(struct call_pool *pool, int milliseconds);
