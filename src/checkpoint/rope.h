/* Rotary position settings, from either layout of config.json. */
#pragma once

#include "checkpoint/config.h"

enum {
    MAX_HEAD_SIZE = 1024
};

/* A head's dimensions i and i + size / 2 turn by the angle position * frequencies[i]. Those from
 * `size` on stay as they are. */
struct rope {
    int size;
    int context; /* the longest sequence, with the scaling applied */
    float gain;  /* multiplies the sines and cosines */
    float frequencies[MAX_HEAD_SIZE / 2];

    /* With LongRoPE, how far each set of factors reaches, and `context` is one of them; else 0. */
    int short_context, long_context;

    /* So many of the last frequencies go by a token's position in height, and then in width. */
    int spatial[2];

    /* Dimensions 2i and 2i + 1 turn together instead, and come out as i and i + size / 2. */
    bool interleaved;

    float score_gain; /* what mscale_all_dim asks of the scale of attention's scores */
};

/* What a family knows of its RoPE. */
struct rope_shape {
    int head_size;
    int max_positions; /* the config's max_position_embeddings */
    double theta;      /* if the config has none; by default 10,000 */
    bool partial;      /* partial_rotary_factor may leave a part of each head unturned */
    enum {
        ROPE_ALL_LAYERS,
        ROPE_FULL_LAYERS, /* these two where sliding layers have settings of their own */
        ROPE_SLIDING_LAYERS,
    } layers;
    bool has_sections; /* mrope_section deals the frequencies among time, height and width */
    bool has_mscales;  /* either of YaRN's mscale and mscale_all_dim counts without the other */
};

/* Reads a config that has been through `rope_unify`. */
struct rope config_rope(struct config *config, struct rope_shape shape);

/* For patches: half of the frequencies go by height, and the same ones again by width. */
struct rope rope_of_patches(struct config *config, int head_size);

/* Moves what transformers 5 keeps in rope_parameters to the separate keys of transformers 4, in
 * place. A patch can then change the scaling and keep theta, or the reverse, in either layout. */
void rope_unify(struct config *config);
