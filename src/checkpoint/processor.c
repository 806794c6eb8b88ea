/* transformers 4 keeps a file for each part of a processor, and 5 nests them all in one. */
#include "checkpoint/processor.h"

#include "base/file.h"

enum {
    BICUBIC = 3, /* in Pillow's numbering */
    MAX_SIDE = 4096,
    MAX_WINDOW = 4096,
    MAX_SOUND_SECONDS = 3600,
    MAX_RATE = 96000,
};

struct part {
    struct buffer path;
    json_t *file;
    struct config config;
};

static void close_part(struct part *part)
{
    json_decref(part->file);
    buffer_free(&part->path);
    *part = (struct part){0};
}

static void open_file(struct part *part, const char *folder, const char *name, struct error *error)
{
    close_part(part);
    buffer_format(&part->path, "%s/%s", folder, name);
    part->file = file_may_exist(part->path.data) ? file_read_json(part->path.data, error) : NULL;
    part->config = (struct config){part->file, part->path.data, error};
}

/* `own_file` may be NULL. */
static struct part open_part(const struct checkpoint *checkpoint, const char *key,
                             const char *own_file, struct error *error)
{
    const char *folder = checkpoint_folder(checkpoint);
    struct part part = {0};
    open_file(&part, folder, "processor_config.json", error);
    part.config = config_section(&part.config, key);
    if (!part.config.json && own_file)
        open_file(&part, folder, own_file, error);
    if (!part.config.json)
        open_file(&part, folder, "preprocessor_config.json", error);
    if (!part.config.json)
        error_set(error, ERROR_NOT_FOUND,
                  "%s is missing; --language-model-only serves text without it", part.path.data);
    return part;
}

static void require_size(struct config *config, const char *key, int wanted)
{
    const int found = config_size_or(config, key, wanted);
    if (found != wanted)
        config_refuse(config, "%s is %d, but config.json implies %d", key, found, wanted);
}

static void require_true(struct config *config, const char *key)
{
    if (!config_bool_or(config, key, true))
        config_refuse(config, "%s: false is not supported", key);
}

static void read_colours(struct config *config, const char *key, float colours[3])
{
    const json_t *list = json_object_get(config->json, key);
    for (int i = 0; config_has(config, key) && i < 3; i++) {
        const json_t *item = json_array_size(list) == 3 ? json_array_get(list, i) : list;
        if (!json_is_number(item))
            config_refuse(config, "%s must be a number, or a list of 3", key);
        colours[i] = (float)json_number_value(item);
    }
}

/* Rounded at the steps where transformers rounds. The defaults are CLIP's. */
static void read_levels(struct sight *sight, struct config *config)
{
    float means[3] = {0.48145466f, 0.4578275f, 0.40821073f};
    float deviations[3] = {0.26862954f, 0.26130258f, 0.27577711f};
    read_colours(config, "image_mean", means);
    read_colours(config, "image_std", deviations);
    const bool normalizes = config_bool_or(config, "do_normalize", true);
    const double factor = config_bool_or(config, "do_rescale", true)
                              ? config_float_or(config, "rescale_factor", 1.0 / 255)
                              : 1;
    for (int colour = 0; colour < 3; colour++) {
        if (!(deviations[colour] > 0))
            config_refuse(config, "image_std must be above 0");
        sight->padding[colour] = (uint8_t)MIN_OF(MAX_OF(means[colour] * 255.0, 0), 255);
        for (int byte = 0; byte < 256; byte++) {
            const float level = (float)(byte * factor);
            sight->levels[colour][byte] =
                normalizes ? (level - means[colour]) / deviations[colour] : level;
        }
    }
}

static void read_common(struct sight *sight, struct config *config)
{
    require_true(config, "do_resize");
    if (config_count_or(config, "resample", BICUBIC) != BICUBIC)
        config_refuse(config, "only bicubic resampling (resample: %d) is supported", BICUBIC);
    read_levels(sight, config);
}

/* Older files give a size as one number. */
static int read_edge(struct config *config, const char *key, const char *edge)
{
    if (!json_is_object(json_object_get(config->json, key)))
        return config_size_or(config, key, 224);
    struct config size = config_section(config, key);
    return config_size(&size, edge);
}

static void read_square(struct sight *sight, struct config *config)
{
    config_require(config, "image_processor_type",
                   "CLIPImageProcessor|CLIPImageProcessorFast|CLIPImageProcessorPil|"
                   "LlavaImageProcessor|LlavaImageProcessorFast|LlavaImageProcessorPil");
    require_true(config, "do_center_crop");
    sight->shorter_edge = read_edge(config, "size", "shortest_edge");
    if (read_edge(config, "crop_size", "height") != sight->side ||
        read_edge(config, "crop_size", "width") != sight->side)
        config_refuse(config, "crop_size must be the tower's image_size, %d", sight->side);
    if (sight->shorter_edge < sight->side || sight->shorter_edge > MAX_SIDE)
        config_refuse(config, "size must be from crop_size to %d", MAX_SIDE);
    sight->pads =
        config_bool_or(config, "do_pad", false) &&
        str_starts_with(str_from(config_text_or(config, "image_processor_type", "")), STR("Llava"));
}

static void read_range(const struct sight *sight, struct pixel_range *range, struct config *config,
                       struct pixel_range usual)
{
    require_size(config, "patch_size", sight->patch);
    require_size(config, "merge_size", sight->merge);
    require_size(config, "temporal_patch_size", sight->slice_frames);
    if (range->most > 0)
        return;

    struct config size = config_section(config, "size");
    const double least = config_float_or(
        config, "min_pixels", config_float_or(&size, "shortest_edge", (double)usual.least));
    const double most = config_float_or(config, "max_pixels",
                                        config_float_or(&size, "longest_edge", (double)usual.most));
    if (least < 1 || most < 1 || MAX_OF(least, most) > 0x1p53)
        config_refuse(config, "min_pixels and max_pixels must be from 1 to 2^53");
    else
        *range = (struct pixel_range){(int64_t)least, (int64_t)most};
}

/* The defaults are those of Qwen's own utilities. */
static struct frame_choice read_frame_choice(struct config *config)
{
    struct frame_choice choice = {.fps = 2, .least = 4, .most = 768};
    if (!config_bool_or(config, "do_sample_frames", false))
        return choice;
    choice.fps = config_factor_or(config, "fps", (float)choice.fps);
    choice.count = config_count_or(config, "num_frames", 0);
    choice.least = config_count_or(config, "min_frames", choice.least);
    choice.most = config_size_or(config, "max_frames", choice.most);
    return choice;
}

void processor_read_sight(struct sight *sight, const struct checkpoint *checkpoint,
                          struct error *error)
{
    struct part images = open_part(checkpoint, "image_processor", NULL, error);
    read_common(sight, &images.config);
    if (sight->side > 0) {
        read_square(sight, &images.config);
        close_part(&images);
        return;
    }

    const int64_t token = 28 * 28;
    read_range(sight, &sight->pixels[MEDIA_IMAGE], &images.config,
               (struct pixel_range){4 * token, 1280 * token});
    struct part videos =
        open_part(checkpoint, "video_processor", "video_preprocessor_config.json", error);
    read_range(sight, &sight->pixels[MEDIA_VIDEO], &videos.config,
               (struct pixel_range){128 * token, 768 * token});

    sight->frames = read_frame_choice(&videos.config);

    struct sight of_videos = *sight;
    read_common(&of_videos, &videos.config);
    for (int colour = 0; colour < 3; colour++) {
        if (of_videos.levels[colour][0] != sight->levels[colour][0] ||
            of_videos.levels[colour][255] != sight->levels[colour][255])
            config_refuse(&videos.config, "videos must be normalized as images are");
    }
    close_part(&videos);
    close_part(&images);
}

void processor_read_hearing(struct hearing *hearing, const struct checkpoint *checkpoint,
                            struct error *error)
{
    struct part part = open_part(checkpoint, "feature_extractor", NULL, error);
    struct config *config = &part.config;
    struct mel_settings *mel = &hearing->mel;
    config_require(config, "feature_extractor_type", "WhisperFeatureExtractor");
    config_forbid(config, "dither");
    config_forbid(config, "padding_value");
    require_size(config, "feature_size", mel->bands);
    mel->rate = config_size_or(config, "sampling_rate", 16000);
    mel->window = config_size_or(config, "n_fft", 400);
    mel->hop = config_size_or(config, "hop_length", 160);

    const int seconds = config_size_or(config, "chunk_length", 30);
    if (seconds > MAX_SOUND_SECONDS || mel->rate > MAX_RATE || mel->window % 2 != 0 ||
        mel->window > MIN_OF(MAX_WINDOW, mel->rate) || mel->hop > mel->window)
        config_refuse(config,
                      "chunk_length must be at most %d, sampling_rate at most %d, and n_fft even "
                      "and from hop_length to %d",
                      MAX_SOUND_SECONDS, MAX_RATE, MAX_WINDOW);
    else
        mel->padded_samples = seconds * mel->rate;
    close_part(&part);
}
