/* What image_decode and the readers of its formats share. */
#pragma once

#include "media/image.h"

/* An image as its file stores it, with the metadata that may say which way is up. Starts as `{0}`.
 * The caller of a reader releases all three, after a failure too. */
struct stored_image {
    struct image image;
    struct buffer exif, xmp;
};

bool image_read_jpeg(struct str file, struct stored_image *stored, struct error *error);
bool image_read_png(struct str file, struct stored_image *stored, struct error *error);
bool image_read_webp(struct str file, struct stored_image *stored, struct error *error);

/* Checks a header's sizes against the limits, and allocates zeroed pixels of `channels` bytes. */
bool image_allocate(struct image *image, size_t width, size_t height, int channels,
                    struct error *error);

/* Turns pixels that are still RGBA into RGB. */
void image_lay_over_white(struct image *image);

/* Turns and mirrors the image as its metadata asks. Broken metadata asks for nothing. */
void image_set_upright(struct stored_image *stored);
