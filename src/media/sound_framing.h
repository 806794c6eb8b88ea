/* What the chunks, pages or frames of a sound file show before any of it is decoded. */
#pragma once

#include "base/str.h"

struct sound_framing {
    const char *plain_format; /* "WAV", "FLAC" or "Opus" if libsndfile reads it whole; or NULL */
    bool is_cut_short;        /* which the decoders would pass over in silence */
    size_t unknown_size_at;   /* the offset of four bytes that must read as "to the end"; or 0 */
    size_t tag_size;          /* the bytes at the end that are not sound */
};

struct sound_framing sound_framing_read(struct str file);
