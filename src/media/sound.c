/* Decodes sound files: plain WAV, FLAC and Opus with libsndfile, and all else with ffmpeg. That
 * includes MP3, which libsndfile lacks before 1.1 and since then lets mpg123 complain about on our
 * stderr; and Vorbis, where it leaks memory on each damaged header. */
#include "media/sound.h"

#include <endian.h>
#include <inttypes.h>
#include <sndfile.h>
#include <unistd.h>

#include "base/memory.h"
#include "media/ffmpeg.h"
#include "media/mixer.h"
#include "media/sound_framing.h"

enum {
    PIECE_SAMPLES = 16 * MIXER_MAX_CHANNELS
};

/* A file in memory, as libsndfile reads it. */
struct source {
    struct str file;
    sf_count_t position;
    size_t unknown_size_at; /* the offset of four bytes that read as "to the end"; or 0 */
};

static sf_count_t source_size(void *context)
{
    return (sf_count_t)((struct source *)context)->file.size;
}

static sf_count_t source_tell(void *context)
{
    return ((struct source *)context)->position;
}

static sf_count_t source_seek(sf_count_t offset, int whence, void *context)
{
    struct source *source = context;
    const sf_count_t from = whence == SEEK_SET   ? 0
                            : whence == SEEK_CUR ? source->position
                                                 : source_size(source);
    if (offset < -from || offset > SF_COUNT_MAX - from)
        return -1;
    return source->position = from + offset;
}

static sf_count_t source_read(void *bytes, sf_count_t wanted, void *context)
{
    struct source *source = context;
    const sf_count_t count = MIN_OF(wanted, source_size(source) - source->position);
    if (count <= 0)
        return 0;

    const size_t start = (size_t)source->position, mark = source->unknown_size_at;
    memcpy(bytes, source->file.data + start, (size_t)count);
    for (size_t at = MAX_OF(start, mark); mark && at < MIN_OF(start + count, mark + 4); at++)
        ((uint8_t *)bytes)[at - start] = 0xff;
    source->position += count;
    return count;
}

static bool mix_from_library(SNDFILE *decoder, const SF_INFO *info, struct mixer *mixer,
                             struct error *error)
{
    const bool has_length = info->frames != SF_COUNT_MAX;
    if (has_length && !mixer_allows(mixer, (size_t)info->frames, error))
        return false;

    float piece[PIECE_SAMPLES];
    for (;;) {
        const sf_count_t count = sf_readf_float(decoder, piece, PIECE_SAMPLES / info->channels);
        if (sf_error(decoder))
            return error_fail(error, ERROR_INVALID, "the sound is damaged (libsndfile: %s)",
                              sf_error_number(sf_error(decoder)));
        if (count <= 0)
            return true;
        if (!mixer_add(mixer, piece, (size_t)count, error))
            return false;
    }
}

static bool decode_with_library(struct source source, const char *format,
                                struct sound_options options, struct sound *sound,
                                struct error *error)
{
    SF_VIRTUAL_IO calls = {source_size, source_seek, source_read, NULL, source_tell};
    SF_INFO info = {0};
    SNDFILE *decoder = sf_open_virtual(&calls, SFM_READ, &info, &source);
    if (!decoder) /* libsndfile has the cause in a global, where it may be another thread's */
        return error_fail(error, ERROR_INVALID, "the %s file has a damaged or incomplete header",
                          format);

    struct mixer *mixer = mixer_create(options, info.samplerate, info.channels, error);
    const bool ok = mixer && mix_from_library(decoder, &info, mixer, error) &&
                    mixer_finish(mixer, sound, error);
    mixer_destroy(mixer);
    sf_close(decoder);
    return ok;
}

/* Reads the child's output, which is in Sun's AU format for its simple header. True if it was read
 * to its end; `*mixer` stays NULL if there was none. */
static bool mix_from_child(struct ffmpeg *child, struct sound_options options, struct mixer **mixer,
                           struct error *error)
{
    struct {
        uint32_t magic, header_size, data_size, encoding, rate, channels;
    } header;
    if (ffmpeg_read(child, &header, sizeof header) < sizeof header)
        return true;
    char note;
    for (size_t at = sizeof header; at < be32toh(header.header_size); at++)
        if (!ffmpeg_read(child, &note, 1))
            return true;

    const int channels = (int)be32toh(header.channels);
    *mixer = mixer_create(options, (int)be32toh(header.rate), channels, error);
    if (!*mixer)
        return false;

    union {
        uint32_t bits[PIECE_SAMPLES];
        float samples[PIECE_SAMPLES];
    } piece;
    const size_t stride = channels * sizeof(float);
    for (size_t count;
         (count = ffmpeg_read(child, &piece, sizeof piece / stride * stride) / stride);) {
        for (size_t i = 0; i < count * channels; i++)
            piece.bits[i] = be32toh(piece.bits[i]);
        if (!mixer_add(*mixer, piece.samples, count, error))
            return false;
    }
    return true;
}

/* Without `-cpuflags 0`, the decoders that work in floats round differently on each CPU. */
static struct ffmpeg *start_child(int file, struct sound_options options, struct error *error)
{
    char filters[128] = "anull";
    if (options.is_track)
        snprintf(filters, sizeof filters,
                 "asetpts=PTS-(%" PRId64 ")/1000000/TB,aresample=async=1:first_pts=0",
                 (int64_t)(options.start * 1e6));
    const struct ffmpeg_job job = {
        .program = "ffmpeg",
        .file = file,
        .demuxers = "wav,flac,mp3,ogg,aac,mov,matroska",
        .expected = "WAV, FLAC, MP3, Ogg, AAC, MP4 or WebM",
        .before =
            (const char *[]){"-nostdin", "-cpuflags", "0", "-filter_threads", "1", "-threads", "1",
                             "-flags", "+bitexact", options.is_track ? "-copyts" : NULL, NULL},
        .after = (const char *[]){"-map", "0:a:0", "-af", filters, "-map_metadata", "-1", "-c:a",
                                  "pcm_f32be", "-f", "au", "pipe:1", NULL},
        .seconds = MIXER_MAX_WORK_SECONDS,
        .cancelled = options.cancelled,
    };
    return ffmpeg_start(job, error);
}

static bool decode_with_child(struct str file, struct sound_options options, struct sound *sound,
                              struct error *error)
{
    const int held = ffmpeg_hold(file, error);
    if (held < 0)
        return false;
    struct ffmpeg *child = start_child(held, options, error);
    close(held);
    if (!child)
        return false;

    struct mixer *mixer = NULL;
    bool ok = mix_from_child(child, options, &mixer, error);
    if (ok)
        ok = ffmpeg_finish(child, error);
    else
        ffmpeg_abandon(child);
    if (ok && !mixer)
        return error_fail(error, ERROR_INVALID, "the sound has no samples");
    ok = ok && mixer_finish(mixer, sound, error);
    mixer_destroy(mixer);
    return ok;
}

bool sound_decode(struct str file, struct sound_options options, struct sound *sound,
                  struct error *error)
{
    *sound = (struct sound){0};
    if (file.size == 0)
        return error_fail(error, ERROR_INVALID, "the file is empty");

    const struct sound_framing framing = sound_framing_read(file);
    if (framing.is_cut_short)
        return error_fail(error, ERROR_INVALID, "the file is cut short");
    if (!framing.plain_format)
        return decode_with_child(file, options, sound, error);
    const struct source source = {str_slice(file, 0, file.size - framing.tag_size),
                                  .unknown_size_at = framing.unknown_size_at};
    return decode_with_library(source, framing.plain_format, options, sound, error);
}
