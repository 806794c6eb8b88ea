/* Chooses sizes and frames as transformers' processors and Qwen's utilities do. */
#include "media/item.h"

#include <math.h>
#include <openssl/evp.h>

#include "base/memory.h"
#include "media/video.h"

enum {
    USUAL_FPS = 2,
    FEWEST_FRAMES = 4,
    USUAL_MAX_FRAMES = 768,
};

void item_free(struct media_item *item)
{
    free(item->pixels);
    free(item->features);
}

static void seal(struct media_item *item)
{
    const int32_t shape[] = {media_tower_of(item->kind), item->frames, item->width, item->height};
    EVP_MD_CTX *sha = EVP_MD_CTX_new();
    if (!sha || !EVP_DigestInit(sha, EVP_sha256()))
        abort(); /* out of memory, which is fatal everywhere */
    EVP_DigestUpdate(sha, shape, sizeof shape);
    EVP_DigestUpdate(sha, item->pixels ? (void *)item->pixels : item->features, item->bytes);
    EVP_DigestFinal(sha, item->digest, NULL);
    EVP_MD_CTX_free(sha);
}

/* Clients look for the words "maximum context length". */
static bool check_tokens(double tokens, const struct item_order *order, const char *remedy,
                         struct error *error)
{
    return tokens <= order->max_tokens ||
           error_fail(error, ERROR_INVALID,
                      "it would take %.0f tokens, but only %d are left of the model's maximum "
                      "context length%s",
                      tokens, order->max_tokens, remedy);
}

struct size {
    double width, height;
};

/* In tokens. A tie rounds to even, as in Python. */
static struct size fit_area(struct size size, int unit, struct pixel_range range)
{
    const struct size nearest = {nearbyint(size.width / unit), nearbyint(size.height / unit)};
    const double area = nearest.width * nearest.height * unit * unit;
    if (area > (double)range.most) {
        const double excess = sqrt(size.width * size.height / (double)range.most);
        return (struct size){fmax(floor(size.width / excess / unit), 1),
                             fmax(floor(size.height / excess / unit), 1)};
    }
    if (area >= (double)range.least)
        return nearest;
    const double lack = sqrt((double)range.least / (size.width * size.height));
    return (struct size){ceil(size.width * lack / unit), ceil(size.height * lack / unit)};
}

static struct pixel_range range_of(const struct item_order *order, enum media_kind kind)
{
    const struct pixel_range asked = order->options->pixels[kind];
    const struct pixel_range usual = order->senses->sight.pixels[kind];
    return (struct pixel_range){asked.least ? asked.least : usual.least,
                                asked.most ? asked.most : usual.most};
}

/* Gives an item that has its kind and its count of frames the rest of its shape, and its memory. */
static bool make_room(struct media_item *item, struct size size, const struct item_order *order,
                      struct error *error)
{
    const struct sight *sight = &order->senses->sight;
    const double longer = fmax(size.width, size.height);
    if (longer / fmin(size.width, size.height) > ITEM_MAX_ASPECT)
        return error_fail(error, ERROR_INVALID,
                          "it has %.0f by %.0f pixels, and one side may be at most %d times the "
                          "other",
                          size.width, size.height, ITEM_MAX_ASPECT);
    if (sight->pads && longer * longer > 2.0 * IMAGE_MAX_PIXELS)
        return error_fail(error, ERROR_TOO_LARGE,
                          "a side of %.0f pixels is too long to pad to a square", longer);

    const int unit = sight->patch * sight->merge, across = sight->side / unit;
    const struct size grid =
        across ? (struct size){across, across} : fit_area(size, unit, range_of(order, item->kind));
    const char *remedy = across ? ""
                         : item->kind == MEDIA_IMAGE
                             ? "; lower max_pixels in mm_processor_kwargs"
                             : "; lower max_pixels, fps or max_frames in mm_processor_kwargs";
    const int slices = DIVIDE_UP(item->frames, sight->slice_frames);
    if (!check_tokens(grid.width * grid.height * slices, order, remedy, error))
        return false;
    if (grid.width * grid.height > order->max_picture_tokens)
        return error_fail(error, ERROR_TOO_LARGE,
                          "a picture would take %.0f tokens, and this server has room for %d%s",
                          grid.width * grid.height, order->max_picture_tokens, remedy);

    item->width = (int)grid.width * unit;
    item->height = (int)grid.height * unit;
    item->tokens = (int)(grid.width * grid.height) * slices;
    item->bytes = (size_t)item->frames * item->width * item->height * 3;
    item->pixels = memory_resize(NULL, item->bytes, 1);
    return true;
}

/* Copies the middle of the larger image to the middle of the other. */
static void copy_middle(const struct image *to, const struct image *from)
{
    const int width = MIN_OF(to->width, from->width), height = MIN_OF(to->height, from->height);
    for (int y = 0; y < height; y++) {
        const size_t target = (size_t)(y + (to->height - height) / 2) * to->width;
        const size_t source = (size_t)(y + (from->height - height) / 2) * from->width;
        memcpy(to->pixels + 3 * (target + (to->width - width) / 2),
               from->pixels + 3 * (source + (from->width - width) / 2), 3 * (size_t)width);
    }
}

static struct image pad_to_square(const struct image *image, const uint8_t colour[3])
{
    const int side = MAX_OF(image->width, image->height);
    const struct image square = {side, side, memory_resize(NULL, (size_t)side * side, 3)};
    for (size_t i = 0; i < (size_t)side * side; i++)
        memcpy(square.pixels + 3 * i, colour, 3);
    copy_middle(&square, image);
    return square;
}

struct filling {
    struct media_item *item;
    const struct sight *sight;
};

static void put_frame(void *context, int index, const struct image *frame)
{
    const struct media_item *item = ((struct filling *)context)->item;
    const struct sight *sight = ((struct filling *)context)->sight;
    const struct image square = sight->pads ? pad_to_square(frame, sight->padding) : *frame;

    const int64_t edge = sight->shorter_edge, shorter = MIN_OF(square.width, square.height);
    const struct image resized =
        image_resize(&square, edge ? (int)(edge * square.width / shorter) : item->width,
                     edge ? (int)(edge * square.height / shorter) : item->height);
    uint8_t *place = item->pixels + index * (item->bytes / item->frames);
    copy_middle(&(struct image){item->width, item->height, place}, &resized);
    free(resized.pixels);
    if (sight->pads)
        free(square.pixels);
}

/* The first frame decides the size. */
static bool read_frame(struct media_item *item, int index, struct str file,
                       const struct item_order *order, struct error *error)
{
    struct image image;
    if (!image_decode(file, &image, error))
        return false;
    const bool ok =
        index > 0 || make_room(item, (struct size){image.width, image.height}, order, error);
    if (ok)
        put_frame(&(struct filling){item, &order->senses->sight}, index, &image);
    free(image.pixels);
    return ok;
}

bool item_read_image(struct media_item *item, struct str file, const struct item_order *order,
                     struct error *error)
{
    *item = (struct media_item){MEDIA_IMAGE, .frames = 1};
    if (!read_frame(item, 0, file, order, error))
        return false;
    seal(item);
    return true;
}

static double fps_of(const struct item_order *order)
{
    return order->options->fps > 0 ? order->options->fps : USUAL_FPS;
}

bool item_read_frames(struct media_item *item, const struct str *files, int count,
                      const struct item_order *order, struct error *error)
{
    *item = (struct media_item){MEDIA_VIDEO, .frames = count,
                                .slice_seconds = order->senses->sight.slice_frames / fps_of(order)};
    for (int i = 0; i < count; i++) {
        if (*order->cancelled)
            return error_fail(error, ERROR_INVALID, "the request has ended");
        if (!read_frame(item, i, files[i], order, error)) {
            error_prefix(error, "frame %d", i);
            return false;
        }
    }
    seal(item);
    return true;
}

/* Whole slices, and at least one. */
static int count_frames(const struct video_facts *facts, const struct item_order *order)
{
    const struct item_options *options = order->options;
    const double unit = order->senses->sight.slice_frames;
    const int most = options->max_frames ? options->max_frames : USUAL_MAX_FRAMES;
    const double wanted = fmax(facts->seconds * fps_of(order), FEWEST_FRAMES);
    const double slices = options->frames ? nearbyint(options->frames / unit)
                                          : floor(fmin(wanted, MIN_OF(most, facts->frames)) / unit);
    return (int)(fmin(fmax(slices, 1), floor(VIDEO_MAX_COUNT / unit)) * unit);
}

bool item_read_video(struct media_item *item, struct str file, const struct item_order *order,
                     bool *has_sound, struct error *error)
{
    struct video_facts facts;
    struct video *video = video_open(file, order->cancelled, &facts, error);
    if (!video)
        return false;
    *has_sound = facts.has_sound;

    const struct sight *sight = &order->senses->sight;
    *item = (struct media_item){MEDIA_VIDEO, .frames = count_frames(&facts, order)};
    item->slice_seconds = sight->slice_frames / (item->frames / facts.seconds);
    const bool ok =
        make_room(item, (struct size){facts.width, facts.height}, order, error) &&
        video_read(video, item->frames, put_frame, &(struct filling){item, sight}, error);
    video_close(video);
    if (ok)
        seal(item);
    return ok;
}

bool item_read_sound(struct media_item *item, struct str file, const struct item_order *order,
                     struct error *error)
{
    const struct mel_settings mel = order->senses->hearing.mel;
    const struct sound_options options = {mel.rate, (double)mel.padded_samples / mel.rate,
                                          order->cancelled};
    struct sound sound;
    if (!sound_decode(file, options, &sound, error))
        return false;

    /* Resampling may have rounded the count up. */
    sound.count = MIN_OF(sound.count, (size_t)mel.padded_samples);
    *item = (struct media_item){MEDIA_AUDIO, .frames = mel_frames(mel, sound.count)};
    item->tokens = DIVIDE_UP(item->frames, 2) / 2;
    if (item->tokens == 0)
        error_set(error, ERROR_INVALID, "its %.0f ms of sound are too short for one token",
                  1000.0 * (double)sound.count / mel.rate);
    const bool ok = item->tokens > 0 && check_tokens(item->tokens, order, "", error);
    if (ok) {
        item->features = mel_features(mel, &sound);
        item->bytes = (size_t)item->frames * mel.bands * sizeof(float);
        seal(item);
    }
    free(sound.samples);
    return ok;
}
