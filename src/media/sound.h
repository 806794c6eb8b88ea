/* Sound as one channel of floats. Any thread may call these functions; they block. */
#pragma once

#include <stdatomic.h>

#include "base/str.h"

struct sound {
    float *samples; /* release with free() */
    size_t count;
};

struct sound_options {
    int rate;                     /* of the result, in Hz */
    double max_seconds;           /* a longer file is refused */
    const atomic_bool *cancelled; /* ends the work soon when set; may be NULL */

    /* A video's sound keeps to the file's clock from that second on, with silence in any gaps. */
    bool is_track;
    double start;
};

/* Reads WAV, FLAC, MP3, Ogg, M4A or WebM, or the sound track of a video. */
bool sound_decode(struct str file, struct sound_options options, struct sound *sound,
                  struct error *error);
