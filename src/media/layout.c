/* Follows transformers' get_rope_index: each span starts one past the highest position of the span
 * before it. */
#include "media/layout.h"

#include "media/piece.h"

enum {
    MAX_POSITION = 1 << 24 /* the last up to which float32 has every whole number */
};

struct writer {
    struct media_layout *layout;
    const struct senses *senses;
    int_array ids;
    int next;    /* the position at which the next span starts */
    int highest; /* of all positions */
};

static int highest_of(struct token_place place)
{
    return place.position + MAX_OF(MAX_OF(place.offsets[0], place.offsets[1]), 0);
}

static void put(struct writer *writer, int32_t id, struct token_place place)
{
    array_push(&writer->ids, id);
    array_push(&writer->layout->places, place);
    writer->highest = MAX_OF(writer->highest, highest_of(place));
    if (place.item != NO_ITEM)
        writer->layout->items.items[place.item].end = (int)writer->ids.count;
}

static void put_text(struct writer *writer, int32_t id, int position)
{
    put(writer, id, (struct token_place){position, .item = NO_ITEM});
}

/* An item's tokens, as they are written. */
struct stream {
    int item;
    int start; /* its first position */
    int done;
};

/* In float32 and in each model's own order of products, since the result is cut to a whole. */
static int slice_tick(const struct senses *senses, const struct media_item *item, int slice)
{
    const float seconds = (float)item->slice_seconds, rate = senses->ticks_per_second;
    const float tick = senses->rounds_slice_ticks ? (float)slice * (rate * seconds)
                                                  : (float)slice * seconds * rate;
    return tick < MAX_POSITION ? (int)tick : MAX_POSITION;
}

static struct token_place next_place(const struct writer *writer, const struct stream *stream)
{
    const struct senses *senses = writer->senses;
    const struct media_item *item = &writer->layout->items.items[stream->item];
    struct token_place place = {stream->start + stream->done, {0}, stream->item, stream->done};
    if (item->kind == MEDIA_AUDIO)
        return place;

    const struct token_grid grid = piece_grid(&senses->sight, item);
    const int area = grid.down * grid.across, slice = stream->done / area;
    const int down = stream->done % area / grid.across, across = stream->done % grid.across;
    place.output = slice * area + piece_output_at(grid, down, across);
    if (senses->ticks_per_second > 0) {
        const int tick = slice_tick(senses, item, slice);
        place.position = stream->start + tick;
        place.offsets[0] = down - tick;
        place.offsets[1] = across - tick;
    }
    return place;
}

/* Writes the tokens that come before the tick `end`, but at least one if any is left. Returns
 * whether some are left then. */
static bool put_until(struct writer *writer, struct stream *stream, int64_t end)
{
    const struct media_item *item = &writer->layout->items.items[stream->item];
    for (const int first = stream->done; stream->done < item->tokens; stream->done++) {
        const struct token_place place = next_place(writer, stream);
        if (stream->done > first && place.position - stream->start >= end)
            return true;
        put(writer, writer->senses->markers[item->kind].placeholder, place);
        writer->next = MAX_OF(stream->done > first ? writer->next : 0, highest_of(place) + 1);
    }
    return false;
}

/* The sound's markers share their positions with the video's, which stand on either side. */
static void put_video_with_sound(struct writer *writer, int index)
{
    const struct markers *markers = &writer->senses->markers[MEDIA_AUDIO];
    put_text(writer, markers->opening, MAX_OF(writer->next - 1, 0));
    struct stream video = {index, writer->next}, sound = {index + 1, writer->next};
    bool goes_on = true;
    for (int64_t turn = 1; goes_on; turn++) {
        goes_on = put_until(writer, &video, turn * writer->senses->chunk_ticks);
        goes_on |= put_until(writer, &sound, turn * writer->senses->chunk_ticks);
    }
    put_text(writer, markers->closing, writer->next);
}

static bool check_placeholders(const struct media_layout *layout, const struct senses *senses,
                               const int_array *ids, struct error *error)
{
    for (enum media_kind kind = 0; kind < MEDIA_KINDS; kind++) {
        size_t items = 0, placeholders = 0;
        for (size_t i = 0; i < layout->items.count; i++)
            items += layout->items.items[i].kind == kind && !layout->items.items[i].is_track;
        for (size_t i = 0; senses->takes[kind] && i < ids->count; i++)
            placeholders += ids->items[i] == senses->markers[kind].placeholder;
        if (items != placeholders)
            return error_fail(
                error, ERROR_INVALID,
                "has %zu %s part%s, but the prompt has %zu placeholder%s for them: %s", items,
                media_kind_name(kind), items == 1 ? "" : "s", placeholders,
                placeholders == 1 ? "" : "s",
                items > placeholders ? "the chat template leaves some out"
                                     : "a text spells that token too");
    }
    return true;
}

static enum media_kind kind_of(const struct senses *senses, int32_t id)
{
    enum media_kind kind = 0;
    while (kind < MEDIA_KINDS && !(senses->takes[kind] && senses->markers[kind].placeholder == id))
        kind++;
    return kind;
}

bool layout_make(struct media_layout *layout, const struct senses *senses, int_array *ids,
                 struct error *error)
{
    if (!check_placeholders(layout, senses, ids, error))
        return false;

    struct writer writer = {layout, senses};
    const struct media_item *items = layout->items.items;
    int next_items[MEDIA_KINDS] = {0};
    layout->places.count = 0;
    for (size_t i = 0; i < ids->count && writer.highest < MAX_POSITION; i++) {
        const enum media_kind kind = kind_of(senses, ids->items[i]);
        if (kind == MEDIA_KINDS) {
            put_text(&writer, ids->items[i], writer.next++);
            continue;
        }
        int index = next_items[kind];
        while (items[index].kind != kind || items[index].is_track)
            index++;
        next_items[kind] = index + 1;
        if (index + 1 < (int)layout->items.count && items[index + 1].is_track)
            put_video_with_sound(&writer, index);
        else
            put_until(&writer, &(struct stream){index, writer.next}, INT64_MAX);
    }
    array_free(ids);
    *ids = writer.ids;
    layout->answer_position = writer.highest + 1;
    return writer.highest < MAX_POSITION ||
           error_fail(error, ERROR_INVALID, "spans more time than the model's positions can tell");
}

void layout_free(struct media_layout *layout)
{
    for (size_t i = 0; i < layout->items.count; i++)
        item_free(&layout->items.items[i]);
    array_free(&layout->items);
    array_free(&layout->places);
}

void layout_describe(const struct media_layout *layout, int first, int count, struct buffer *out)
{
    for (int token = first; layout && token < first + count; token++) {
        const struct token_place place = layout_place(layout, token);
        const bool has_item = place.item != NO_ITEM;
        const int32_t record[] = {token, place.position, place.offsets[0], place.offsets[1],
                                  has_item ? place.output : NO_ITEM};
        if (has_item || place.position != token)
            buffer_append(out, STR_OF_ITEMS(record, COUNT_OF(record)));
        if (has_item)
            buffer_append(out,
                          STR_OF_ITEMS(layout->items.items[place.item].digest, ITEM_DIGEST_SIZE));
    }
}
