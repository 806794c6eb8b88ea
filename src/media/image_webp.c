/* Reads WebP files with libwebp: the only frame, or the first of an animation. */
#include <webp/decode.h>
#include <webp/demux.h>

#include "media/image_format.h"

static void copy_chunk(const WebPDemuxer *chunks, const char *type, struct buffer *to)
{
    WebPChunkIterator found;
    if (WebPDemuxGetChunk(chunks, type, 1, &found))
        buffer_append(to, (struct str){(const char *)found.chunk.bytes, found.chunk.size});
    WebPDemuxReleaseChunkIterator(&found);
}

/* A frame may cover only a part of the canvas, which starts as transparent black. The demuxer has
 * checked that it lies within. */
static bool draw_first_frame(const WebPDemuxer *chunks, const struct image *canvas, int channels)
{
    WebPIterator frame;
    if (!WebPDemuxGetFrame(chunks, 1, &frame))
        return false;
    const size_t row = (size_t)canvas->width * channels;
    const size_t start = frame.y_offset * row + (size_t)frame.x_offset * channels;
    const bool ok = (channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto)(
        frame.fragment.bytes, frame.fragment.size, canvas->pixels + start,
        row * canvas->height - start, (int)row);
    WebPDemuxReleaseIterator(&frame);
    return ok;
}

static bool read_pixels(const WebPDemuxer *chunks, WebPData data, struct image *image,
                        struct error *error)
{
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK)
        return error_fail(error, ERROR_INVALID, "the WebP file is corrupt (bad header)");
    const int channels = features.has_alpha ? 4 : 3;
    if (!image_allocate(image, WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH),
                        WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT), channels, error))
        return false;
    if (!draw_first_frame(chunks, image, channels))
        return error_fail(error, ERROR_INVALID, "the WebP file is corrupt (bad image data)");
    if (features.has_alpha)
        image_lay_over_white(image);
    return true;
}

/* The size that the file's second word gives it. */
static size_t declared_size(const uint8_t *file)
{
    return 8 + (file[4] | file[5] << 8 | file[6] << 16 | (size_t)file[7] << 24);
}

bool image_read_webp(struct str file, struct stored_image *stored, struct error *error)
{
    const WebPData data = {(const uint8_t *)file.data, file.size};
    if (declared_size(data.bytes) > data.size)
        return error_fail(error, ERROR_INVALID, "the WebP file is truncated");
    WebPDemuxer *chunks = WebPDemux(&data);
    if (!chunks)
        return error_fail(error, ERROR_INVALID, "the WebP file is corrupt (bad chunks)");

    copy_chunk(chunks, "EXIF", &stored->exif);
    copy_chunk(chunks, "XMP ", &stored->xmp);
    const bool ok = read_pixels(chunks, data, &stored->image, error);
    WebPDemuxDelete(chunks);
    return ok;
}
