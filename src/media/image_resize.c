/* Bicubic resizing in Pillow's arithmetic: one axis after the other, with weights in fixed point,
 * and rounding to 8 bits after each. */
#include <math.h>

#include "base/memory.h"
#include "media/image.h"

enum {
    WEIGHT_BITS = 22,
    HALF = 1 << (WEIGHT_BITS - 1),
    LANES = 16, /* samples that are mixed at once */
};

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

static uint8_t to_sample(int32_t sum)
{
    const int32_t level = sum >> WEIGHT_BITS;
    return level < 0 ? 0 : MIN_OF(level, 255);
}

static struct image resize_across(const struct image *from, int width)
{
    const struct filter filter = make_filter(from->width, width);
    const struct image to = {width, from->height, memory_alloc((size_t)width * from->height, 3)};
    uint8_t *out = to.pixels;
    for (int y = 0; y < to.height; y++) {
        for (int x = 0; x < width; x++, out += 3) {
            const struct window window = filter.windows[x];
            const uint8_t *in = from->pixels + ((size_t)y * from->width + window.first) * 3;
            int32_t red = HALF, green = HALF, blue = HALF;
            for (int k = 0; k < window.count; k++, in += 3) {
                red += in[0] * window.weights[k];
                green += in[1] * window.weights[k];
                blue += in[2] * window.weights[k];
            }
            out[0] = to_sample(red);
            out[1] = to_sample(green);
            out[2] = to_sample(blue);
        }
    }
    free(filter.windows);
    free(filter.weights);
    return to;
}

static struct image resize_down(const struct image *from, int height)
{
    const struct filter filter = make_filter(from->height, height);
    const size_t row = (size_t)from->width * 3;
    const struct image to = {from->width, height, memory_alloc(height, row)};
    for (int y = 0; y < height; y++) {
        const struct window window = filter.windows[y];
        for (size_t i = 0; i < row; i++) {
            int32_t sum = HALF;
            for (int k = 0; k < window.count; k++)
                sum += from->pixels[(window.first + k) * row + i] * window.weights[k];
            to.pixels[y * row + i] = to_sample(sum);
        }
    }
    free(filter.windows);
    free(filter.weights);
    return to;
}

struct image image_resize(const struct image *image, int width, int height)
{
    const struct image half = resize_across(image, width);
    const struct image whole = resize_down(&half, height);
    free(half.pixels);
    return whole;
}
