/* Whisper's log-mel features: the power spectra of Hann windows, through Slaney's triangular
 * filters, on a logarithmic scale that reaches 80 dB below the clip's peak.
 *
 * The Fourier transform is our own, because libraries take their factors from libm, whose bits vary
 * between machines. */
#include "media/mel.h"

#include <assert.h>
#include <math.h>

#include "base/arena.h"
#include "base/memory.h"
#include "base/numeric.h"

static const double TOP_HERTZ = 8000; /* Whisper's, at any sampling rate */
static const double MIN_POWER = 1e-10;
static const float DECADES = 8;

/* Slaney's scale is linear up to a knee, and from there rises 27 mels for each factor of 6.4. */
static const double KNEE_HERTZ = 1000, KNEE_MEL = 15;

struct pair {
    double real, imaginary;
};

struct filter {
    int first, end;  /* of the bins that it covers */
    double *weights; /* [bins] */
};

struct analyzer {
    struct mel_settings settings;
    int bins;
    struct pair *turns;     /* [window]: exp(-2 pi i k / window) */
    struct filter *filters; /* [bands] */

    struct pair *spectrum, *scratch; /* [window] */
};

static double mels_per_neper(void)
{
    return 27 / numeric_log(6.4);
}

/* Where filter `index` starts, the one before it peaks, and the one before that ends. */
static double corner_hertz(int index, int bands)
{
    const double top = KNEE_MEL + numeric_log(TOP_HERTZ / KNEE_HERTZ) * mels_per_neper();
    const double mel = top * index / (bands + 1);
    if (mel < KNEE_MEL)
        return KNEE_HERTZ * mel / KNEE_MEL;
    return KNEE_HERTZ * numeric_exp((mel - KNEE_MEL) / mels_per_neper());
}

/* A triangle of area 1. */
static struct filter make_filter(const struct analyzer *analyzer, int band, struct arena *arena)
{
    const struct mel_settings *settings = &analyzer->settings;
    const double low = corner_hertz(band, settings->bands);
    const double peak = corner_hertz(band + 1, settings->bands);
    const double high = corner_hertz(band + 2, settings->bands);

    struct filter filter = {.weights = arena_alloc(arena, analyzer->bins, sizeof(double))};
    for (int bin = 0; bin < analyzer->bins; bin++) {
        const double hertz = settings->rate / 2.0 * bin / (analyzer->bins - 1);
        const double height = MIN_OF((hertz - low) / (peak - low), (high - hertz) / (high - peak));
        if (height <= 0)
            continue;
        filter.weights[bin] = height * 2 / (high - low);
        filter.first = filter.end ? filter.first : bin;
        filter.end = bin + 1;
    }
    return filter;
}

static struct analyzer make_analyzer(struct mel_settings settings, struct arena *arena)
{
    struct analyzer analyzer = {.settings = settings, .bins = settings.window / 2 + 1};
    analyzer.turns = arena_alloc(arena, settings.window, sizeof(struct pair));
    analyzer.filters = arena_alloc(arena, settings.bands, sizeof(struct filter));
    analyzer.spectrum = arena_alloc(arena, settings.window, sizeof(struct pair));
    analyzer.scratch = arena_alloc(arena, settings.window, sizeof(struct pair));

    for (int k = 0; k < settings.window; k++) {
        const struct sincos turn = numeric_sincos(2 * M_PI * k / settings.window);
        analyzer.turns[k] = (struct pair){turn.cos, -turn.sin};
    }
    for (int band = 0; band < settings.bands; band++)
        analyzer.filters[band] = make_filter(&analyzer, band, arena);
    return analyzer;
}

/* One pass of Stockham's transform. `spectrum` is [size][window / size]: the transforms of length
 * `size` of the interleaved parts of the samples. Makes `size` larger by `factor`. */
static void join_parts(struct analyzer *analyzer, int size, int factor)
{
    const int window = analyzer->settings.window, parts = window / (size * factor);
    for (int k = 0; k < size * factor; k++) {
        const struct pair *from = analyzer->spectrum + k % size * factor * parts;
        struct pair *to = analyzer->scratch + k * parts;
        for (int i = 0; i < parts; i++)
            to[i] = from[i];

        for (int term = 1, angle = 0; term < factor; term++) {
            angle += k * parts;
            angle -= angle >= window ? window : 0;
            const struct pair turn = analyzer->turns[angle];
            for (int i = 0; i < parts; i++) {
                const struct pair value = from[term * parts + i];
                to[i].real += value.real * turn.real - value.imaginary * turn.imaginary;
                to[i].imaginary += value.real * turn.imaginary + value.imaginary * turn.real;
            }
        }
    }
    struct pair *joined = analyzer->scratch;
    analyzer->scratch = analyzer->spectrum;
    analyzer->spectrum = joined;
}

static void transform(struct analyzer *analyzer)
{
    const int window = analyzer->settings.window;
    for (int size = 1; size < window;) {
        int factor = 2;
        while (window / size % factor != 0)
            factor++;
        join_parts(analyzer, size, factor);
        size *= factor;
    }
}

/* Frames are centred on their hops, and the padded sound is mirrored at both of its ends. */
static void load_frame(struct analyzer *analyzer, const struct sound *sound, int frame)
{
    const struct mel_settings *settings = &analyzer->settings;
    const int64_t last = settings->padded_samples - 1;
    for (int i = 0; i < settings->window; i++) {
        int64_t at = llabs((int64_t)frame * settings->hop - settings->window / 2 + i);
        at = at > last ? 2 * last - at : at;
        const double sample = (size_t)at < sound->count ? sound->samples[at] : 0;
        const double hann = 0.5 - 0.5 * analyzer->turns[i].real;
        analyzer->spectrum[i] = (struct pair){sample * hann, 0};
    }
}

/* Writes the base-10 logarithm of each band's power. */
static void measure_bands(const struct analyzer *analyzer, float *levels)
{
    for (int band = 0; band < analyzer->settings.bands; band++) {
        const struct filter *filter = &analyzer->filters[band];
        double power = 0;
        for (int bin = filter->first; bin < filter->end; bin++) {
            const struct pair value = analyzer->spectrum[bin];
            power += filter->weights[bin] *
                     (value.real * value.real + value.imaginary * value.imaginary);
        }
        levels[band] = (float)(numeric_log(MAX_OF(power, MIN_POWER)) * M_LOG10E);
    }
}

float *mel_features(struct mel_settings settings, const struct sound *sound)
{
    assert(sound->count >= 1 && sound->count <= (size_t)settings.padded_samples);
    assert(settings.window >= 2 && settings.window <= settings.padded_samples);
    struct arena arena = {0};
    struct analyzer analyzer = make_analyzer(settings, &arena);

    /* A frame just past the sound still overlaps it, and may hold the peak. Later ones are silent.
     */
    const int kept = mel_frames(settings, sound->count);
    const int overlapping = mel_frames(settings, sound->count + settings.window / 2);
    const int frames = MAX_OF(kept, MIN_OF(overlapping, settings.padded_samples / settings.hop));

    float *levels = memory_alloc((size_t)frames * settings.bands, sizeof *levels);
    for (int frame = 0; frame < frames; frame++) {
        load_frame(&analyzer, sound, frame);
        transform(&analyzer);
        measure_bands(&analyzer, levels + (size_t)frame * settings.bands);
    }
    arena_free(&arena);

    float peak = levels[0];
    for (size_t i = 0; i < (size_t)frames * settings.bands; i++)
        peak = MAX_OF(peak, levels[i]);
    for (size_t i = 0; i < (size_t)kept * settings.bands; i++)
        levels[i] = (MAX_OF(levels[i], peak - DECADES) + 4) / 4;
    return levels;
}
