/* The ffmpeg and ffprobe programs as children that read one file from memory. Any thread may start
 * one; one thread at a time may use it. */
#pragma once

#include <stdatomic.h>

#include "base/str.h"

/* No child decodes a larger picture. 8K cinema has 8192 x 4320. */
enum {
    FFMPEG_MAX_PIXELS = 8192 * 4608
};

struct ffmpeg;

struct ffmpeg_job {
    const char *program;          /* "ffmpeg" or "ffprobe" */
    int file;                     /* from ffmpeg_hold */
    const char *demuxers;         /* all that may read it, such as "mov,matroska" */
    const char *expected;         /* the same in words for an error, such as "MP4 or WebM" */
    const char *const *before;    /* options of the input; ends with NULL */
    const char *const *after;     /* what follows the input; ends with NULL */
    int seconds;                  /* the child is killed after these */
    const atomic_bool *cancelled; /* or when this is set; may be NULL */
};

/* A descriptor of a copy of `file` in memory, to be closed by the caller; or -1. */
int ffmpeg_hold(struct str file, struct error *error);

/* Every child must get to ffmpeg_finish or ffmpeg_abandon, which reap and free it. */
struct ffmpeg *ffmpeg_start(struct ffmpeg_job job, struct error *error);

/* Takes `size` bytes of the child's output, or fewer at its end, at the deadline or on cancel. */
size_t ffmpeg_read(struct ffmpeg *child, void *bytes, size_t size);

/* The same for a line, without its newline, and cut to fit. False when there are no more. */
bool ffmpeg_read_line(struct ffmpeg *child, char *line, size_t size);

/* Fails if the child has so far skipped a picture of over FFMPEG_MAX_PIXELS. */
bool ffmpeg_check_pictures(const struct ffmpeg *child, struct error *error);

/* Drops any further output and waits for the child. False unless it succeeded, and met no damage.
 */
bool ffmpeg_finish(struct ffmpeg *child, struct error *error);

void ffmpeg_abandon(struct ffmpeg *child);
