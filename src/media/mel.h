/* Whisper's log-mel features. */
#pragma once

#include "media/sound.h"

/* As preprocessor_config.json has them. */
struct mel_settings {
    int rate;           /* sampling_rate */
    int window, hop;    /* n_fft, hop_length */
    int bands;          /* feature_size */
    int padded_samples; /* chunk_length * sampling_rate: zeros follow the sound up to this */
};

static inline int mel_frames(struct mel_settings settings, size_t samples)
{
    return (int)((samples + settings.hop - 1) / settings.hop);
}

/* Returns [mel_frames][bands], to be released with free(). The sound has between 1 and
 * `padded_samples` samples. */
float *mel_features(struct mel_settings settings, const struct sound *sound);
