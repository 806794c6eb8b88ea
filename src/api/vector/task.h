/* A request for vectors or scores with everything settled. It no longer refers to the body. */
#pragma once

#include "api/vector/inputs.h"
#include "base/dtype.h"

struct vector_task {
    enum endpoint endpoint;
    struct engine_task model;
    struct inputs inputs;
    size_t values; /* that the engine will give for all of them */

    int64_t priority;
    struct buffer cache_salt;
    double arrived; /* clock_seconds */

    enum finishing finishing;
    int dimensions; /* how many of a vector's values stay */

    enum dtype binary; /* of base64, or DTYPE_OTHER for a list of numbers */
    bool big_endian;
    bool reports_ids; /* of every input, as "token_ids" */

    size_t top_n;                /* at most as many as there are documents */
    ARRAY(struct str) documents; /* which a ranking repeats; they live in the inputs' arena */
};

/* Fails, and says what would serve, unless the model's task suits the endpoint. */
bool vector_task_check_endpoint(const struct api *api, enum endpoint endpoint, struct error *error);

/* Tokenizes, so it takes time. Call vector_task_free afterwards, even on failure. */
bool vector_task_prepare(struct vector_task *task, const struct api *api,
                         const struct fields *fields, struct error *error);
void vector_task_free(struct vector_task *task);

/* How many vectors an input gets. */
static inline size_t vector_task_rows(const struct vector_task *task, size_t input)
{
    return pooler_is_per_token(task->model.pooler) ? task->inputs.items.items[input].length : 1;
}
