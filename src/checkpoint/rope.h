/* Rotary position settings, from either layout of config.json. */
#pragma once

#include "checkpoint/config.h"

enum {
    MAX_HEAD_SIZE = 1024
};

/* Dimensions i and i + head_size / 2 turn by the angle position * frequencies[i]. */
struct rope {
    int head_size;
    int context; /* the longest sequence, with the scaling applied */
    float gain;  /* multiplies the sines and cosines */
    float frequencies[MAX_HEAD_SIZE / 2];
};

/* `max_positions` is the config's max_position_embeddings. */
struct rope config_rope(struct config *config, int head_size, int max_positions);
