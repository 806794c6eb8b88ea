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

/* What a family assumes when its config omits a key. A zero picks what Llama does. */
struct llama_defaults {
    int max_positions, kv_heads, head_dim;
    double eps;
    bool partial_rope;  /* the family heeds partial_rotary_factor */
    bool rope_sections; /* and mrope_section */
    double theta;
    bool is_nested; /* in another config, which leaves out every size that Llama 7B has */
};

struct llama llama_read_config(struct config *json, struct llama_defaults defaults);

/* The whole model. */
void llama_describe(scope root, struct config *json, const struct llama *c);

/* The same as a part of a larger one, which has the layers in `body` and the head in `outer`. */
void llama_describe_within(scope outer, scope body, struct config *json, const struct llama *c);

/* Its parts. */
value llama_embed(scope root, const struct llama *c);
value llama_self_attention(scope s, const struct llama *c, value x, struct attention attention);
value llama_feed_forward(scope s, const struct llama *c, value x);
