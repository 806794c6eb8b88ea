/* A small model that guesses the next tokens of the served one. It has a paged cache of its own and
 * reads a sequence only when drafts are wanted, so it costs nothing while they do not pay. It draws
 * with the request's own seed and rules: where the two models agree, so do their random draws. */
#pragma once

#include "engine/runner.h"
#include "engine/sequence.h"

struct draft_model;

/* Before the served model, which takes the rest of a GPU's memory. The options are the engine's. */
struct draft_model *draft_model_load(const struct engine_options *options, struct error *error);
void draft_model_free(struct draft_model *model);

struct runner *draft_model_runner(struct draft_model *model);

/* Whether it can guess for a model with that plan. */
bool draft_model_check(const struct draft_model *model, const struct plan *served,
                       struct error *error);

/* What the draft model has of one sequence. Starts as `{0}`. */
struct shadow {
    struct pages pages;
    int computed; /* tokens; the owner lowers this to drop drafts that were wrong */
};

void draft_model_release(struct draft_model *model, struct shadow *shadow);

/* Empties its prefix cache. */
void draft_model_forget(struct draft_model *model);

/* About how long it would take to catch up with a sequence; 0 before it has read any. */
double draft_model_reading_seconds(const struct draft_model *model, const struct sequence *sequence,
                                   const struct shadow *shadow);

struct draft_order {
    struct sequence *sequence; /* decodes, and has no step in flight */
    struct shadow *shadow;
    int wanted;
    int made; /* drafts, which follow the sequence's known tokens */
};

/* Makes the drafts that there is room for. A long sequence is read over several calls, and has none
 * until then. Returns the usual seconds for one draft of each, or 0 if that did not show. */
double draft_model_guess(struct draft_model *model, struct draft_order *orders, int count,
                         struct error *error);
