/* A CUDA back end that has nothing but attention, with the rotary ops before it. Any failure of the
 * GPU ends the program. */
#pragma once

#include "backend/cuda/attention.h"

/* A zero picks the default. */
struct rig_model {
    enum dtype dtype;
    bool fp8;
    int heads, kv_heads, size;
    struct attention attention;
    int turned; /* dimensions of the rotary ops; by default there are none */
    bool interleaved;
    int layers; /* which all read the same values */
};

/* The plan's values. */
enum {
    RIG_ANGLES = 1,
    RIG_QUERIES,
    RIG_KEYS,
    RIG_VALUES,
    RIG_OUT,
};

struct rig {
    struct cuda cuda;
    struct plan plan;
    struct step *step;
    struct gpu *aside; /* a queue that no graph captures */
};

/* Consecutive tokens of the sequence in a slot. Its blocks are scattered over the cache. */
struct rig_chunk {
    int slot, past, count;
};

/* The limits need no cache groups or blocks: there are enough for all sequences. */
struct rig *rig_create(struct gpu *gpu, const struct rig_model *model, struct step_limits limits,
                       struct backend_options options);
void rig_free(struct rig *rig);

int rig_block(const struct rig *rig, int slot, int index);

/* Fills rig->step. Table entries that the chunks have no use for lie far outside the cache. */
void rig_set_step(struct rig *rig, const struct rig_chunk *chunks, int count);

/* A step is these three. The first and the last do not wait for the GPU. */
void rig_begin(struct rig *rig);
void rig_write(struct rig *rig, int value, struct columns rows, const float *from);
void rig_run(struct rig *rig);

/* Waits, and gives some rows of a value of any type. */
void rig_read(struct rig *rig, int value, struct columns rows, float *to);
