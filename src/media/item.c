/* Chooses sizes and frames as transformers' processors and Qwen's utilities do. */
#include "media/item.h"

#include <math.h>
#include <openssl/evp.h>

#include "base/machine.h"
#include "base/memory.h"
#include "media/video.h"

/* Of all the pictures of a request: twice the most frames at 1080p. */
static const double max_pixels = 0x1p33;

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
        memory_exhausted();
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

    /* Beside the item lie a frame, its square, and the two stages of its scaling. */
    const double frame = 3 * (sight->pads ? longer * longer : size.width * size.height);
    if (!machine_check_room(item->bytes + 2 * (item->bytes / item->frames) + (size_t)(3 * frame),
                            error))
        return false;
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
    const struct item_order *order;
};

static void put_frame(void *context, int index, int repeats, const struct image *frame)
{
    const struct media_item *item = ((struct filling *)context)->item;
    const struct sight *sight = &((struct filling *)context)->order->senses->sight;
    const struct image square = sight->pads ? pad_to_square(frame, sight->padding) : *frame;

    const int64_t edge = sight->shorter_edge, shorter = MIN_OF(square.width, square.height);
    const struct image resized =
        image_resize(&square, edge ? (int)(edge * square.width / shorter) : item->width,
                     edge ? (int)(edge * square.height / shorter) : item->height);
    for (int i = index; i < index + repeats; i++) {
        uint8_t *place = item->pixels + i * (item->bytes / item->frames);
        copy_middle(&(struct image){item->width, item->height, place}, &resized);
    }
    free(resized.pixels);
    if (sight->pads)
        free(square.pixels);
}

/* The first frame decides the size. */
static bool read_frame(struct filling *filling, int index, struct str file, struct error *error)
{
    if (filling->order->pixels_before + filling->item->pixels_read > max_pixels)
        return error_fail(error, ERROR_TOO_LARGE,
                          "the request's pictures have over %.0f pixels in all", max_pixels);
    struct image image;
    if (!image_decode(file, &image, error))
        return false;
    const struct size size = {image.width, image.height};
    filling->item->pixels_read += size.width * size.height;
    const bool ok = index > 0 || make_room(filling->item, size, filling->order, error);
    if (ok)
        put_frame(filling, index, 1, &image);
    free(image.pixels);
    return ok;
}

bool item_read_image(struct media_item *item, struct str file, const struct item_order *order,
                     struct error *error)
{
    *item = (struct media_item){MEDIA_IMAGE, .frames = 1};
    if (!read_frame(&(struct filling){item, order}, 0, file, error))
        return false;
    seal(item);
    return true;
}

static struct frame_choice choice_of(const struct item_order *order)
{
    const struct item_options *options = order->options;
    struct frame_choice choice = order->senses->sight.frames;
    if (options->fps > 0 || options->frames > 0)
        choice.count = options->frames;
    choice.fps = options->fps > 0 ? options->fps : choice.fps;
    choice.most = options->max_frames ? options->max_frames : MAX_OF(choice.most, choice.count);
    return choice;
}

/* `fps` says how fast these frames were taken. All are shown unless fewer are asked for. */
bool item_read_frames(struct media_item *item, const struct str *files, int count,
                      const struct item_order *order, struct error *error)
{
    const struct frame_choice choice = choice_of(order);
    const int most = choice.count ? MIN_OF(choice.count, choice.most) : choice.most;
    const int shown = MIN_OF(count, most);
    const double seconds = order->senses->sight.slice_frames / choice.fps;
    *item = (struct media_item){MEDIA_VIDEO, .frames = shown,
                                .slice_seconds = seconds * ((double)count / shown)};

    struct filling filling = {item, order};
    for (int i = 0; i < shown; i++) {
        const int index = (int)nearbyint((double)i * (count - 1) / MAX_OF(shown - 1, 1));
        if (*order->cancelled)
            return error_fail(error, ERROR_INVALID, "the request has ended");
        if (!read_frame(&filling, i, files[index], error)) {
            error_prefix(error, "frame %d", index);
            return false;
        }
    }
    seal(item);
    return true;
}

/* Whole slices, and at least one. */
static int count_frames(const struct video_facts *facts, const struct item_order *order)
{
    const struct frame_choice choice = choice_of(order);
    const double unit = order->senses->sight.slice_frames;
    const double by_rate = fmin(fmax(facts->seconds * choice.fps, choice.least), facts->frames);
    const double slices = choice.count ? nearbyint(choice.count / unit) : floor(by_rate / unit);
    return (int)(fmax(fmin(slices, floor(MIN_OF(choice.most, VIDEO_MAX_COUNT) / unit)), 1) * unit);
}

/* `video` is NULL for a sound by itself. */
static bool read_sound(struct media_item *item, struct str file, const struct item_order *order,
                       const struct video_facts *video, struct error *error)
{
    const struct mel_settings mel = order->senses->hearing.mel;
    const struct sound_options options = {mel.rate, (double)mel.padded_samples / mel.rate,
                                          order->cancelled, video != NULL,
                                          video ? video->start : 0};

    /* The longest sound: its samples in an array that doubles, and its features. */
    struct sound sound;
    if (!machine_check_room(4 * sizeof(float) * mel.padded_samples, error) ||
        !sound_decode(file, options, &sound, error))
        return false;

    /* Resampling may have rounded the count up. */
    sound.count = MIN_OF(sound.count, (size_t)mel.padded_samples);
    *item = (struct media_item){MEDIA_AUDIO, .frames = mel_frames(mel, sound.count),
                                .is_track = video != NULL};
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

bool item_read_sound(struct media_item *item, struct str file, const struct item_order *order,
                     struct error *error)
{
    return read_sound(item, file, order, NULL, error);
}

/* The sound comes before the frames, which take much longer. */
bool item_read_video(struct media_item *item, struct media_item *track, struct str file,
                     const struct item_order *order, struct error *error)
{
    struct video_facts facts;
    struct video *video = video_open(file, order->cancelled, &facts, error);
    if (!video)
        return false;
    *item = (struct media_item){MEDIA_VIDEO, .frames = count_frames(&facts, order)};
    item->slice_seconds = order->senses->sight.slice_frames / (item->frames / facts.seconds);
    bool ok = make_room(item, (struct size){facts.width, facts.height}, order, error);

    struct item_order rest = *order;
    rest.max_tokens -= item->tokens;
    if (ok && facts.has_sound && order->options->with_sound &&
        !read_sound(track, file, &rest, &facts, error)) {
        error_prefix(error, "its sound");
        ok = false;
    }
    ok = ok && video_read(video, item->frames, put_frame, &(struct filling){item, order}, error);
    video_close(video);
    if (ok)
        seal(item);
    return ok;
}
