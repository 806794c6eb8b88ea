/* Pictures as 8-bit RGB. Any thread may call these functions. */
#pragma once

#include "base/str.h"

enum {
    IMAGE_MAX_PIXELS = 1 << 27, /* 134 million: a phone's "108 megapixels" fit */
    IMAGE_MAX_SIDE = 1000000,
    IMAGE_MAX_SCANS = 100, /* of a progressive JPEG file; encoders write about 10 */
};

struct image {
    int width, height;
    uint8_t *pixels; /* [height][width][3]; release with free() */
};

/* Reads a JPEG, PNG or WebP file, upright and with any transparency laid over white. On failure
 * there is nothing to release. */
bool image_decode(struct str file, struct image *image, struct error *error);

/* A new image, with the very pixels of Pillow's bicubic resize. All sizes are at least 1. */
struct image image_resize(const struct image *image, int width, int height);
