/* An adapter as the CUDA back end holds it. */
#pragma once

#include "backend/cuda/kernels/adapter.h"
#include "backend/cuda/state.h"

/* How much work an adapter brings to an op or its bank. All zero if it changes nothing there. */
struct reach {
    int tiles;      /* of A and of replaced weights */
    int thin_width; /* of a row's products with A */
    int columns;    /* of the widest part; 1 for a norm or a routing */
};

struct cuda_adapter {
    const struct gpu *gpu;
    char *memory; /* the device's */
    struct gpu_adapter on_device;
    struct reach *reaches; /* for each op and then the head */
    bool has_run;          /* belongs to the thread that runs steps */
};

static inline struct cuda_adapter *cuda_adapter_of(const struct backend_adapter *adapter)
{
    return (struct cuda_adapter *)adapter;
}

/* Returns whether `reach` has grown. */
static inline bool reach_extend(struct reach *reach, struct reach other)
{
    const struct reach before = *reach;
    reach->tiles = MAX_OF(reach->tiles, other.tiles);
    reach->thin_width = MAX_OF(reach->thin_width, other.thin_width);
    reach->columns = MAX_OF(reach->columns, other.columns);
    return memcmp(reach, &before, sizeof before) != 0;
}

/* The back end's calls. */
size_t cuda_adapter_bytes(const struct backend *backend, const struct adaptation *adaptation);
struct backend_adapter *cuda_adapter_load(const struct backend *backend,
                                          const struct adaptation *adaptation, struct error *error);
void cuda_adapter_free(struct backend_adapter *adapter);
