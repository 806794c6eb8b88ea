/* Switches stacks by hand, since swapcontext makes a system call each time. */
#include "fiber.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(saved, stack, bytes) (void)(saved)  /* NOLINT */
#define __sanitizer_finish_switch_fiber(saved, stack, bytes) (void)(saved) /* NOLINT */
#endif

enum {
    STACK_BYTES = 256 << 10,
    GUARD_BYTES = 64 << 10,
};

/* Saves the registers that a call preserves, and loads those at `to`. */
void fiber_swap(void **from, void *to);

#ifdef __x86_64__
enum {
    FRAME_WORDS = 8,
    RETURN_WORD = 6,
};
__asm__(".pushsection .text\n.globl fiber_swap\n.hidden fiber_swap\nfiber_swap:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n.popsection");
#else
enum {
    FRAME_WORDS = 20,
    RETURN_WORD = 11,
};
__asm__(".pushsection .text\n.balign 4\n.globl fiber_swap\n.hidden fiber_swap\nfiber_swap:\n"
        "sub sp, sp, 160\n"
        "stp x19, x20, [sp]; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]\n"
        "stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]\n"
        "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]\n"
        "stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]\n"
        "mov x2, sp; str x2, [x0]; mov sp, x1\n"
        "ldp x19, x20, [sp]; ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]\n"
        "ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]\n"
        "ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]\n"
        "ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]\n"
        "add sp, sp, 160\n"
        "ret\n.popsection");
#endif

static struct fiber *left;
static void (*entry)(void);

static void start(void)
{
    __sanitizer_finish_switch_fiber(NULL, &left->stack, &left->stack_bytes);
    entry();
}

void fiber_create(struct fiber *fiber, void (*run)(void))
{
    char *guard = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (guard == MAP_FAILED || mprotect(guard + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE))
        abort();

    /* Stacks start at different offsets, or all would compete for a few sets of the cache. */
    static unsigned created;
    char *top = guard + GUARD_BYTES + STACK_BYTES - created++ % 128 * 448;
    uintptr_t *frame = (uintptr_t *)top - FRAME_WORDS;
    frame[RETURN_WORD] = (uintptr_t)start;
    *fiber = (struct fiber){frame, guard + GUARD_BYTES, STACK_BYTES};
    entry = run;
}

void fiber_switch(struct fiber *from, struct fiber *to)
{
    void *frames = NULL;
    left = from;
    __sanitizer_start_switch_fiber(&frames, to->stack, to->stack_bytes);
    fiber_swap(&from->saved, to->saved);
    __sanitizer_finish_switch_fiber(frames, &left->stack, &left->stack_bytes);
}
