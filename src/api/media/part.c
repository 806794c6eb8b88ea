/* Knows vLLM's spellings of media parts, and takes each from its source to its items. */
#include "api/media/part.h"

#include <strings.h>

#include "api/errors.h"
#include "media/video.h"

#define FRAME_LIST STR("data:video/jpeg;base64,")

static const struct spelling {
    const char *type, *key;
    const char *inner; /* of the source, unless the key has it as a plain string */
    enum media_kind kind;
} spellings[] = {
    {"image_url", "image_url", "url", MEDIA_IMAGE},
    {"input_image", "image_url", "url", MEDIA_IMAGE},
    {"video_url", "video_url", "url", MEDIA_VIDEO},
    {"audio_url", "audio_url", "url", MEDIA_AUDIO},
    {"input_audio", "input_audio", "data", MEDIA_AUDIO},
};

static struct str text_of(const json_t *string)
{
    return str_trim(str_from_json(string));
}

bool media_part_read(json_t *json, struct media_part *part)
{
    const char *type = json_string_value(json_object_get(json, "type"));
    for (const struct spelling *one = spellings; one < spellings + COUNT_OF(spellings); one++) {
        json_t *source = json_object_get(json, one->key);
        if (type ? strcmp(type, one->type) != 0 : !source || json_is_null(source))
            continue;
        if (json_is_object(source))
            source = json_object_get(source, one->inner);
        *part = (struct media_part){one->kind, one->type, json_is_string(source) ? source : NULL};

        /* Some clients put a URL there too, and base64 has no colon. */
        const struct str text = part->source ? text_of(source) : STR("");
        part->is_base64 =
            strcmp(one->inner, "data") == 0 && !memchr(text.data, ':', MIN_OF(text.size, 8));
        return true;
    }
    return false;
}

void media_part_list(json_t *messages, media_part_array *parts)
{
    for (size_t message = 0; message < json_array_size(messages); message++) {
        json_t *content = json_object_get(json_array_get(messages, message), "content");
        const bool is_list = json_is_array(content);
        for (size_t index = 0; index < (is_list ? json_array_size(content) : 1); index++) {
            struct media_part part;
            if (!media_part_read(is_list ? json_array_get(content, index) : content, &part))
                continue;
            part.message = message;
            part.index = index;
            array_push(parts, part);
        }
    }
}

static bool is_frame_list(const struct media_part *part)
{
    return part->kind == MEDIA_VIDEO && part->source &&
           strncasecmp(text_of(part->source).data, FRAME_LIST.data, FRAME_LIST.size) == 0;
}

static struct media_part part_beside(const json_t *data, enum media_kind kind, size_t index)
{
    json_t *url = json_array_get(json_object_get(data, media_kind_name(kind)), index);
    return (struct media_part){kind, media_kind_name(kind), json_is_string(url) ? url : NULL,
                               .index = index, .is_beside = true};
}

bool media_part_list_beside(json_t *data, bool with_sound, media_part_array *parts,
                            struct error *error)
{
    size_t counts[MEDIA_KINDS], frame_lists = 0;
    for (enum media_kind kind = 0; kind < MEDIA_KINDS; kind++)
        counts[kind] = json_array_size(json_object_get(data, media_kind_name(kind)));
    for (size_t i = 0; i < counts[MEDIA_IMAGE]; i++)
        array_push(parts, part_beside(data, MEDIA_IMAGE, i));

    for (size_t i = 0; i < counts[MEDIA_VIDEO]; i++) {
        array_push(parts, part_beside(data, MEDIA_VIDEO, i));
        if (with_sound && is_frame_list(&array_last(parts))) {
            array_push(parts, part_beside(data, MEDIA_AUDIO, frame_lists++));
            array_last(parts).is_track = true;
        }
    }
    for (size_t i = 0; frame_lists == 0 && i < counts[MEDIA_AUDIO]; i++)
        array_push(parts, part_beside(data, MEDIA_AUDIO, i));
    return frame_lists == 0 || frame_lists == counts[MEDIA_AUDIO] ||
           field_fail(error, ERROR_INVALID, "multi_modal_data",
                      "needs one audio for each array of frames with use_audio_in_video, and has "
                      "%zu for %zu",
                      counts[MEDIA_AUDIO], frame_lists);
}

void media_part_blame(const struct media_part *part, struct error *error)
{
    if (part->is_beside) {
        error_prefix(error, "`multi_modal_data['%s'][%zu]`", part->type, part->index);
        error_name_field(error, "multi_modal_data");
        return;
    }
    error_prefix(error, "`messages[%zu].content[%zu]` (%s)", part->message, part->index,
                 part->type);
    error_name_field(error, "messages");
}

/* The item belongs to the layout from the start, so that it is freed whatever happens. It has the
 * tokens and pixels that those before it have left. */
static struct media_item *next_item(struct media_layout *layout, struct part_order *order)
{
    if (layout->items.count > 0) {
        order->item.max_tokens -= array_last(&layout->items).tokens;
        order->item.pixels_before += array_last(&layout->items).pixels_read;
    }
    array_push(&layout->items, (struct media_item){0});
    return &array_last(&layout->items);
}

/* `list` has each frame's file in base64, with commas between them. */
static bool decode_frames(struct str list, struct part_order *order, struct media_layout *layout,
                          struct error *error)
{
    struct buffer bytes = {0};
    ARRAY(struct str) files = {0};
    bool ok = list.size > 0 || error_fail(error, ERROR_INVALID, "it has no frames");
    while (ok && list.size > 0) {
        const size_t size = MIN_OF(str_find(list, STR(",")), list.size), before = bytes.size;
        ok = (files.count < VIDEO_MAX_COUNT ||
              error_fail(error, ERROR_TOO_LARGE, "it has over %d frames", VIDEO_MAX_COUNT)) &&
             fetch_base64(str_slice(list, 0, size), order->fetch.max_bytes, &bytes, error);
        array_push(&files, (struct str){.size = bytes.size - before});
        list = str_slice(list, MIN_OF(size + 1, list.size), list.size);
    }
    for (size_t i = 0, at = 0; i < files.count; at += files.items[i++].size)
        files.items[i].data = buffer_str(&bytes).data + at;

    ok = ok && item_read_frames(next_item(layout, order), files.items, (int)files.count,
                                &order->item, error);
    array_free(&files);
    buffer_free(&bytes);
    return ok;
}

static bool decode_file(const struct media_part *part, struct str file, struct part_order *order,
                        struct media_layout *layout, struct error *error)
{
    struct media_item *item = next_item(layout, order);
    if (part->kind == MEDIA_IMAGE)
        return item_read_image(item, file, &order->item, error);
    if (part->kind == MEDIA_AUDIO) {
        const bool is_read = item_read_sound(item, file, &order->item, error);
        item->is_track = part->is_track;
        return is_read;
    }

    struct media_item track = {0};
    const bool ok = item_read_video(item, &track, file, &order->item, error);
    if (track.is_track)
        *next_item(layout, order) = track;
    return ok;
}

bool media_part_decode(const struct media_part *part, struct part_order *order,
                       struct media_layout *layout, struct error *error)
{
    if (order->download)
        return decode_file(part, buffer_str(order->download), order, layout, error);

    const struct str source = text_of(part->source);
    if (is_frame_list(part))
        return decode_frames(str_slice(source, FRAME_LIST.size, source.size), order, layout, error);

    struct buffer file = {0};
    const bool ok = (part->is_base64 ? fetch_base64(source, order->fetch.max_bytes, &file, error)
                                     : fetch_bytes(order->fetch, &file, error)) &&
                    decode_file(part, buffer_str(&file), order, layout, error);
    buffer_free(&file);
    return ok;
}
