/* Chooses frames of a video by their times, and has ffmpeg deliver just those. */
#include "media/video.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "media/track.h"

enum {
    DECODE_SECONDS = 900,
    ROUNDING_MICROSECONDS = 2000, /* Matroska counts in milliseconds, QuickTime often in 1/600 s */
};

struct video {
    int file;
    const atomic_bool *cancelled;
    struct track track;
};

/* A frame that is wanted once or more. */
struct pick {
    int frame, repeats;
};

typedef ARRAY(struct pick) pick_array;

static struct image upright_shape(const struct track *track)
{
    if (track->transposed)
        return (struct image){.width = track->height, .height = track->width};
    return (struct image){.width = track->width, .height = track->height};
}

struct video *video_open(struct str file, const atomic_bool *cancelled, struct video_facts *facts,
                         struct error *error)
{
    if (file.size == 0) {
        error_set(error, ERROR_INVALID, "the file is empty");
        return NULL;
    }
    struct video *video = memory_alloc(1, sizeof *video);
    video->cancelled = cancelled;
    video->file = ffmpeg_hold(file, error);
    if (video->file < 0 || !track_survey(video->file, cancelled, &video->track, error)) {
        video_close(video);
        return NULL;
    }

    const struct image shape = upright_shape(&video->track);
    *facts = (struct video_facts){
        .width = shape.width,
        .height = shape.height,
        .frames = (int)video->track.times.count,
        .seconds = video->track.seconds,
        .has_sound = video->track.has_sound,
        .start = (double)video->track.times.items[0] / 1e6,
    };
    return video;
}

void video_close(struct video *video)
{
    if (!video)
        return;
    if (video->file >= 0)
        close(video->file);
    array_free(&video->track.times);
    free(video);
}

/* Where step `step` of `steps` lies on the way from 0 to `end`. */
static double evenly(double end, int step, int steps)
{
    return steps > 0 ? end * step / steps : 0;
}

static bool has_constant_rate(const int64_t *times, int last)
{
    const double span = (double)(times[last] - times[0]);
    for (int i = 0; i <= last; i++)
        if (fabs((double)(times[i] - times[0]) - evenly(span, i, last)) > ROUNDING_MICROSECONDS)
            return false;
    return true;
}

/* At a constant rate frames are counted, lest the rounding of their times change the choice. */
static pick_array pick_frames(const struct track *track, int count)
{
    const int64_t *times = track->times.items;
    const int last = (int)track->times.count - 1;

    /* A recording of a screen may end on a frame that stays for long, and its time counts too. */
    const double span = (double)(times[last] - times[0]), whole = track->seconds * 1e6;
    const bool lingers = (whole - span - ROUNDING_MICROSECONDS) * last > 2 * span;
    const bool is_constant = !lingers && has_constant_rate(times, last);

    pick_array picks = {0};
    for (int i = 0, frame = 0; i < count; i++) {
        if (is_constant) {
            frame = (int)rint(evenly(last, i, count - 1));
        } else {
            const double time = evenly(lingers ? whole : span, i, count - 1);
            while (frame < last &&
                   (double)(times[frame] + times[frame + 1] - 2 * times[0]) < 2 * time)
                frame++;
        }
        if (picks.count == 0 || array_last(&picks).frame != frame)
            array_push(&picks, (struct pick){frame});
        array_last(&picks).repeats++;
    }
    return picks;
}

/* Writes an expression for the number of picks that lie before a frame, given that it is from `low`
 * to `high`. A search by halves, since ffmpeg limits the depth of expressions. */
static void write_search(struct buffer *text, const struct track *track, const struct pick *picks,
                         int low, int high)
{
    if (low == high) {
        buffer_format(text, "%d", low);
        return;
    }
    const int middle = (low + high) / 2;
    const int64_t *time = &track->times.items[picks[middle].frame];
    const int64_t gap = time < &array_last(&track->times) ? time[1] - time[0] : 2;
    buffer_format(text, "if(lte(PTS,%" PRId64 "),", time[0] + gap / 2);
    write_search(text, track, picks, low, middle);
    buffer_append_byte(text, ',');
    write_search(text, track, picks, middle + 1, high);
    buffer_append_byte(text, ')');
}

/* Moves the frames after pick k - 1, up to pick k, into second k, of which `fps` keeps the last. So
 * when the decoder passes over a frame, the one before it stands in, and the later picks stay in
 * step. The quarter makes the stream end within a second, which is then kept too. */
static struct buffer write_filters(const struct track *track, const pick_array *picks)
{
    struct buffer text = {0};
    buffer_append(&text, STR("settb=AVTB,setpts='(0.25+"));
    write_search(&text, track, picks->items, 0, (int)picks->count);
    buffer_append(&text, STR(")/TB',fps=1:start_time=0:round=down:eof_action=pass"));
    buffer_format(&text, ",scale=%d:%d:flags=bicubic+bitexact+accurate_rnd+full_chroma_int",
                  track->width, track->height);
    buffer_format(&text, ",format=rgb24%s%s%s", track->transposed ? ",transpose=cclock_flip" : "",
                  track->mirrored ? ",hflip" : "", track->flipped ? ",vflip" : "");
    return text;
}

/* If the frames change size, new filters would forget which picks are done, so the old ones stay.
 * Only `scale` copes with that, which is why we turn the frames ourselves, after it. */
static struct ffmpeg *start_child(const struct video *video, const pick_array *picks,
                                  struct error *error)
{
    char stream[16], frames[16];
    snprintf(stream, sizeof stream, "0:%d", video->track.stream);
    snprintf(frames, sizeof frames, "%d", (int)picks->count);
    struct buffer filters = write_filters(&video->track, picks);

    struct ffmpeg_job job = track_job(video->file, video->cancelled);
    job.program = "ffmpeg";
    job.before = (const char *[]){
        "-nostdin", "-copyts", "-noautorotate", "-reinit_filter", "0",     "-filter_threads", "1",
        "-threads", "4",       "-flags",        "+bitexact",      "-idct", "simple",          NULL};
    job.after = (const char *[]){"-map",     stream, "-vf", filters.data, "-frames:v", frames,
                                 "-threads", "1",    "-f",  "rawvideo",   "pipe:1",    NULL};
    job.seconds = DECODE_SECONDS;
    struct ffmpeg *child = ffmpeg_start(job, error);
    buffer_free(&filters);
    return child;
}

/* Where the frames go. */
struct audience {
    video_listener *listener;
    void *context;
    int told;
};

static void tell(struct audience *audience, const struct image *frame, int repeats,
                 const atomic_bool *cancelled)
{
    if (cancelled && atomic_load(cancelled))
        return;
    audience->listener(audience->context, audience->told, repeats, frame);
    audience->told += repeats;
}

/* Ends the child. If the last frames do not come, the last pick that did stands in for them. */
static bool deliver(const struct video *video, struct ffmpeg *child, const pick_array *picks,
                    struct audience *audience, struct error *error)
{
    struct image frame = upright_shape(&video->track);
    const size_t size = (size_t)frame.width * frame.height * 3;
    frame.pixels = memory_alloc(size, 1);

    size_t done = 0, got = 0;
    while (done < picks->count && (got = ffmpeg_read(child, frame.pixels, size)) == size)
        tell(audience, &frame, picks->items[done++].repeats, video->cancelled);

    bool ok = false;
    if (!ffmpeg_check_pictures(child, error)) {
        ffmpeg_abandon(child);
    } else if (ffmpeg_finish(child, error)) {
        ok = (done > 0 && got % size == 0) ||
             error_fail(error, ERROR_INVALID, "the video is damaged: its frames do not decode");
    }
    while (ok && done < picks->count)
        tell(audience, &frame, picks->items[done++].repeats, video->cancelled);
    free(frame.pixels);
    return ok;
}

bool video_read(struct video *video, int count, video_listener *listener, void *context,
                struct error *error)
{
    assert(count >= 1 && count <= VIDEO_MAX_COUNT);
    pick_array picks = pick_frames(&video->track, count);
    struct audience audience = {listener, context};
    struct ffmpeg *child = start_child(video, &picks, error);
    const bool ok = child && deliver(video, child, &picks, &audience, error);
    array_free(&picks);
    if (ok && audience.told < count)
        return error_fail(error, ERROR_UNAVAILABLE, "decoding was cancelled");
    return ok;
}
