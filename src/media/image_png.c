/* Reads PNG files with libpng. Like Pillow, it takes samples as they are, whatever gamma or colour
 * profile the file names. */
#include <ctype.h>
#include <png.h>

#include "base/memory.h"
#include "media/image_format.h"

#define EXIF_KEYWORD "Raw profile type exif"
#define XMP_KEYWORD "XML:com.adobe.xmp"

enum {
    SIGNATURE_BYTES = 8,
    HEAD_BYTES = 8, /* of a chunk: its length and type */
    CHECKSUM_BYTES = 4,
    MAX_TEXTS = 4, /* libpng inflates each to 8 MB at most */
    MAX_TEXT_BYTES = 1 << 20,
    MAX_PACKED_PIXEL_BYTES = 10, /* 8, if deflate could not shrink them, and a margin */
    MAX_SURPLUS_BYTES = 1 << 16,
};

struct reader {
    png_structp png;
    png_infop info;
    struct str rest;
    size_t last_row_reserve; /* how much of the file must be left unread by the last row */
    bool has_pixels;         /* all of them, so that what follows cannot spoil the image */
    struct stored_image *stored;
    struct error *error;
};

static bool is_metadata_text(struct str type, struct str body)
{
    return str_is_among(type, STR("tEXt|zTXt|iTXt")) && body.size <= MAX_TEXT_BYTES &&
           (str_starts_with(body, STR(EXIF_KEYWORD "\0")) ||
            str_starts_with(body, STR(XMP_KEYWORD "\0")));
}

/* Copies the chunks that bear on the pixels, so that no other can fail the file or inflate to
 * gigabytes. A text must be whole, since libpng allocates whatever length it claims. The EXIF block
 * goes to `exif`, as only some versions of libpng read a late one. */
static void sift_chunks(struct str file, struct buffer *kept, struct buffer *exif)
{
    buffer_append(kept, str_slice(file, 0, SIGNATURE_BYTES));
    int texts = 0;
    for (size_t at = SIGNATURE_BYTES; at + HEAD_BYTES <= file.size;) {
        const size_t start = at + HEAD_BYTES;
        const size_t end = start + png_get_uint_32((png_const_bytep)file.data + at);
        const struct str type = str_slice(file, at + 4, start);
        const struct str body = str_slice(file, start, MIN_OF(end, file.size));

        if (str_is_among(type, STR("IHDR|PLTE|tRNS|IDAT|IEND")) ||
            (end <= file.size && is_metadata_text(type, body) && texts++ < MAX_TEXTS))
            buffer_append(kept, str_slice(file, at, MIN_OF(end + CHECKSUM_BYTES, file.size)));
        if (str_equal(type, STR("eXIf")) && exif->size == 0)
            buffer_append(exif, body);
        if (str_equal(type, STR("IEND")))
            return;
        at = end + CHECKSUM_BYTES;
    }
}

static void on_error(png_structp png, const char *cause)
{
    const struct reader *reader = png_get_error_ptr(png);
    if (!reader->has_pixels)
        error_set(reader->error, ERROR_INVALID, "the PNG file is corrupt (%s)", cause);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *cause)
{
}

/* libpng would go on without a chunk that it cannot hold. */
static png_voidp on_allocate(png_structp png, png_alloc_size_t size)
{
    return memory_resize(NULL, size, 1);
}

static void on_read(png_structp png, png_bytep to, size_t size)
{
    struct reader *reader = png_get_io_ptr(png);
    if (size > reader->rest.size) {
        if (!reader->has_pixels)
            error_set(reader->error, ERROR_INVALID, "the PNG file is truncated");
        png_longjmp(png, 1);
    }
    if (reader->rest.size - size < reader->last_row_reserve)
        png_error(png, "its data goes on past the last row");
    str_take(&reader->rest, to, size);
}

/* Pillow holds the transparent colour of these files against samples that it has already brought
 * to 8 bits. For all other files it agrees with libpng. */
static bool read_late_key(const struct reader *reader, uint8_t key[3])
{
    const int type = png_get_color_type(reader->png, reader->info);
    const int depth = png_get_bit_depth(reader->png, reader->info);
    const bool is_grey = type == PNG_COLOR_TYPE_GRAY && (depth == 2 || depth == 4);
    png_color_16p colour;
    if ((!is_grey && type != PNG_COLOR_TYPE_RGB) ||
        !png_get_tRNS(reader->png, reader->info, NULL, NULL, &colour))
        return false;
    key[0] = is_grey ? colour->gray : colour->red;
    key[1] = is_grey ? colour->gray : colour->green;
    key[2] = is_grey ? colour->gray : colour->blue;
    return true;
}

static void whiten(const struct image *image, const uint8_t key[3])
{
    for (size_t i = 0; i < (size_t)image->width * image->height; i++) {
        if (memcmp(image->pixels + 3 * i, key, 3) == 0)
            memset(image->pixels + 3 * i, 255, 3);
    }
}

/* With the last row, libpng inflates whatever follows it: a thousand bytes for each of the file's.
 */
static void read_last_row(struct reader *reader, uint8_t *row, size_t width)
{
    const size_t allowance = width * MAX_PACKED_PIXEL_BYTES + MAX_SURPLUS_BYTES;
    reader->last_row_reserve = reader->rest.size - MIN_OF(allowance, reader->rest.size);
    png_read_row(reader->png, row, NULL);
    reader->last_row_reserve = 0;
}

static bool read_pixels(struct reader *reader)
{
    png_structp png = reader->png;
    png_infop info = reader->info;
    uint8_t key[3];
    const bool has_key = read_late_key(reader, key);
    const bool has_alpha = (png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA) ||
                           (png_get_valid(png, info, PNG_INFO_tRNS) && !has_key);
    const int channels = has_alpha ? 4 : 3;
    struct image *image = &reader->stored->image;
    if (!image_allocate(image, png_get_image_width(png, info), png_get_image_height(png, info),
                        channels, reader->error))
        return false;

    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    if (!has_alpha)
        png_set_strip_alpha(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    const size_t row_bytes = (size_t)image->width * channels;
    if (png_get_rowbytes(png, info) != row_bytes)
        png_error(png, "its chunks disagree on transparency");

    for (int i = 0; i < passes * image->height - 1; i++)
        png_read_row(png, image->pixels + i % image->height * row_bytes, NULL);
    read_last_row(reader, image->pixels + (image->height - 1) * row_bytes, image->width);
    if (has_alpha)
        image_lay_over_white(image);
    if (has_key)
        whiten(image, key);
    return true;
}

static void read_file(struct reader *reader)
{
    if (setjmp(png_jmpbuf(reader->png)))
        return;
    png_set_read_fn(reader->png, reader, on_read);
    png_set_user_limits(reader->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours are lower */
    png_read_info(reader->png, reader->info);
    reader->has_pixels = read_pixels(reader);
    if (reader->has_pixels)
        png_read_end(reader->png, reader->info);
}

/* ImageMagick's form of EXIF: three lines of heading, then lines of hexadecimal digits. */
static void read_raw_profile(const char *text, struct buffer *exif)
{
    for (int line = 0; line < 3 && text; line++) {
        text = strchr(text, '\n');
        text = text ? text + 1 : NULL;
    }
    for (; text; text += 2) {
        while (isspace((unsigned char)*text))
            text++;
        uint8_t byte;
        if (!text[0] || !str_read_hex((struct str){text, 2}, &byte))
            return;
        buffer_append_byte(exif, (char)byte);
    }
}

static void read_texts(const struct reader *reader)
{
    png_textp texts;
    const int count = png_get_text(reader->png, reader->info, &texts, NULL);
    for (int i = 0; i < count; i++) {
        if (strcmp(texts[i].key, XMP_KEYWORD) == 0)
            buffer_append(&reader->stored->xmp, str_from(texts[i].text));
        else if (reader->stored->exif.size == 0)
            read_raw_profile(texts[i].text, &reader->stored->exif);
    }
}

bool image_read_png(struct str file, struct stored_image *stored, struct error *error)
{
    struct buffer kept = {0};
    sift_chunks(file, &kept, &stored->exif);

    struct reader reader = {.rest = buffer_str(&kept), .stored = stored, .error = error};
    reader.png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &reader, on_error, on_warning,
                                          NULL, on_allocate, NULL);
    reader.info = png_create_info_struct(reader.png);
    if (reader.info)
        read_file(&reader);
    else
        error_set(error, ERROR_UNSUPPORTED, "libpng failed to start");
    if (reader.has_pixels)
        read_texts(&reader);

    png_destroy_read_struct(&reader.png, &reader.info, NULL);
    buffer_free(&kept);
    return reader.has_pixels;
}
