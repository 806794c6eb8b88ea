/* probe_image answers each request on standard input: a line "SIZE WIDTH HEIGHT", and an image file
 * of SIZE bytes, to be resized unless WIDTH is 0. An answer is a line "image WIDTH HEIGHT SECONDS"
 * with the time of the resize, and the pixels; or a line "KIND MESSAGE". */
#include <stdio.h>

#include "base/clock.h"
#include "base/memory.h"
#include "media/image.h"

static const char *const kinds[ERROR_SYSTEM + 1] = {
    [ERROR_INVALID] = "invalid",
    [ERROR_UNSUPPORTED] = "unsupported",
    [ERROR_TOO_LARGE] = "too-large",
};

static void answer(struct str file, int width, int height)
{
    struct image image;
    struct error error = {0};
    if (!image_decode(file, &image, &error)) {
        printf("%s %s\n", kinds[error.kind] ? kinds[error.kind] : "other", error.message);
        return;
    }

    const double start = clock_seconds();
    if (width > 0) {
        const struct image resized = image_resize(&image, width, height);
        free(image.pixels);
        image = resized;
    }
    printf("image %d %d %f\n", image.width, image.height, clock_seconds() - start);
    fwrite(image.pixels, 3, (size_t)image.width * image.height, stdout);
    free(image.pixels);
}

int main(void)
{
    size_t size;
    int width, height;
    while (scanf("%zu %d %d%*c", &size, &width, &height) == 3) {
        char *file = memory_alloc(size, 1); /* with no byte to spare, for the sanitizer */
        answer((struct str){file, fread(file, 1, size, stdin)}, width, height);
        free(file);
    }
}
