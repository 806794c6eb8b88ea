/* What `samewise verify` keeps of an answer, and how it compares two. */
#pragma once

#include <jansson.h>

#include "base/array.h"
#include "base/str.h"

struct verify_number {
    enum {
        NUMBER_DRAWN,       /* the logprob of an output token */
        NUMBER_ALTERNATIVE, /* that of a likely token in the same place */
        NUMBER_POOLED,      /* a value of a vector */
    } kind;
    int place; /* which output token, or which value */
    int32_t token;
    float value;
};

/* Starts as `{0}`. */
struct verify_answer {
    ARRAY(struct verify_number) numbers;
    int tokens;
    struct buffer text;
    int chunks;    /* of a stream; otherwise 1 */
    json_t *lease; /* its kv_transfer_params, or NULL */
};

/* Reads the JSON of /pooling, or the JSON or the events of /v1/completions with logprobs whose
 * tokens are named by their ids. Fails if there is no number to compare. */
bool verify_answer_read(struct verify_answer *answer, struct str body, struct error *error);

void verify_answer_free(struct verify_answer *answer);

/* Unless every token, bit and byte is equal, appends where the first difference is. */
bool verify_answer_differs(const struct verify_answer *reference, const struct verify_answer *other,
                           struct buffer *where);
