/* Turns a decoder's samples, piece by piece, into one channel at the wanted rate, and enforces the
 * limits on them. Only the result is ever in memory as a whole. */
#pragma once

#include "media/sound.h"

enum {
    MIXER_MAX_CHANNELS = 1024,
    MIXER_MAX_WORK_SECONDS = 120,
};

struct mixer;

struct mixer *mixer_create(struct sound_options options, int rate, int channels,
                           struct error *error);
void mixer_destroy(struct mixer *mixer);

/* False if a sound with so many samples in each channel is too long. */
bool mixer_allows(const struct mixer *mixer, size_t count, struct error *error);

/* Takes [count][channels], and overwrites it. */
bool mixer_add(struct mixer *mixer, float *samples, size_t count, struct error *error);

/* Hands over the result. */
bool mixer_finish(struct mixer *mixer, struct sound *sound, struct error *error);
