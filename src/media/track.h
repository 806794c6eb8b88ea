/* What a video file says of its picture track, before the frames are decoded. */
#pragma once

#include "base/array.h"
#include "media/ffmpeg.h"

struct track {
    int stream;        /* its number in the file */
    int width, height; /* with square pixels, but not yet turned */

    /* What makes it upright, in this order. */
    bool transposed, mirrored, flipped;

    ARRAY(int64_t) times; /* of the frames that are shown, in microseconds; rising; at least one */
    double seconds;
    bool has_sound;
};

/* A job for `file` that names the formats of video, and lacks the rest. */
struct ffmpeg_job track_job(int file, const atomic_bool *cancelled);

/* Describes the first track that is not cover art, and checks it against the limits. `file` comes
 * from ffmpeg_hold. The caller frees `times`, also after a failure. */
bool track_survey(int file, const atomic_bool *cancelled, struct track *track, struct error *error);
