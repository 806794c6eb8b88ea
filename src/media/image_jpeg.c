/* Reads JPEG files with libjpeg-turbo, whose defaults are Pillow's. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "base/machine.h"
#include "base/memory.h"
#include "media/image_format.h"

enum {
    METADATA_MARKER = JPEG_APP0 + 1,
};

struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr messages;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool may_lack_end; /* the decoder will tell if it misses any data */
    bool ran_out;
    struct stored_image *stored;
    struct error *error;
};

static _Noreturn void on_error(j_common_ptr jpeg)
{
    struct reader *reader = jpeg->client_data;
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    const int code = jpeg->err->msg_code;

    if (reader->ran_out)
        error_set(reader->error, ERROR_INVALID, "the JPEG file is truncated");
    else if (code == JERR_IMAGE_TOO_BIG)
        error_set(reader->error, ERROR_TOO_LARGE, "the JPEG image is too large (%s)", cause);
    else if (code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED)
        error_set(reader->error, ERROR_UNSUPPORTED, "this kind of JPEG is not supported (%s)",
                  cause);
    else
        error_set(reader->error, ERROR_INVALID, "the JPEG file is corrupt (%s)", cause);
    longjmp(reader->escape, 1);
}

/* The library only warns where it makes up pixels for data that is lost. */
static void on_message(j_common_ptr jpeg, int level)
{
    struct reader *reader = jpeg->client_data;
    const int code = jpeg->err->msg_code;
    reader->ran_out |= code == JWRN_JPEG_EOF;
    if ((code == JWRN_JPEG_EOF && !reader->may_lack_end) || code == JWRN_HIT_MARKER ||
        code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
        on_error(jpeg);
}

/* A scan of a few bytes can cost a pass over the whole image. */
static void on_progress(j_common_ptr jpeg)
{
    struct reader *reader = jpeg->client_data;
    if (reader->jpeg.input_scan_number <= IMAGE_MAX_SCANS)
        return;
    error_set(reader->error, ERROR_TOO_LARGE, "the JPEG file has more than %d scans",
              IMAGE_MAX_SCANS);
    longjmp(reader->escape, 1);
}

/* Takes the segment from the file itself. The library's own way of keeping segments takes time
 * that grows with the square of their number. */
static boolean on_metadata(j_decompress_ptr jpeg)
{
    struct reader *reader = jpeg->client_data;
    const JOCTET *next = jpeg->src->next_input_byte;
    const size_t left = jpeg->src->bytes_in_buffer;
    const size_t size = left < 2 ? 2 : MAX_OF(next[0] << 8 | next[1], 2);
    if (size > left) {
        reader->ran_out = true;
        on_error((j_common_ptr)jpeg);
    }

    const struct str segment = {(const char *)next + 2, size - 2};
    const struct str exif_label = STR("Exif\0\0");
    const bool in_header = jpeg->input_scan_number == 0;
    if (in_header && str_starts_with(segment, exif_label))
        buffer_append(&reader->stored->exif, str_slice(segment, exif_label.size, segment.size));
    if (in_header && str_starts_with(segment, STR("http://ns.adobe.com/xap/1.0/\0")))
        buffer_append(&reader->stored->xmp, segment);
    jpeg->src->skip_input_data(jpeg, (long)size);
    return TRUE;
}

/* Files hold inks inverted, as Adobe's programs write them: 255 is none. */
static void inks_to_rgb(const uint8_t *inks, uint8_t *rgb, int width)
{
    for (int x = 0; x < width; x++) {
        for (int c = 0; c < 3; c++)
            rgb[3 * x + c] = (inks[4 * x + c] * inks[4 * x + 3] + 127) / 255;
    }
}

static void read_rows(struct jpeg_decompress_struct *jpeg, const struct image *image)
{
    JSAMPARRAY inks = NULL;
    if (jpeg->out_color_space == JCS_CMYK)
        inks = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, image->width * 4, 1);
    for (int y = 0; y < image->height; y++) {
        JSAMPROW row = image->pixels + (size_t)y * image->width * 3;
        jpeg_read_scanlines(jpeg, inks ? inks : &row, 1);
        if (inks)
            inks_to_rgb(inks[0], row, image->width);
    }
}

static bool read_file(struct reader *reader, struct str file)
{
    if (setjmp(reader->escape))
        return false;

    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_set_marker_processor(jpeg, METADATA_MARKER, on_metadata);
    jpeg_mem_src(jpeg, (const unsigned char *)file.data, file.size);
    jpeg_read_header(jpeg, TRUE);

    struct image *image = &reader->stored->image;
    if (!image_allocate(image, jpeg->image_width, jpeg->image_height, 3, reader->error))
        return false;

    /* With several scans, the library holds every coefficient until the last. */
    const size_t pixel_bytes = 3 + jpeg->num_components * sizeof(JCOEF);
    if (jpeg_has_multiple_scans(jpeg) &&
        !machine_check_room(pixel_bytes * image->width * image->height, reader->error))
        return false;
    reader->may_lack_end = !jpeg_has_multiple_scans(jpeg) && !jpeg->arith_code;
    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    read_rows(jpeg, image);
    return true;
}

bool image_read_jpeg(struct str file, struct stored_image *stored, struct error *error)
{
    struct reader reader = {.progress = {on_progress}, .stored = stored, .error = error};
    reader.jpeg.client_data = &reader;
    reader.jpeg.err = jpeg_std_error(&reader.messages);
    reader.messages.error_exit = on_error;
    reader.messages.emit_message = on_message;

    const bool ok = read_file(&reader, file);
    jpeg_destroy_decompress(&reader.jpeg);
    return ok;
}
