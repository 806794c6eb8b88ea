/* One compilation or rendering: its memory, its output, its budgets and its way out.
 *
 * Nearly any operation on a value can raise, as in Python. So a failure records its error and jumps
 * straight back to jinja.c. That is safe as long as code under a run owns nothing: it allocates
 * with jinja_alloc, and builds text on the end of the output. */
#pragma once

#include <setjmp.h>
#include <stdnoreturn.h>

#include "base/memory.h"
#include "text/template/jinja.h"

struct run {
    struct arena *arena;
    struct buffer *output;
    struct activation *activation; /* the variables of the macro, or template, being run */
    struct jinja_limits limits;
    size_t steps;
    int depth;
    int line;
    struct error *error;
    jmp_buf failure;
};

noreturn void jinja_fail(struct run *run, enum error_kind kind, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* jinja2 raises here too. */
#define jinja_raise(run, ...) jinja_fail(run, ERROR_INVALID, __VA_ARGS__)
#define jinja_syntax_error(run, ...) jinja_fail(run, ERROR_MALFORMED, __VA_ARGS__)

/* jinja2 would go on, but we cannot. */
#define jinja_unsupported(run, ...) jinja_fail(run, ERROR_UNSUPPORTED, "unsupported: " __VA_ARGS__)

/* `count` zeroed items that last as long as the run. */
void *jinja_alloc(struct run *run, size_t count, size_t item_size) __attribute__((returns_nonnull));

/* `items`, moved if need be to where there is space for one more than `count`. The array must have
 * grown from nothing by this call alone. */
void *jinja_grow(struct run *run, void *items, size_t count, size_t item_size)
    __attribute__((returns_nonnull));

void jinja_write(struct run *run, struct str text);

/* Removes what was written since the output's size was `start`, and returns it. */
struct str jinja_take_output(struct run *run, size_t start);

static inline void jinja_spend(struct run *run, size_t steps)
{
    if (steps > run->limits.steps - run->steps)
        jinja_fail(run, ERROR_TOO_LARGE, "takes more than %zu steps (--max-template-steps)",
                   run->limits.steps);
    run->steps += steps;
}

static inline void jinja_spend_bytes(struct run *run, size_t size)
{
    jinja_spend(run, 1 + size / 16);
}

/* Every recursion passes through this pair, which is what bounds the C stack. */
static inline void jinja_enter(struct run *run)
{
    jinja_spend(run, 1);
    if (++run->depth > run->limits.depth)
        jinja_fail(run, ERROR_TOO_LARGE, "nests more than %d levels deep", run->limits.depth);
}

static inline void jinja_leave(struct run *run)
{
    run->depth--;
}
