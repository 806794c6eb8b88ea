/* The encoder layer that CLIP and Whisper share, under their two sets of names. */
#pragma once

#include "plan/describe.h"

struct pre_norm {
    struct axis hidden, inner, heads;
    enum activation activation;
    float eps;
    bool key_bias;
    const char *attention_norm, *mlp_norm, *fc1, *fc2;
};

value pre_norm_layer(scope s, const struct pre_norm *c, value x);
