/* The running block, for the files that give it instructions. One block runs at a time. */
#pragma once

#include "emulator.h"
#include "fiber.h"

enum {
    LANES = 32,
    MOST_THREADS = 1024,
    GARBAGE = 0xff, /* bytes of it are NaN in every type */
};

struct emulated_launch {
    struct emulated_kernel *kernel;
    struct emulated_index blocks;
    unsigned threads;
    size_t shared_bytes;
    void *args;
};

/* block.c. Any thread may call the first. */
void block_run_all(const struct emulated_launch *launch);

/* The running thread sleeps until another wakes it. `cause` is for the report of a deadlock. */
void block_sleep(const char *cause);
void block_wake(unsigned thread);
void block_check_shared(const void *start, size_t bytes, size_t alignment, const char *instruction);

/* warp.c. Once the live ones among `lanes` have called, `act` runs once, on their operands. */
typedef void warp_action(void *const operands[LANES], uint32_t lanes);
void warp_meet(uint32_t lanes, warp_action *act, void *operand, const char *instruction);
void warp_start_block(void);
void warp_end_thread(void);

/* copies.c. The first lands what some thread waits for, if there is anything. */
bool copies_land(void);
void copies_end_block(void);

/* matrices.c */
void matrices_end_block(void);
