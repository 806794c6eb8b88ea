/* The fields that say which tokens may be drawn, and where an answer ends. */
#pragma once

#include "api/answer/stop.h"
#include "api/request/fields.h"

/* Starts as `{0}`. */
struct rules {
    struct token_rules tokens;
    int_array stop_tokens;
    int32_t plain_eos; /* the stop token that gives no `stop_reason`, or -1 */
    struct stop_set stop_strings;
};

/* Call rules_free afterwards, even on failure. */
bool rules_read(struct rules *rules, const struct api *api, const struct fields *fields,
                struct error *error);

void rules_free(struct rules *rules);
