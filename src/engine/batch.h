/* A step, with what is needed to complete it. */
#pragma once

#include "backend/backend.h"

struct batch {
    struct step *step;
    const struct backend_adapter *const *adapters; /* those in use stay until it is completed */
    struct sequence **sequences;                   /* for each chunk */
    struct scored_token *results;                  /* for each output; the back end fills them */
    float *vectors;                                /* in their place, if the model has no head */
    ARRAY(struct token_value) tops;                /* what the results point to */
    int prefill_tokens;
    int vector_width;
    double start; /* when it was submitted */
};

struct batch batch_create(const struct step_limits *limits);
void batch_free(struct batch *batch);

/* For a plan that has no head. */
void batch_add_vectors(struct batch *batch, const struct step_limits *limits,
                       const struct plan *plan);

/* Once the step is filled. */
void batch_make_room_for_tops(struct batch *batch);

/* Between two batches that hold the same step. */
void batch_pack_results(const struct batch *batch, struct buffer *bytes);
void batch_unpack_results(struct batch *batch, struct str bytes);
