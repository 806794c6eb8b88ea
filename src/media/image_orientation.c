/* Finds an image's orientation in its EXIF or XMP block, and undoes it. */
#include <ctype.h>

#include "base/memory.h"
#include "media/image_format.h"

enum {
    ABSENT = -1,
    UPRIGHT = 1,
    ORIENTATION_TAG = 0x112,
    TYPE_SHORT = 3,
    TYPE_LONG = 4,
    ENTRY_BYTES = 12, /* a tag, a type, a count and a value */
    STRIP = 64,       /* columns that are turned together, to stay in the cache */
};

/* How to walk the stored image to meet its pixels in upright order, by orientation. */
static const struct walk {
    bool by_columns, from_right, from_bottom;
} walks[] = {
    [2] = {.from_right = true},
    [3] = {.from_right = true, .from_bottom = true},
    [4] = {.from_bottom = true},
    [5] = {.by_columns = true},
    [6] = {.by_columns = true, .from_bottom = true},
    [7] = {.by_columns = true, .from_right = true, .from_bottom = true},
    [8] = {.by_columns = true, .from_right = true},
};

/* A number in the byte order that the block's first letter names; 0 past its end. */
static size_t number_at(struct str tiff, size_t offset, size_t size)
{
    if (offset + size > tiff.size)
        return 0;
    size_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | (uint8_t)tiff.data[offset + (*tiff.data == 'M' ? i : size - 1 - i)];
    return number;
}

static long exif_orientation(struct str tiff)
{
    const struct str label = STR("Exif\0\0");
    while (str_starts_with(tiff, label))
        tiff = str_slice(tiff, label.size, tiff.size);
    if (!str_starts_with(tiff, STR("II*\0")) && !str_starts_with(tiff, STR("MM\0*")))
        return ABSENT;

    const size_t directory = number_at(tiff, 4, 4);
    const size_t count = number_at(tiff, directory, 2);
    for (size_t i = 0; i < count; i++) {
        const size_t entry = directory + 2 + i * ENTRY_BYTES;
        if (entry + ENTRY_BYTES > tiff.size || number_at(tiff, entry, 2) != ORIENTATION_TAG)
            continue;
        const size_t type = number_at(tiff, entry + 2, 2);
        if ((type != TYPE_SHORT && type != TYPE_LONG) || number_at(tiff, entry + 4, 4) != 1)
            return ABSENT;
        return (long)number_at(tiff, entry + 8, type == TYPE_SHORT ? 2 : 4);
    }
    return ABSENT;
}

/* XMP has it as an attribute or as an element. */
static long xmp_orientation(struct str xmp)
{
    const struct str openings[] = {STR("tiff:Orientation=\""), STR("tiff:Orientation>")};
    for (size_t i = 0; i < COUNT_OF(openings); i++) {
        const size_t at = str_find(xmp, openings[i]);
        if (at == STR_NOT_FOUND || at + openings[i].size == xmp.size)
            continue;
        const unsigned char digit = xmp.data[at + openings[i].size];
        if (isdigit(digit))
            return digit - '0';
    }
    return ABSENT;
}

static struct image turn(const struct image *from, struct walk walk)
{
    const ptrdiff_t row = (ptrdiff_t)from->width * 3;
    const uint8_t *corner = from->pixels + (walk.from_right ? row - 3 : 0) +
                            (walk.from_bottom ? row * (from->height - 1) : 0);
    const ptrdiff_t across = walk.from_right ? -3 : 3;
    const ptrdiff_t down = walk.from_bottom ? -row : row;
    const ptrdiff_t x_step = walk.by_columns ? down : across;
    const ptrdiff_t y_step = walk.by_columns ? across : down;
    const int width = walk.by_columns ? from->height : from->width;
    const int height = walk.by_columns ? from->width : from->height;

    uint8_t *pixels = memory_alloc(from->height, row);
    for (int left = 0; left < width; left += STRIP) {
        const int right = MIN_OF(left + STRIP, width);
        for (int y = 0; y < height; y++) {
            for (int x = left; x < right; x++)
                memcpy(pixels + ((size_t)y * width + x) * 3, corner + y * y_step + x * x_step, 3);
        }
    }
    return (struct image){width, height, pixels};
}

void image_set_upright(struct stored_image *stored)
{
    long orientation = exif_orientation(buffer_str(&stored->exif));
    if (orientation == ABSENT)
        orientation = xmp_orientation(buffer_str(&stored->xmp));
    if (orientation <= UPRIGHT || orientation >= (long)COUNT_OF(walks))
        return;

    const struct image upright = turn(&stored->image, walks[orientation]);
    free(stored->image.pixels);
    stored->image = upright;
}
