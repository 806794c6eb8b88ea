/* Tells an image's format by its first bytes, and does what is the same for all formats. */
#include "base/machine.h"
#include "base/memory.h"
#include "media/image_format.h"

struct format {
    const char *name;
    size_t offset;
    struct str mark;
    bool (*read)(struct str file, struct stored_image *stored, struct error *error);
};

#define MARK(literal)                                                                              \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

/* Those without a reader are here to be named when they are refused. */
static const struct format formats[] = {
    {"JPEG", 0, MARK("\xff\xd8\xff"), image_read_jpeg},
    {"PNG", 0, MARK("\x89PNG\r\n\x1a\n"), image_read_png},
    {"WebP", 8, MARK("WEBP"), image_read_webp},
    {"GIF", 0, MARK("GIF8")},
    {"BMP", 0, MARK("BM")},
    {"TIFF", 0, MARK("II*\0")},
    {"TIFF", 0, MARK("MM\0*")},
    {"AVIF", 4, MARK("ftypavi")},
    {"HEIC", 4, MARK("ftyphe")},
    {"HEIC or AVIF", 4, MARK("ftypmif1")},
    {"HEIC or AVIF", 4, MARK("ftypmsf1")},
    {"PDF", 0, MARK("%PDF-")},
};

static const struct format *find_format(struct str file)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (file.size > formats[i].offset &&
            str_starts_with(str_slice(file, formats[i].offset, file.size), formats[i].mark))
            return &formats[i];
    }
    return NULL;
}

/* Markup has no fixed start. HTML is looked for first, because a page may hold a drawing. */
static const char *name_markup(struct str file)
{
    char start[1024] = {0};
    memcpy(start, file.data, MIN_OF(file.size, sizeof start - 1));
    if (strcasestr(start, "<!doctype html") || strcasestr(start, "<html"))
        return "HTML";
    return strstr(start, "<svg") ? "SVG" : NULL;
}

static bool refuse(const char *name, struct error *error)
{
    if (!name)
        return error_fail(error, ERROR_INVALID, "the file is not a JPEG, PNG or WebP image");
    return error_fail(error, ERROR_UNSUPPORTED,
                      "the file is %s, and only JPEG, PNG and WebP images are supported", name);
}

bool image_decode(struct str file, struct image *image, struct error *error)
{
    *image = (struct image){0};
    if (file.size == 0)
        return error_fail(error, ERROR_INVALID, "the file is empty");
    const struct format *format = find_format(file);
    if (!format || !format->read)
        return refuse(format ? format->name : name_markup(file), error);

    struct stored_image stored = {0};
    const bool ok = format->read(file, &stored, error);
    if (ok) {
        image_set_upright(&stored);
        *image = stored.image;
    } else {
        free(stored.image.pixels);
    }
    buffer_free(&stored.exif);
    buffer_free(&stored.xmp);
    return ok;
}

bool image_allocate(struct image *image, size_t width, size_t height, int channels,
                    struct error *error)
{
    if (width > IMAGE_MAX_SIDE || height > IMAGE_MAX_SIDE || width * height > IMAGE_MAX_PIXELS)
        return error_fail(error, ERROR_TOO_LARGE,
                          "the image has %zux%zu pixels, and the limits are %d in all and %d "
                          "a side",
                          width, height, IMAGE_MAX_PIXELS, IMAGE_MAX_SIDE);
    if (!machine_check_room(width * height * (channels + 3), error)) /* and a copy, upright */
        return false;
    *image = (struct image){(int)width, (int)height, memory_alloc(width * height, channels)};
    return true;
}

void image_lay_over_white(struct image *image)
{
    const size_t count = (size_t)image->width * image->height;
    uint8_t *pixels = image->pixels;
    for (size_t i = 0; i < count; i++) {
        const unsigned alpha = pixels[4 * i + 3];
        for (int c = 0; c < 3; c++)
            pixels[3 * i + c] = (pixels[4 * i + c] * alpha + 255 * (255 - alpha) + 127) / 255;
    }
    image->pixels = memory_resize(pixels, count, 3);
}
