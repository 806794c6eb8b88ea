/* The ways in which `samewise verify` serves its requests. Each says what it needs, how it loads
 * the model, how it sends the requests, and how the engine's counters show that it took place. */
#pragma once

#include "cli/verify_requests.h"
#include "flags/transfer_flags.h"

/* What the user asked for, and what loading that has shown. */
struct verify_model {
    struct api_options options; /* with the prefix cache, and without speculation */
    struct speculative_config speculative;
    bool generates, has_cache, is_on_gpu, has_ranks, needs_adapter;
    int block_size;
    const char *description; /* of the back end */
};

/* How a way loads the model. The options point into the rest. */
struct verify_setup {
    struct api_options options;
    struct transfer_flags transfer;
};

/* What happened while the requests were served once. */
struct verify_round {
    const struct verify_model *model;
    const struct verify_setup *setup;
    const struct api *api;
    const struct verify_call *calls;
    int call_count;
    struct engine_stats before, after;
};

enum verify_choice {
    CHOOSE_USUAL, /* all but the strangers */
    CHOOSE_ALL,
    CHOOSE_BRIEF,
    CHOOSE_PLAIN, /* the usual ones that have no adapter */
};

struct verify_way {
    const char *name;
    unsigned needs; /* for verify_way_obstacle */

    /* Changes the model's options. Ways that have neither this nor `kernels` share one load. */
    bool (*configure)(struct verify_setup *setup, const struct verify_model *model,
                      struct error *error);
    const char *kernels; /* for SAMEWISE_KERNELS */

    enum verify_choice choice;
    bool one_by_one, reversed, streamed, prefills_apart;
    bool keeps_cache; /* which is otherwise emptied first */

    /* Appends what the counters say, and returns whether that shows the way. */
    bool (*prove)(const struct verify_round *round, struct buffer *proof);
};

typedef ARRAY(struct verify_way) verify_way_array;

/* Those for this CPU. The first gives the reference. The names live in the arena. */
verify_way_array verify_ways_list(struct arena *arena);

/* Why the way does not apply to the model, or NULL. */
const char *verify_way_obstacle(const struct verify_way *way, const struct verify_model *model);
