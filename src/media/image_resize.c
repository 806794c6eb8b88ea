/* Bicubic resizing in Pillow's arithmetic: one axis after the other, with weights in fixed point,
 * and rounding to 8 bits after each. */
#include <math.h>

#include "base/memory.h"
#include "media/image.h"

/* The x86-64 baseline cannot multiply 32-bit lanes. The sums are the same integers either way.
 * A clone is chosen before ThreadSanitizer has started, by code that would call it. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define LANES 8
#define ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default")))
#else
#define LANES 4
#define ALSO_FOR_AVX2
#endif

enum {
    WEIGHT_BITS = 22,
    HALF = 1 << (WEIGHT_BITS - 1),
    BLOCK = 4 * LANES, /* samples that are mixed at once */
};

typedef int32_t lanes __attribute__((vector_size(BLOCK)));
typedef uint32_t unsigned_lanes __attribute__((vector_size(BLOCK)));

/* The run of old positions that a new one is mixed from. */
struct window {
    int first, count;
    const int32_t *weights;
};

/* How one axis changes. */
struct filter {
    struct window *windows; /* [new size] */
    int32_t *weights;
};

/* Keys' kernel with a = -0.5. The order of the operations decides the last bit. */
static double cubic(double offset)
{
    const double x = fabs(offset);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static struct filter make_filter(int old_size, int new_size)
{
    const double step = (double)old_size / new_size;
    const double stretch = MAX_OF(step, 1.0); /* shrinking widens the kernel */
    const double reach = 2 * stretch;
    const double squeeze = 1 / stretch;
    const size_t most = 2 * (size_t)reach + 3;
    const struct filter filter = {memory_alloc(new_size, sizeof *filter.windows),
                                  memory_alloc(new_size * most, sizeof *filter.weights)};
    double *exact = memory_alloc(most, sizeof *exact);

    for (int i = 0; i < new_size; i++) {
        const double centre = (i + 0.5) * step;
        const int first = MAX_OF((int)(centre - reach + 0.5), 0);
        const int count = MIN_OF((int)(centre + reach + 0.5), old_size) - first;
        double total = 0;
        for (int k = 0; k < count; k++) {
            exact[k] = cubic((first + k - centre + 0.5) * squeeze);
            total += exact[k];
        }

        int32_t *weights = filter.weights + i * most;
        for (int k = 0; k < count; k++) {
            const double weight = exact[k] / total * (1 << WEIGHT_BITS);
            weights[k] = (int32_t)(weight + (weight < 0 ? -0.5 : 0.5));
        }
        filter.windows[i] = (struct window){first, count, weights};
    }
    free(exact);
    return filter;
}

static void free_filter(struct filter filter)
{
    free(filter.windows);
    free(filter.weights);
}

/* Mixes `size` samples from each of the rows of a window. Each lane holds four samples. */
static inline __attribute__((always_inline)) void
mix(const struct window *window, const uint8_t *from, size_t stride, size_t size, uint8_t *to)
{
    const lanes half = (lanes){0} + HALF;
    lanes sums[4] = {half, half, half, half};
    from += window->first * stride;
    for (int k = 0; k < window->count; k++, from += stride) {
        unsigned_lanes samples = {0};
        memcpy(&samples, from, size);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
            sums[i] += (lanes)(samples >> 8 * i & 255) * window->weights[k];
    }

    unsigned_lanes mixed = {0};
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        lanes level = sums[i] >> WEIGHT_BITS;
        level &= ~(level >> 31);      /* below 0, no bits */
        level |= (255 - level) >> 31; /* above 255, all bits */
        mixed |= ((unsigned_lanes)level & 255) << 8 * i;
    }
    memcpy(to, &mixed, size);
}

ALSO_FOR_AVX2 static struct image resize_height(const struct image *from, int height)
{
    const struct filter filter = make_filter(from->height, height);
    const size_t row = (size_t)from->width * 3;
    uint8_t *pixels = memory_resize(NULL, height, row);
    for (int y = 0; y < height; y++) {
        const struct window *window = &filter.windows[y];
        uint8_t *to = pixels + y * row;

        /* A row's last block may run over into the rows below, which are written later. */
        const size_t rows_below =
            MIN_OF(from->height - window->first - window->count, height - 1 - y);
        const size_t whole = rows_below * row >= BLOCK ? row : row - row % BLOCK;
        for (size_t i = 0; i < whole; i += BLOCK)
            mix(window, from->pixels + i, row, BLOCK, to + i);
        if (whole < row)
            mix(window, from->pixels + whole, row, row - whole, to + whole);
    }
    free_filter(filter);
    return (struct image){from->width, height, pixels};
}

/* Copies a row into one lane of a strip, or back. A lane's fourth byte means nothing: it is there
 * because four bytes move faster than three. */
static void copy_pixels(uint8_t *to, size_t to_step, const uint8_t *from, size_t from_step,
                        int count)
{
    for (int x = 1; x < count; x++, to += to_step, from += from_step)
        memcpy(to, from, 4);
    memcpy(to, from, 3);
}

/* Works on strips of rows that are turned on their side, [width][LANES][4]. */
ALSO_FOR_AVX2 static struct image resize_width(const struct image *from, int width)
{
    const struct filter filter = make_filter(from->width, width);
    const size_t old_row = (size_t)from->width * 3;
    const size_t new_row = (size_t)width * 3;
    uint8_t *pixels = memory_resize(NULL, from->height, new_row);
    uint8_t *old_strip = memory_alloc(from->width, BLOCK);
    uint8_t *new_strip = memory_alloc(width, BLOCK);

    for (int top = 0; top < from->height; top += LANES) {
        const int rows = MIN_OF(LANES, from->height - top);
        for (int i = 0; i < rows; i++)
            copy_pixels(old_strip + 4 * i, BLOCK, from->pixels + (top + i) * old_row, 3,
                        from->width);
        for (size_t x = 0; x < (size_t)width; x++)
            mix(&filter.windows[x], old_strip, BLOCK, BLOCK, new_strip + x * BLOCK);
        for (int i = 0; i < rows; i++)
            copy_pixels(pixels + (top + i) * new_row, 3, new_strip + 4 * i, BLOCK, width);
    }
    free(old_strip);
    free(new_strip);
    free_filter(filter);
    return (struct image){width, from->height, pixels};
}

struct image image_resize(const struct image *image, int width, int height)
{
    if (width == image->width && height == image->height)
        return (struct image){width, height,
                              memory_copy(image->pixels, (size_t)width * height * 3)};
    if (width == image->width)
        return resize_height(image, height);
    if (height == image->height)
        return resize_width(image, width);

    /* The order shows in the rounding, and this is Pillow 13's. It also keeps the image between
     * the passes no larger than the old one or the new one. */
    const int rows_lost = image->height - height;
    const bool height_first = rows_lost > 0 && rows_lost > 2 * (image->width - width);
    const struct image between =
        height_first ? resize_height(image, height) : resize_width(image, width);
    const struct image resized =
        height_first ? resize_width(&between, width) : resize_height(&between, height);
    free(between.pixels);
    return resized;
}
