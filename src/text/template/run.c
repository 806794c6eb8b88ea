/* Memory and output within a run's budgets, and the jump that ends a failed run. */
#include "text/template/run.h"

#include <stdarg.h>
#include <stdio.h>

noreturn void jinja_fail(struct run *run, enum error_kind kind, const char *format, ...)
{
    char cause[sizeof run->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    error_set(run->error, kind, "line %d: %s", run->line, cause);
    longjmp(run->failure, 1);
}

void *jinja_alloc(struct run *run, size_t count, size_t item_size)
{
    size_t limit = run->limits.memory;
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size) || size > limit ||
        run->arena->total > limit - size)
        jinja_fail(run, ERROR_TOO_LARGE, "needs more than %zu MiB of memory", limit >> 20);
    return arena_alloc(run->arena, count, item_size);
}

/* The capacity is not stored: it is the next power of two. */
void *jinja_grow(struct run *run, void *items, size_t count, size_t item_size)
{
    const size_t least = 4;
    if (items && (count < least || (count & (count - 1)) != 0))
        return items;

    void *larger = jinja_alloc(run, MAX_OF(least, 2 * count), item_size);
    if (items)
        memcpy(larger, items, count * item_size);
    return larger;
}

void jinja_write(struct run *run, struct str text)
{
    if (run->output->size + text.size > run->limits.output)
        jinja_fail(run, ERROR_TOO_LARGE, "writes more than %zu MiB", run->limits.output >> 20);
    jinja_spend_bytes(run, text.size);
    buffer_append(run->output, text);
}

struct str jinja_take_output(struct run *run, size_t start)
{
    size_t size = run->output->size - start;
    char *copy = jinja_alloc(run, size + 1, 1);
    memcpy(copy, buffer_str(run->output).data + start, size);
    buffer_truncate(run->output, start);
    return (struct str){copy, size};
}
