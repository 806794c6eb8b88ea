/* Frames of a video file, through the ffmpeg program. One thread at a time; the calls block. */
#pragma once

#include <stdatomic.h>

#include "media/image.h"

enum {
    VIDEO_MAX_COUNT = 2048
}; /* of the frames that one call of video_read may ask for */

struct video;

struct video_facts {
    int width, height; /* as it is shown: upright, and with square pixels */
    int frames;        /* at least 1 */
    double seconds;    /* from the start of the first frame to the end of the last; above 0 */
    bool has_sound;
    double start; /* of the first frame, in seconds on the file's clock */
};

/* Reads MP4, MOV, WebM or Matroska. `cancelled` may be NULL; when set, it ends any work soon.
 * `file` is copied. */
struct video *video_open(struct str file, const atomic_bool *cancelled, struct video_facts *facts,
                         struct error *error);
void video_close(struct video *video);

/* `frame` stands for `repeats` frames, from `index` on. It is valid during the call, and has the
 * size that the facts give. */
typedef void video_listener(void *context, int index, int repeats, const struct image *frame);

/* Gives, in order, the frames that are nearest to `count` evenly spaced times, from the first frame
 * to the last. Only one is in memory at a time. May fail after some
 * frames have come. */
bool video_read(struct video *video, int count, video_listener *listener, void *context,
                struct error *error);
