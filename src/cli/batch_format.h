/* The lines of a batch's input and output, which are vLLM's. */
#pragma once

#include "api/call.h"

/* Starts as `{0}`. */
struct batch_request {
    json_t *custom_id; /* a string; NULL if the line has none */
    enum endpoint endpoint;
    char *body;
    uint64_t fingerprint; /* of the model's name, the URL and the body; never 0 */
};

/* Even when this fails, `custom_id` may be set, and the request must be freed. */
bool batch_read_request(struct batch_request *request, struct str line, const struct api *api,
                        struct error *error);
void batch_free_request(struct batch_request *request);

struct batch_result {
    const json_t *custom_id; /* or NULL */
    uint64_t fingerprint;    /* it ends the result's `id`, for a later run to compare */
    struct str answer;
    const struct error *error; /* if set, there is no answer */
};

/* Appends the result's line, with its newline. */
void batch_write_result(const struct batch_result *result, struct buffer *out);

enum batch_line {
    BATCH_ANSWER,
    BATCH_FAILURE,
    BATCH_FRAGMENT, /* the beginning of a result */
    BATCH_OTHER,
};

/* Reads a line of an earlier output. For an answer it sets the request's `custom_id` and
 * `fingerprint`, and the request must be freed. */
enum batch_line batch_read_result(struct str line, struct batch_request *request);
