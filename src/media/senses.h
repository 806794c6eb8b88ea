/* What a model takes besides text: how its towers want pictures and sound cut up, and how their
 * outputs take their place in a prompt. Plain data, which the model's description fills. */
#pragma once

#include "media/mel.h"

enum media_kind {
    MEDIA_IMAGE,
    MEDIA_VIDEO,
    MEDIA_AUDIO,
    MEDIA_KINDS,
};

enum tower_kind {
    TOWER_SIGHT,
    TOWER_HEARING,
    TOWER_KINDS,
};

enum {
    NO_MARKER = -1
};

static inline enum tower_kind media_tower_of(enum media_kind kind)
{
    return kind == MEDIA_AUDIO ? TOWER_HEARING : TOWER_SIGHT;
}

/* As requests and chat templates spell it. */
static inline const char *media_kind_name(enum media_kind kind)
{
    return kind == MEDIA_IMAGE ? "image" : kind == MEDIA_VIDEO ? "video" : "audio";
}

struct pixel_range {
    int64_t least, most;
};

/* Which frames of a video are shown: `count` of them if that is not 0, or else `fps` to a second
 * and at least `least`. Never more than `most`. */
struct frame_choice {
    double fps;
    int count, least, most;
};

/* A tower's row is a square patch of some frames, and a token is a square of patches. */
struct sight {
    int patch;        /* pixels on a side */
    int merge;        /* patches on a token's side */
    int slice_frames; /* frames in a patch; a still picture is repeated */
    int window;       /* tokens on the side of a window of attention; 0 for none */
    int class_rows;   /* rows of zeros before the patches */

    /* With a `side`, a picture's shorter edge is scaled and its middle is cut out. Otherwise it
     * keeps its shape, and its area is brought within the range for its kind. */
    int side, shorter_edge;
    bool pads; /* to a square of the colour `padding`, before all that */
    uint8_t padding[3];
    struct pixel_range pixels[MEDIA_KINDS];
    struct frame_choice frames;

    float levels[3][256]; /* what the tower gets for each byte of each colour */
};

/* A tower's row is two frames of features, and a token is two rows. */
struct hearing {
    struct mel_settings mel;
    int chunk_frames; /* that pass the tower together; a multiple of 4 */
};

enum {
    FRAMES_PER_TOKEN = 4
};

/* Token ids. The placeholder stands once in a rendered chat, and then once for each output. */
struct markers {
    int32_t opening, placeholder, closing; /* the outer two may be NO_MARKER */
};

struct senses {
    bool takes[MEDIA_KINDS];
    struct markers markers[MEDIA_KINDS];
    struct sight sight;
    struct hearing hearing;

    /* If not 0, a picture's tokens have positions in time, height and width, and a second of video
     * takes this many. Otherwise all tokens simply count on. */
    float ticks_per_second;
    bool rounds_slice_ticks; /* to float32, before they are multiplied by a slice's index */
    int chunk_ticks;         /* a video and its sound take turns of this length */
};
