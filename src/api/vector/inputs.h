/* The inputs of a request for vectors or scores, as token ids that fit the context. */
#pragma once

#include "api/request/fields.h"

/* Starts as `{0}`. */
struct inputs {
    ARRAY(struct engine_input) items;
    struct arena arena; /* holds their ids and types */

    /* To score with an embedder, so many queries come first, and then the documents. Otherwise 0,
     * and a query is joined to each of its documents. */
    size_t queries;
};

/* Tokenizes, so it takes time. Call inputs_free afterwards, even on failure. */
bool inputs_read(struct inputs *inputs, const struct api *api, const struct fields *fields,
                 struct error *error);
void inputs_free(struct inputs *inputs);

/* A query or a document of a field that holds one or a list; NULL if that is no text. */
const json_t *inputs_text_at(const json_t *field, size_t index);
