/* Finds stop strings, with one Knuth-Morris-Pratt matcher for each. */
#include "api/answer/stop.h"

static size_t advance(const struct stop *stop, size_t matched, char byte)
{
    while (matched > 0 && stop->text.data[matched] != byte)
        matched = stop->border[matched];
    return matched + (stop->text.data[matched] == byte);
}

void stop_set_add(struct stop_set *set, struct str text)
{
    struct stop stop = {arena_copy(&set->arena, text)};
    stop.border = arena_alloc(&set->arena, text.size + 1, sizeof *stop.border);
    for (size_t n = 2; n <= text.size; n++)
        stop.border[n] = advance(&stop, stop.border[n - 1], text.data[n - 1]);
    array_push(&set->stops, stop);
}

void stop_set_free(struct stop_set *set)
{
    array_free(&set->stops);
    arena_free(&set->arena);
}

struct stop_filter stop_filter_create(const struct stop_set *set)
{
    return (struct stop_filter){set, .matched = memory_alloc(set->stops.count, sizeof(size_t)),
                                .held = STR("")};
}

void stop_filter_free(struct stop_filter *filter)
{
    free(filter->matched);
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
    const struct stop *stops = filter->set->stops.items;
    const size_t count = filter->set->stops.count;
    size_t *matched = filter->matched;

    for (size_t at = 0; at < text.size; at++) {
        for (size_t i = 0; i < count; i++) {
            matched[i] = advance(&stops[i], matched[i], text.data[at]);
            if (matched[i] < stops[i].text.size)
                continue;
            if (!filter->paused) {
                release(filter, str_slice(text, 0, at + 1), stops[i].text, out);
                return &stops[i].text;
            }
            matched[i] = stops[i].border[matched[i]];
        }
    }

    struct str longest = STR("");
    for (size_t i = 0; i < count; i++) {
        if (matched[i] > longest.size)
            longest = str_slice(stops[i].text, 0, matched[i]);
    }
    release(filter, text, longest, out);
    return NULL;
}

void stop_filter_finish(struct stop_filter *filter, struct buffer *out)
{
    release(filter, STR(""), STR(""), out);
}
