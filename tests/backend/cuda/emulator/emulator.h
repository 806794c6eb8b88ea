/* A stand-in for NVIDIA's driver, libcuda.so.1, that runs the kernels' own source on the CPU. This
 * header is what those kernels call; settings.h tells how to choose the GPU.
 *
 * It takes the least helpful order that CUDA allows. Queued work runs only once somebody waits for
 * it, blocks run one at a time and in either direction, a warp runs as far ahead as it can, and an
 * asynchronous copy first spoils its target and lands as late as it may. Breaking a rule of the PTX
 * manual ends the process with the kernel's name. */
#pragma once

#include <stdbool.h>

#include "base/dtype.h"

#ifdef __cplusplus
extern "C" {
#endif

struct emulated_kernel {
    const char *name;
    void (*run)(const void *args);
    size_t args_bytes;
    unsigned most_threads;
    bool is_hopper;
    size_t shared_bytes; /* that cuFuncSetAttribute has allowed */
    struct emulated_kernel *next;
};

void emulate_register(struct emulated_kernel *kernel);

struct emulated_index {
    unsigned x, y, z;
};

/* Of the running thread. */
extern struct emulated_place {
    struct emulated_index thread, block, threads, blocks;
    char *shared;
} emulated;

void emulate_fail(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* block.c. A barrier of `threads` threads, or with 0 of all that have not ended, returns how many
 * of them voted. */
int emulate_barrier(int name, int threads, bool vote);
void emulate_grid_wait(void);
uint32_t emulate_shared_address(const void *pointer);

/* warp.c. The second shows each lane the values of all, and returns the lanes that took part. */
uint64_t emulate_shuffle(uint32_t lanes, uint64_t value, int source);
uint32_t emulate_share(uint32_t lanes, uint64_t value, uint64_t *values);
uint32_t emulate_ballot(uint32_t lanes, bool vote);

/* matrices.c */
struct emulated_mma {
    enum dtype type;
    float *sums; /* [tiles][4] */
    uint32_t a[4], b[2];
    int tiles;
    const void *shared_b; /* for wgmma, instead of `b` */
    size_t stride;        /* if that is transposed: from 64 columns to the next */
};

void emulate_load_matrices(uint32_t *to, const void *row, bool is_transposed);
void emulate_mma(struct emulated_mma *mma);
void emulate_group_fence(void);
void emulate_group_mma(const struct emulated_mma *mma);
void emulate_group_commit(void);
void emulate_group_wait(int pending);

/* copies.c. Without `from`, the first writes zeros. */
void emulate_copy(void *to, const void *from, int bytes);
void emulate_copy_commit(void);
void emulate_copy_wait(int pending);
void emulate_copy_bulk(void *to, const void *from, int bytes, uint64_t *barrier);
void emulate_barrier_init(uint64_t *barrier, int arrivals);
void emulate_barrier_arrive(uint64_t *barrier, int expected_bytes);
void emulate_barrier_arrive_after_copies(uint64_t *barrier);
void emulate_barrier_wait(uint64_t *word, int parity);

#ifdef __cplusplus
}
#endif
