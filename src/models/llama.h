/* The Llama decoder, for the families that are variations on it. */
#pragma once

#include "plan/describe.h"

struct llama {
    int layers, hidden, intermediate, vocab;
    int heads, kv_heads, head_dim;
    float eps;
    bool tied_embeddings;
    struct rope rope;

    bool qkv_bias, output_bias, mlp_bias;

    bool qk_norm;           /* queries and keys are normalized per head, before they turn */
    int window;             /* of the sliding layers; 0 if none slides */
    int first_window_layer; /* layers from here on slide, unless `layer_types` says which do */
};

/* What a family assumes when its config omits a key. A zero derives it from the other sizes. */
struct llama_defaults {
    int max_positions, kv_heads, head_dim;
};

struct llama llama_read_config(struct config *json, struct llama_defaults defaults);

/* The config's sliding_window: 4096 if it is absent, and 0 if it is null. */
int llama_read_window(struct config *json);

void llama_describe(scope root, struct config *json, const struct llama *c);
