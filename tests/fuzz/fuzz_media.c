/* Reads a file as a picture and as a sound, as far as that needs no ffmpeg. */
#include <endian.h>
#include <math.h>
#include <zlib.h>

#include "fuzz/fuzz.h"
#include "media/image.h"
#include "media/sound.h"
#include "media/sound_framing.h"

enum {
    MAX_BYTES = 4 << 20,
    RATE = 16000,
    MAX_SECONDS = 2,
    PNG_SIGNATURE = 8,
    PNG_FRAME = 12, /* of a chunk: its size, its name and its checksum */
};

/* The linker puts this in place of the real one. A few bytes may rightly hold a huge picture. */
bool __wrap_machine_check_room(size_t bytes, struct error *error); /* NOLINT */
bool __wrap_machine_check_room(size_t bytes, struct error *error)  /* NOLINT */
{
    return bytes <= MAX_BYTES || error_fail(error, ERROR_TOO_LARGE, "too large to be fuzzed");
}

/* libpng would drop every chunk that was mutated. */
static void mend_checksums(char *png, size_t size)
{
    for (size_t at = PNG_SIGNATURE; at + PNG_FRAME <= size;) {
        uint32_t length;
        memcpy(&length, png + at, sizeof length);
        length = be32toh(length);
        if (length > size - at - PNG_FRAME)
            return;
        const uint32_t sum = htobe32(crc32(0, (const Bytef *)png + at + 4, length + 4));
        at += PNG_FRAME + length;
        memcpy(png + at - sizeof sum, &sum, sizeof sum);
    }
}

static void read_picture(struct str input)
{
    char *file = memory_alloc(input.size, 1);
    memcpy(file, input.data, input.size);
    if (str_starts_with(input, STR("\x89PNG")))
        mend_checksums(file, input.size);

    struct image image;
    struct error error = {0};
    if (fuzz_outcome(image_decode((struct str){file, input.size}, &image, &error), &error)) {
        assert(image.width > 0 && image.height > 0);
        free(image_resize(&image, 5, 3).pixels); /* which reads every pixel */
        free(image.pixels);
    }
    free(file);
}

static void read_sound(struct str input)
{
    struct sound sound;
    struct error error = {0};
    const struct sound_options options = {.rate = RATE, .max_seconds = MAX_SECONDS};
    if (!fuzz_outcome(sound_decode(input, options, &sound, &error), &error))
        return;
    assert(sound.count > 0 && sound.count <= RATE * MAX_SECONDS + 1);
    for (size_t i = 0; i < sound.count; i++)
        assert(isfinite(sound.samples[i]));
    free(sound.samples);
}

void fuzz_one(struct str input)
{
    const struct sound_framing framing = sound_framing_read(input);
    assert(framing.tag_size <= input.size);
    assert(!framing.unknown_size_at || framing.unknown_size_at + 4 <= input.size);
    if (framing.plain_format)
        read_sound(input);
    else
        read_picture(input);
}
