/* Where a text stands in a program: a stack of the nodes that are still to be matched. An ambiguous
 * text has many, so a stack here is a set of frames, each of them on top of another such set. Equal
 * sets are one and the same, which makes stacks the states of a deterministic automaton, keeps
 * ambiguity polynomial, and lets a stack be the key to its mask. Every stack can be completed. */
#pragma once

#include "text/grammar/program.h"

typedef int32_t stack;

enum {
    NO_STACK = 0,    /* the text does not match */
    EMPTY_STACK = 1, /* it is complete, and nothing may follow */
};

struct frame {
    int32_t node, count;
    stack below;
};

struct frames {
    const struct frame *items;
    size_t count;
};

struct stack_facts {
    bool can_end;
    int32_t size;   /* its frames and those below, as if none were shared; at most INT32_MAX */
    uint64_t visit; /* the last search that came by */

    /* For masks.c: the last walk that came by, its row there, and the mask if it was kept. */
    uint64_t walk;
    uint16_t row;
    uint32_t *mask;
    bool is_too_dear; /* a mask was given up */
};

typedef ARRAY(struct frame) frame_list;

struct stacks {
    const struct program *program;
    struct interner sets;
    ARRAY(struct stack_facts) facts; /* [stacks] */
    size_t mask_bytes;

    /* What may still be spent, in units of about 10 ns. A step's cost depends on its stack and its
     * symbol alone. Once this is below 0, steps give NO_STACK. */
    int64_t allowance;
    size_t frames_made; /* by steps, whether or not their stacks were known */

    uint64_t visits, walks;
    frame_list agenda, tops, merged;
    int_array pending, arrivals;
};

void stacks_init(struct stacks *stacks, const struct program *program);
void stacks_free(struct stacks *stacks);
size_t stacks_bytes(const struct stacks *stacks);

/* The stack before any text. */
stack stacks_start(struct stacks *stacks);

/* The stack after one more symbol. `alike` gets symbols that would give the same. */
stack stacks_step(struct stacks *stacks, stack from, int symbol, struct symbols *alike);

/* A stack that differs from `of` on no text of up to `horizon` bytes, and that is the same all
 * through a long string with a limit. */
stack stacks_blur(struct stacks *stacks, stack of, size_t horizon);

/* Valid until a stack is added. */
static inline struct frames stacks_frames(const struct stacks *stacks, stack of)
{
    const struct words words = interner_get(&stacks->sets, of);
    return (struct frames){(const struct frame *)words.items, words.count / 3};
}

/* The frames that may read the next symbol: the stack's own, and those under any that can end.
 * Valid until the next call, or step. */
struct frames stacks_tops(struct stacks *stacks, stack of);

/* Forgets all masks, and every stack that is not needed for one of `kept`, which are renumbered. */
void stacks_forget(struct stacks *stacks, stack *const *kept, size_t count);
