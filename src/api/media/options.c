/* Reads --limit-mm-per-prompt, mm_processor_kwargs and media_io_kwargs. */
#include "api/media/options.h"

#include <math.h>

#include "media/video.h"

enum {
    USUAL_LIMIT = 999,
    IMAGES = 1 << MEDIA_IMAGE,
    VIDEOS = 1 << MEDIA_VIDEO,
};

static bool read_whole(const json_t *value, const char *key, struct pixel_range range,
                       int64_t *number, struct error *error)
{
    const double given = json_number_value(value);
    if (!json_is_number(value) || given != floor(given) || given < (double)range.least ||
        given > (double)range.most)
        return error_fail(error, ERROR_INVALID, "must have a whole number from %lld to %lld as %s",
                          (long long)range.least, (long long)range.most, key);
    *number = (int64_t)given;
    return true;
}

static bool read_limit(int limits[MEDIA_KINDS], const char *key, const json_t *value,
                       struct error *error)
{
    /* Beside the count, vLLM takes sizes for measuring its memory. */
    if (json_is_object(value))
        value = json_object_get(value, "count");
    for (enum media_kind kind = 0; kind < MEDIA_KINDS; kind++) {
        int64_t limit = USUAL_LIMIT;
        if (strcmp(key, media_kind_name(kind)) != 0)
            continue;
        const bool ok =
            !value || read_whole(value, key, (struct pixel_range){0, INT32_MAX}, &limit, error);
        limits[kind] = (int)limit;
        return ok;
    }
    return error_fail(error, ERROR_INVALID, "takes image, video and audio, not '%.40s'", key);
}

bool media_options_settle(const struct media_settings *settings, int limits[MEDIA_KINDS],
                          struct engine_options *engine, struct error *error)
{
    for (enum media_kind kind = 0; kind < MEDIA_KINDS; kind++)
        limits[kind] = USUAL_LIMIT;
    const char *key;
    json_t *value;
    json_object_foreach (settings->limits, key, value) {
        if (!read_limit(limits, key, value, error)) {
            error_prefix(error, "--limit-mm-per-prompt");
            return false;
        }
    }
    if (settings->language_only)
        memset(limits, 0, MEDIA_KINDS * sizeof *limits);

    engine->skip_sight = limits[MEDIA_IMAGE] == 0 && limits[MEDIA_VIDEO] == 0;
    engine->skip_hearing = limits[MEDIA_AUDIO] == 0;
    engine->disable_media_cache = settings->cache_gib == 0;
    engine->media_cache_bytes = (size_t)(fmax(settings->cache_gib, 0) * 0x1p30);
    return true;
}

struct reader {
    struct item_options *options;
    const struct senses *senses; /* NULL for media_io_kwargs */
    int kinds;                   /* that the keys at this level are for */
    struct error *error;
};

static bool is(const char *key, const char *choices)
{
    return str_is_among(str_from(key), str_from(choices));
}

static bool refuse(struct reader reader, const char *key)
{
    return error_fail(reader.error, ERROR_UNSUPPORTED,
                      "has the key '%.40s', which is not supported", key);
}

static bool read_pixels(struct reader reader, const char *key, const json_t *value)
{
    int64_t pixels;
    if (reader.senses->sight.side > 0)
        return error_fail(reader.error, ERROR_UNSUPPORTED,
                          "has %s, but this model sees every image at one size", key);
    if (!read_whole(value, key, (struct pixel_range){1, 1LL << 53}, &pixels, reader.error))
        return false;
    for (enum media_kind kind = 0; kind < MEDIA_KINDS; kind++) {
        struct pixel_range *range = &reader.options->pixels[kind];
        if (reader.kinds & 1 << kind)
            *(is(key, "min_pixels|shortest_edge") ? &range->least : &range->most) = pixels;
    }
    return true;
}

static bool read_frames(struct reader reader, const char *key, const json_t *value, int *frames)
{
    int64_t count = VIDEO_MAX_COUNT;
    const bool wants_all = !reader.senses && json_number_value(value) == -1;
    if (!wants_all &&
        !read_whole(value, key, (struct pixel_range){1, VIDEO_MAX_COUNT}, &count, reader.error))
        return false;
    *frames = (int)count;
    return true;
}

/* qwen-vl-utils gives a list, with a rate for each video. */
static bool read_fps(struct reader reader, const json_t *value)
{
    const double fps =
        json_number_value(json_array_size(value) == 1 ? json_array_get(value, 0) : value);
    if (fps < 1e-3 || fps > 1e3)
        return error_fail(reader.error, ERROR_INVALID,
                          "must have one number from 0.001 to 1000 as fps");
    reader.options->fps = fps;
    reader.options->frames = 0;
    return true;
}

static bool read_sound_switch(struct reader reader, const char *key, const json_t *value)
{
    if (!json_is_boolean(value))
        return error_fail(reader.error, ERROR_MALFORMED, "must have true or false as %s", key);
    reader.options->with_sound = json_is_true(value);
    return json_is_false(value) || reader.senses->takes[MEDIA_AUDIO] ||
           error_fail(reader.error, ERROR_UNSUPPORTED,
                      "has %s, but the model is not loaded to hear", key);
}

typedef bool key_reader(struct reader reader, const char *key, json_t *value);

/* Nested objects come last, since what is said of one kind prevails. */
static bool read_object(struct reader reader, json_t *object, key_reader *read_key)
{
    if (object && !json_is_object(object))
        return error_fail(reader.error, ERROR_MALFORMED, "has a plain value in place of an object");
    for (int nested = 0; nested < 2; nested++) {
        const char *key;
        json_t *value;
        json_object_foreach (object, key, value) {
            if (!json_is_null(value) && json_is_object(value) == nested &&
                !read_key(reader, key, value))
                return false;
        }
    }
    return true;
}

static bool read_size_key(struct reader reader, const char *key, json_t *value)
{
    return is(key, "shortest_edge|longest_edge") ? read_pixels(reader, key, value)
                                                 : refuse(reader, key);
}

static bool read_processor_key(struct reader reader, const char *key, json_t *value)
{
    if (is(key, "min_pixels|max_pixels"))
        return read_pixels(reader, key, value);
    if (is(key, "size"))
        return read_object(reader, value, read_size_key);
    if (reader.kinds == (IMAGES | VIDEOS) && is(key, "images_kwargs|videos_kwargs")) {
        reader.kinds = is(key, "images_kwargs") ? IMAGES : VIDEOS;
        return read_object(reader, value, read_processor_key);
    }
    if (!(reader.kinds & VIDEOS))
        return refuse(reader, key);

    if (is(key, "fps"))
        return read_fps(reader, value);
    if (is(key, "num_frames"))
        return read_frames(reader, key, value, &reader.options->frames);
    if (is(key, "max_frames"))
        return read_frames(reader, key, value, &reader.options->max_frames);
    if (is(key, "use_audio_in_video|load_audio_from_video"))
        return read_sound_switch(reader, key, value);
    return (is(key, "do_sample_frames") && json_is_true(value)) || refuse(reader, key);
}

static bool has_rate_and_count(const json_t *kwargs)
{
    const json_t *fps = json_object_get(kwargs, "fps");
    return fps && !json_is_null(fps) && json_is_number(json_object_get(kwargs, "num_frames"));
}

bool media_options_read_processor(struct item_options *options, const struct senses *senses,
                                  json_t *kwargs, struct error *error)
{
    if (has_rate_and_count(kwargs) || has_rate_and_count(json_object_get(kwargs, "videos_kwargs")))
        return error_fail(error, ERROR_INVALID, "may have fps or num_frames, but not both");

    /* What it says by itself must agree. */
    struct item_options own = {0};
    read_object((struct reader){&own, senses, IMAGES | VIDEOS, error}, kwargs, read_processor_key);
    for (enum media_kind kind = 0; kind < MEDIA_KINDS; kind++) {
        if (own.pixels[kind].most > 0 && own.pixels[kind].least > own.pixels[kind].most)
            return error_fail(error, ERROR_INVALID, "has a min_pixels above its max_pixels");
    }
    return read_object((struct reader){options, senses, IMAGES | VIDEOS, error}, kwargs,
                       read_processor_key);
}

/* Here num_frames is only a ceiling, as in vLLM. */
static bool read_io_key(struct reader reader, const char *key, json_t *value)
{
    if (reader.kinds == 0 && is(key, "image|video|audio")) {
        reader.kinds = is(key, "video") ? VIDEOS : IMAGES;
        return read_object(reader, value, read_io_key);
    }
    if (reader.kinds == VIDEOS && is(key, "fps"))
        return json_number_value(value) == -1 || read_fps(reader, value);
    if (reader.kinds == VIDEOS && is(key, "num_frames"))
        return read_frames(reader, key, value, &reader.options->max_frames);
    return refuse(reader, key);
}

bool media_options_read_io(struct item_options *options, json_t *kwargs, struct error *error)
{
    return read_object((struct reader){options, .error = error}, kwargs, read_io_key);
}
