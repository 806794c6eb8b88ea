/* Finds stop strings, with one Knuth-Morris-Pratt matcher for each. */
#include "api/stop.h"

#include "base/arena.h"
#include "base/memory.h"

struct matcher {
    struct str stop;
    size_t *border; /* [n]: the longest proper prefix of stop[0, n) that is also its suffix */
    size_t matched; /* the text so far ends with this many bytes of the stop string */
};

struct stop_filter {
    struct arena arena;
    struct matcher *matchers;
    size_t count;
    struct str held; /* always the start of some stop string, so it needs no storage */
};

static size_t advance(const struct matcher *matcher, size_t matched, char byte)
{
    while (matched > 0 && matcher->stop.data[matched] != byte)
        matched = matcher->border[matched];
    return matched + (matcher->stop.data[matched] == byte);
}

struct stop_filter *stop_filter_create(const struct str *stops, size_t count)
{
    struct stop_filter *filter = memory_alloc(1, sizeof *filter);
    filter->held = STR("");
    filter->count = count;
    if (count > 0)
        filter->matchers = arena_alloc(&filter->arena, count, sizeof *filter->matchers);

    for (size_t i = 0; i < count; i++) {
        struct matcher *matcher = &filter->matchers[i];
        matcher->stop = arena_copy(&filter->arena, stops[i]);
        matcher->border = arena_alloc(&filter->arena, stops[i].size, sizeof *matcher->border);
        for (size_t n = 2; n < stops[i].size; n++)
            matcher->border[n] = advance(matcher, matcher->border[n - 1], stops[i].data[n - 1]);
    }
    return filter;
}

void stop_filter_free(struct stop_filter *filter)
{
    if (!filter)
        return;
    arena_free(&filter->arena);
    free(filter);
}

/* Lets out the held bytes and then `text`, but for the bytes of `keep`, with which they end. */
static void release(struct stop_filter *filter, struct str text, struct str keep,
                    struct buffer *out)
{
    const size_t total = filter->held.size + text.size - keep.size;
    const size_t of_held = MIN_OF(total, filter->held.size);
    buffer_append(out, str_slice(filter->held, 0, of_held));
    buffer_append(out, str_slice(text, 0, total - of_held));
    filter->held = keep;
}

const struct str *stop_filter_push(struct stop_filter *filter, struct str text, struct buffer *out)
{
    for (size_t at = 0; at < text.size; at++) {
        for (size_t i = 0; i < filter->count; i++) {
            struct matcher *matcher = &filter->matchers[i];
            matcher->matched = advance(matcher, matcher->matched, text.data[at]);
            if (matcher->matched == matcher->stop.size) {
                release(filter, str_slice(text, 0, at + 1), matcher->stop, out);
                return &matcher->stop;
            }
        }
    }

    struct str longest = STR("");
    for (size_t i = 0; i < filter->count; i++) {
        if (filter->matchers[i].matched > longest.size)
            longest = str_slice(filter->matchers[i].stop, 0, filter->matchers[i].matched);
    }
    release(filter, text, longest, out);
    return NULL;
}

void stop_filter_finish(struct stop_filter *filter, struct buffer *out)
{
    release(filter, STR(""), STR(""), out);
}
