/* One GPU, through NVIDIA's driver, which is loaded when it is first asked for. A `struct gpu` is a
 * queue of work that runs in order; one thread at a time may use it.
 *
 * The first failure sticks. Later calls then do nothing, so callers check only where they need a
 * result. Pointers to the device's memory are plain pointers that the host never follows. */
#pragma once

#include "backend/region.h"
#include "base/error.h"

struct gpu;
struct gpu_event;
struct gpu_graph;

struct gpu_facts {
    char name[64];
    int index, count; /* among the GPUs that are visible */
    int capability;   /* 90 for 9.0 */
    bool is_hopper;   /* the kernels were compiled with HOPPER */
    int multiprocessors;
    size_t shared_bytes;              /* the most for one block */
    size_t total_memory, free_memory; /* when it was opened */
};

/* Opens the GPU `index`, modulo their number. ERROR_NOT_FOUND means no driver, or no GPU. */
struct gpu *gpu_open(int index, struct error *error);

/* Another queue with a failure of its own, to be closed before the first. Any thread may call. */
struct gpu *gpu_fork(const struct gpu *gpu);
void gpu_close(struct gpu *gpu);

/* Leaves the GPU to other processes. The facts remain, and the queue counts as failed. */
void gpu_release(struct gpu *gpu);

const struct gpu_facts *gpu_facts(const struct gpu *gpu);

/* Gives the failure, if there has been one. It does not wait. */
bool gpu_check(const struct gpu *gpu, struct error *error);

/* Records a failure that the driver does not know of. */
void gpu_fail(struct gpu *gpu, const struct error *cause);

/* From now on waits poll, and call `watch`, which may end them with gpu_fail. NULL undoes it. */
void gpu_watch(struct gpu *gpu, void (*watch)(void *context), void *context);

/* Waits for all that is queued, and returns whether nothing has failed. */
bool gpu_finish(struct gpu *gpu);

/* The same if there is a watch, and otherwise true at once. It comes before calls that may wait
 * inside the driver, where nothing watches: freeing, and copies of memory that is not pinned. */
bool gpu_finish_if_watched(struct gpu *gpu);

/* Zeroed memory on the device, and pinned memory on the host, which kernels may use too. Lack of
 * memory gives NULL and an error that names the purpose, but is no failure of the queue. Any thread
 * may call the last two, with NULL too, once no queued work uses the memory. */
void *gpu_alloc(struct gpu *gpu, size_t bytes, const char *purpose, struct error *error);
void *gpu_pin(struct gpu *gpu, size_t bytes, const char *purpose, struct error *error);
void gpu_free(const struct gpu *gpu, void *memory);
void gpu_unpin(const struct gpu *gpu, void *memory);

/* As region_take, for the device's memory. */
static inline void *gpu_take(struct region *region, size_t count, size_t item_size)
{
    return region_take(region, 1, ROUND_UP(count * item_size, 256));
}

/* Queues a copy in any direction. Pinned memory must stay until it is done. Other memory of the
 * host has been read, or filled, on return. */
void gpu_copy(struct gpu *gpu, void *to, const void *from, size_t bytes);
void gpu_zero(struct gpu *gpu, void *to, size_t bytes);

struct launch {
    const char *kernel; /* its name */
    const void *args;   /* its one parameter, which is copied */
    int blocks[3];      /* 0 in the first launches nothing; in the others it is 1 */
    int threads;
    size_t shared_bytes;
};

void gpu_launch(struct gpu *gpu, struct launch launch);

/* An event marks a place in the queue. Waiting for one that was never recorded returns at once. */
struct gpu_event *gpu_event_create(struct gpu *gpu);
void gpu_event_free(struct gpu *gpu, struct gpu_event *event);
void gpu_record(struct gpu *gpu, struct gpu_event *event);
void gpu_await(struct gpu *gpu, struct gpu_event *event);
double gpu_seconds_between(struct gpu *gpu, struct gpu_event *start, struct gpu_event *end);

/* What is queued between the first two is not run, but kept as a graph. Nothing may wait then. */
void gpu_capture(struct gpu *gpu);
struct gpu_graph *gpu_end_capture(struct gpu *gpu);
void gpu_replay(struct gpu *gpu, struct gpu_graph *graph);
void gpu_graph_free(struct gpu *gpu, struct gpu_graph *graph);

/* Makes the GPU this thread's, and returns the queue's CUstream, for another library. */
void *gpu_stream(struct gpu *gpu);
