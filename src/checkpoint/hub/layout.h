/* The files that a model or an adapter consists of. */
#pragma once

#include "checkpoint/hub/hub.h"
#include "checkpoint/modules.h"

enum {
    MAX_STAND_INS = 2
};

struct small_file {
    const char *name;
    bool required, of_tokenizer;
    const char *unless[MAX_STAND_INS];  /* files that take its place, then NULLs */
    const char *or_else[MAX_STAND_INS]; /* files that will do if this is required and missing */
};

/* One way to store the weights. */
struct weight_files {
    const char *single;
    const char *index;  /* of shards, where there is no single file; or NULL */
    const char *suffix; /* of a shard's name */
    const char *load_format;
};

struct layout {
    const char *noun;                     /* "model" or "adapter" */
    const struct small_file *small_files; /* the config comes first */
    size_t small_file_count;
    const struct weight_files *weights; /* those that the request allows, the best first */
    size_t weights_count;
};

struct layout layout_of(struct hub_request request);

/* Adds what sentence-transformers keeps for those modules. */
void layout_add_modules(struct layout *layout, const struct modules *modules, bool with_weights,
                        struct arena *arena);
