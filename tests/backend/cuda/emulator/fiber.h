/* Stacks that take turns on one thread. */
#pragma once

#include <stddef.h>

/* A zeroed one stands for the thread's own stack. */
struct fiber {
    void *saved;
    const void *stack;
    size_t stack_bytes;
};

/* `run`, the same for all, starts at the first switch to the fiber and never returns. */
void fiber_create(struct fiber *fiber, void (*run)(void));
void fiber_switch(struct fiber *from, struct fiber *to);
