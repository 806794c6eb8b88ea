/* Surveys a video file with ffprobe. Times and counts come from the packets, since headers may lack
 * them (a browser's recording) or be wrong (a file that was cut short). */
#include "media/track.h"

#include <math.h>

enum {
    MAX_SIDE = 16384,
    MAX_HOURS = 6,
    MAX_FRAMES = 1000000,
    MAX_GIGAPIXELS = 500, /* of all frames: over two hours of 1080p at 30 a second */
    SURVEY_SECONDS = 120,
    MAX_STREAMS = 1000, /* as in ffmpeg */
};

static const double LONE_FRAME_SECONDS = 0.04; /* when the file does not say */
static const double MAX_START_SECONDS = 4e9;   /* a live recording may count from 1970 */

/* The fields of a packet or a stream. Numbers that the file lacks are NAN. */
struct section {
    int stream;
    bool is_video, is_sound;
    bool is_hidden; /* a packet outside the edit list, or a stream of cover art */
    double pts, dts, duration;
    double width, height, pixel_aspect, tick;
    double matrix[2][2]; /* for display: a point (x, y) goes to x * row 0 + y * row 1 */
};

struct packet {
    int stream;
    double time, duration; /* in ticks */
};

/* ffprobe lists all packets, and then all streams. */
struct survey {
    ARRAY(struct packet) packets; /* of video */
    bool has_packets[MAX_STREAMS];
    struct section video, sound; /* the first stream of each kind, or zeros */
};

static const struct section blank_section = {.pts = NAN, .dts = NAN};

/* Reads "25", "1/25" or "16:9". */
static double read_number(const char *text)
{
    char *end;
    const double number = (double)strtoll(text, &end, 10);
    if (end == text)
        return NAN;
    return *end == '/' || *end == ':' ? number / (double)strtoll(end + 1, NULL, 10) : number;
}

static void read_matrix_row(const char *text, double row[2])
{
    char *end;
    row[0] = (double)strtoll(text, &end, 10);
    row[1] = (double)strtoll(end, NULL, 10);
}

static void read_field(struct section *section, const char *line)
{
    const struct str name = {line, strcspn(line, "=")};
    const char *value = line[name.size] ? line + name.size + 1 : "";
    const struct {
        struct str name;
        double *value;
    } numbers[] = {
        {STR("pts"), &section->pts},           {STR("dts"), &section->dts},
        {STR("duration"), &section->duration}, {STR("width"), &section->width},
        {STR("height"), &section->height},     {STR("sample_aspect_ratio"), &section->pixel_aspect},
        {STR("time_base"), &section->tick},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (str_equal(name, numbers[i].name))
            *numbers[i].value = read_number(value);

    if (str_is_among(name, STR("index|stream_index"))) {
        section->stream = (int)strtol(value, NULL, 10);
    } else if (str_equal(name, STR("codec_type"))) {
        section->is_video = strcmp(value, "video") == 0;
        section->is_sound = strcmp(value, "audio") == 0;
    } else if (str_equal(name, STR("flags"))) {
        section->is_hidden = strchr(value, 'D') != NULL;
    } else if (str_equal(name, STR("DISPOSITION:attached_pic"))) {
        section->is_hidden = *value == '1';
    } else if (str_starts_with(name, STR("00000000:")) || str_starts_with(name, STR("00000001:"))) {
        read_matrix_row(strchr(line, ':') + 1, section->matrix[line[7] - '0']);
    }
}

static void add_packet(struct survey *survey, const struct section *packet)
{
    const double time = isnan(packet->pts) ? packet->dts : packet->pts;
    if (packet->is_hidden || isnan(time))
        return;
    survey->has_packets[packet->stream] = true;
    if (packet->is_video)
        array_push(&survey->packets, (struct packet){packet->stream, time, packet->duration});
}

static void add_stream(struct survey *survey, const struct section *stream)
{
    if (stream->is_video && !stream->is_hidden && !survey->video.is_video)
        survey->video = *stream;
    if (stream->is_sound && !survey->sound.is_sound)
        survey->sound = *stream;
}

static bool read_listing(struct ffmpeg *child, struct survey *survey, struct error *error)
{
    struct section section = blank_section;
    char line[128];
    while (ffmpeg_read_line(child, line, sizeof line)) {
        const bool ends_packet = strcmp(line, "[/PACKET]") == 0;
        if (!ends_packet && strcmp(line, "[/STREAM]") != 0) {
            read_field(&section, line);
            continue;
        }
        if (section.stream >= 0 && section.stream < MAX_STREAMS)
            (ends_packet ? add_packet : add_stream)(survey, &section);
        section = blank_section;
        if (survey->packets.count > MAX_FRAMES)
            return error_fail(error, ERROR_TOO_LARGE, "the video has over %d frames", MAX_FRAMES);
    }
    return ffmpeg_check_pictures(child, error);
}

struct ffmpeg_job track_job(int file, const atomic_bool *cancelled)
{
    return (struct ffmpeg_job){
        .file = file,
        .demuxers = "mov,matroska",
        .expected = "MP4, MOV, WebM or Matroska",
        .cancelled = cancelled,
    };
}

static bool run_survey(struct ffmpeg_job job, struct survey *survey, struct error *error)
{
    const char *entries = "packet=codec_type,stream_index,pts,dts,duration,flags"
                          ":stream=index,codec_type,width,height,sample_aspect_ratio,time_base"
                          ":stream_disposition=attached_pic:stream_side_data_list";
    job.program = "ffprobe";
    job.before = (const char *[]){"-threads", "1", NULL};
    job.after = (const char *[]){"-show_entries", entries, NULL};
    job.seconds = SURVEY_SECONDS;
    struct ffmpeg *child = ffmpeg_start(job, error);
    if (!child)
        return false;
    if (read_listing(child, survey, error))
        return ffmpeg_finish(child, error);
    ffmpeg_abandon(child);
    return false;
}

static bool take_shape(struct track *track, const struct section *video, struct error *error)
{
    if (!(video->width >= 1 && video->height >= 1))
        return error_fail(error, ERROR_INVALID, "the video is damaged: its frames have no size");
    const double aspect = video->pixel_aspect > 0 ? video->pixel_aspect : 1;
    const double width = MAX_OF(1, floor(video->width * aspect + 0.5));
    if (MAX_OF(width, video->height) > MAX_SIDE || width * video->height > FFMPEG_MAX_PIXELS)
        return error_fail(error, ERROR_TOO_LARGE,
                          "frames of %.0f x %.0f have over %d pixels, or over %d on a side", width,
                          video->height, FFMPEG_MAX_PIXELS, MAX_SIDE);
    track->width = (int)width;
    track->height = (int)video->height;

    /* To the nearest quarter turn. */
    const double(*matrix)[2] = video->matrix;
    track->transposed = fabs(matrix[0][1]) > fabs(matrix[0][0]);
    track->mirrored = matrix[track->transposed][0] < 0;
    track->flipped = matrix[!track->transposed][1] < 0;
    return true;
}

static int compare_times(const void *a, const void *b)
{
    const double first = ((const struct packet *)a)->time;
    const double second = ((const struct packet *)b)->time;
    return (first > second) - (first < second);
}

/* Of frames with the same time, only one is ever seen. */
static bool take_times(struct track *track, struct survey *survey, struct error *error)
{
    qsort(survey->packets.items, survey->packets.count, sizeof(struct packet), compare_times);
    double last_seconds = 0;
    for (size_t i = 0; i < survey->packets.count; i++) {
        const struct packet *packet = &survey->packets.items[i];
        if (packet->stream != track->stream)
            continue;
        const double seconds = packet->time * survey->video.tick;
        if (!(fabs(seconds) < MAX_START_SECONDS))
            return error_fail(error, ERROR_INVALID,
                              "the video is damaged: a frame is at %g seconds", seconds);
        const int64_t time = (int64_t)floor(seconds * 1e6 + 0.5);
        if (track->times.count == 0 || time > array_last(&track->times))
            array_push(&track->times, time);
        last_seconds = packet->duration * survey->video.tick;
    }
    if (track->times.count == 0)
        return error_fail(error, ERROR_INVALID, "the video has no frames");

    const double gaps = (double)track->times.count - 1;
    const double span = (double)(array_last(&track->times) - track->times.items[0]) / 1e6;
    if (!(last_seconds > 0))
        last_seconds = gaps > 0 ? span / gaps : LONE_FRAME_SECONDS;
    track->seconds = span + last_seconds;
    return true;
}

static bool describe(struct track *track, struct survey *survey, struct error *error)
{
    const struct section *video = &survey->video;
    if (!video->is_video)
        return error_fail(error, ERROR_INVALID, "the file has no video track");
    if (!survey->has_packets[video->stream])
        return error_fail(error, ERROR_INVALID, "the video has no frames");
    track->stream = video->stream;
    track->has_sound = survey->sound.is_sound && survey->has_packets[survey->sound.stream];
    if (!take_shape(track, video, error) || !take_times(track, survey, error))
        return false;

    if (track->seconds > MAX_HOURS * 3600)
        return error_fail(error, ERROR_TOO_LARGE, "the video is longer than %d hours", MAX_HOURS);
    if (video->width * video->height * (double)track->times.count > MAX_GIGAPIXELS * 1e9)
        return error_fail(error, ERROR_TOO_LARGE,
                          "%zu frames of %.0f x %.0f have over %d billion pixels in all",
                          track->times.count, video->width, video->height, MAX_GIGAPIXELS);
    return true;
}

bool track_survey(int file, const atomic_bool *cancelled, struct track *track, struct error *error)
{
    *track = (struct track){0};
    struct survey survey = {0};
    array_reserve(&survey.packets, 1);
    const bool ok =
        run_survey(track_job(file, cancelled), &survey, error) && describe(track, &survey, error);
    array_free(&survey.packets);
    return ok;
}
