/* Mixes down and resamples as librosa.load does: the mean of the channels, then soxr at HQ. */
#include "media/mixer.h"

#include <math.h>
#include <soxr.h>

#include "base/array.h"
#include "base/clock.h"

enum {
    MIN_RATE = 1000,
    MAX_RATE = 768000,
    MAX_AMPLITUDE = 1 << 20, /* full scale is 1, but some float files keep the scale of 16 bits */
    RESAMPLED_PIECE = 4096,
};

struct mixer {
    struct sound_options options;
    int rate, channels;
    double deadline;
    size_t taken;     /* samples of each channel */
    soxr_t resampler; /* NULL when the rate is the wanted one */
    ARRAY(float) result;
};

static bool check_format(int rate, int channels, struct error *error)
{
    if (rate < MIN_RATE || rate > MAX_RATE)
        return error_fail(error, ERROR_INVALID, "the sample rate of %d Hz is not from %d to %d",
                          rate, MIN_RATE, MAX_RATE);
    if (channels < 1 || channels > MIXER_MAX_CHANNELS)
        return error_fail(error, ERROR_INVALID, "the sound has %d channels, not from 1 to %d",
                          channels, MIXER_MAX_CHANNELS);
    return true;
}

static bool check_resampler(soxr_error_t failure, struct error *error)
{
    return !failure || error_fail(error, ERROR_SYSTEM, "cannot resample: %s", failure);
}

struct mixer *mixer_create(struct sound_options options, int rate, int channels,
                           struct error *error)
{
    if (!check_format(rate, channels, error))
        return NULL;

    soxr_t resampler = NULL;
    soxr_error_t failure = NULL;
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    if (rate != options.rate)
        resampler = soxr_create(rate, options.rate, 1, &failure, NULL, &quality, NULL);
    if (!check_resampler(failure, error))
        return NULL;

    struct mixer *mixer = memory_alloc(1, sizeof *mixer);
    *mixer = (struct mixer){
        .options = options,
        .rate = rate,
        .channels = channels,
        .deadline = clock_seconds() + MIXER_MAX_WORK_SECONDS,
        .resampler = resampler,
    };
    return mixer;
}

void mixer_destroy(struct mixer *mixer)
{
    if (!mixer)
        return;
    soxr_delete(mixer->resampler);
    array_free(&mixer->result);
    free(mixer);
}

bool mixer_allows(const struct mixer *mixer, size_t count, struct error *error)
{
    const double seconds = mixer->options.max_seconds;
    return (double)count <= seconds * mixer->rate ||
           error_fail(error, ERROR_TOO_LARGE, "the sound is longer than %g seconds", seconds);
}

static bool check_samples(const float *samples, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(samples[i]))
            return error_fail(error, ERROR_INVALID, "a sample is not a finite number");
        if (fabsf(samples[i]) > MAX_AMPLITUDE)
            return error_fail(error, ERROR_INVALID, "a sample is %g, where full scale is 1",
                              samples[i]);
    }
    return true;
}

static void mix_down(float *samples, size_t count, int channels)
{
    for (size_t i = 0; i < count; i++) {
        float sum = samples[i * channels];
        for (int channel = 1; channel < channels; channel++)
            sum += samples[i * channels + channel];
        samples[i] = sum / (float)channels;
    }
}

/* With NULL for `samples`, takes what the resampler has held back. */
static bool resample(struct mixer *mixer, const float *samples, size_t count, struct error *error)
{
    size_t made = 0;
    do {
        size_t used = 0;
        array_reserve(&mixer->result, mixer->result.count + RESAMPLED_PIECE);
        float *end = mixer->result.items + mixer->result.count;
        const soxr_error_t failure =
            soxr_process(mixer->resampler, samples, count, &used, end, RESAMPLED_PIECE, &made);
        if (!check_resampler(failure, error))
            return false;
        mixer->result.count += made;
        samples = samples ? samples + used : NULL;
        count -= used;
    } while (count > 0 || made == RESAMPLED_PIECE);
    return true;
}

bool mixer_add(struct mixer *mixer, float *samples, size_t count, struct error *error)
{
    if (mixer->options.cancelled && atomic_load(mixer->options.cancelled))
        return error_fail(error, ERROR_UNAVAILABLE, "decoding was cancelled");
    if (clock_seconds() > mixer->deadline)
        return error_fail(error, ERROR_TOO_LARGE, "decoding takes over %d seconds",
                          MIXER_MAX_WORK_SECONDS);
    mixer->taken += count;
    if (!mixer_allows(mixer, mixer->taken, error) ||
        !check_samples(samples, count * mixer->channels, error))
        return false;

    mix_down(samples, count, mixer->channels);
    if (mixer->resampler)
        return resample(mixer, samples, count, error);
    for (size_t i = 0; i < count; i++)
        array_push(&mixer->result, samples[i]);
    return true;
}

bool mixer_finish(struct mixer *mixer, struct sound *sound, struct error *error)
{
    if (mixer->taken == 0)
        return error_fail(error, ERROR_INVALID, "the sound has no samples");
    if (mixer->resampler && !resample(mixer, NULL, 0, error))
        return false;

    /* soxr rounds the length to the nearest; librosa pads it to the next. */
    const size_t count = DIVIDE_UP(mixer->taken * mixer->options.rate, (size_t)mixer->rate);
    while (mixer->result.count < count)
        array_push(&mixer->result, 0);
    *sound = (struct sound){memory_resize(mixer->result.items, count, sizeof(float)), count};
    mixer->result.items = NULL;
    return true;
}
