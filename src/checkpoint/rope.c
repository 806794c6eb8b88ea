/* The frequencies of plain, linear, Llama 3 and YaRN RoPE. They are rounded to float32 at the
 * steps where transformers rounds them, since a far position magnifies their last bit. */
#include "checkpoint/rope.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/numeric.h"

struct scaling {
    struct config settings;
    double theta, factor;
    int original_positions;
};

static int stretched(int positions, double factor)
{
    return (int)fmin(positions * factor, MAX_CONFIG_SIZE);
}

static void scale_linear(struct rope *rope, struct scaling *scaling)
{
    for (int i = 0; i < rope->head_size / 2; i++)
        rope->frequencies[i] /= (float)scaling->factor;
    rope->context = stretched(rope->context, scaling->factor);
}

/* Slow waves are stretched, fast ones are kept, and those between are blended. */
static void scale_llama3(struct rope *rope, struct scaling *scaling)
{
    float low = (float)config_float(&scaling->settings, "low_freq_factor");
    float high = (float)config_float(&scaling->settings, "high_freq_factor");
    float factor = (float)scaling->factor;
    if (high < low)
        config_refuse(&scaling->settings, "high_freq_factor is below low_freq_factor");

    for (int i = 0; i < rope->head_size / 2; i++) {
        float frequency = rope->frequencies[i];
        float turns = (float)scaling->original_positions / ((float)(2 * M_PI) / frequency);
        if (turns < low) {
            rope->frequencies[i] = frequency / factor;
        } else if (turns < high) {
            float kept = (turns - low) / (high - low);
            rope->frequencies[i] = (1 - kept) * frequency / factor + kept * frequency;
        }
    }
}

static double yarn_gain(struct scaling *scaling)
{
    double slope = 0.1 * numeric_log(scaling->factor);
    double mscale = config_float_or(&scaling->settings, "mscale", 0);
    double all_dims = config_float_or(&scaling->settings, "mscale_all_dim", 0);
    double implied =
        mscale > 0 && all_dims > 0 ? (slope * mscale + 1) / (slope * all_dims + 1) : slope + 1;
    return config_float_or(&scaling->settings, "attention_factor", implied);
}

/* The index of the frequency that makes `key` turns over the original context. */
static double yarn_index(struct rope *rope, struct scaling *scaling, const char *key, double usual)
{
    double turns = config_float_or(&scaling->settings, key, 0);
    double wavelength = scaling->original_positions / (turns > 1e-9 ? turns : usual);
    return rope->head_size * numeric_log(wavelength / (2 * M_PI)) /
           (2 * numeric_log(scaling->theta));
}

static void scale_yarn(struct rope *rope, struct scaling *scaling)
{
    double low = yarn_index(rope, scaling, "beta_fast", 32);
    double high = yarn_index(rope, scaling, "beta_slow", 1);
    if (config_bool_or(&scaling->settings, "truncate", true)) {
        low = floor(low);
        high = ceil(high);
    }
    low = fmax(low, 0);
    high = fmin(high, rope->head_size - 1);
    if (low == high)
        high += 0.001;

    for (int i = 0; i < rope->head_size / 2; i++) {
        float kept = 1 - (float)fmin(fmax((i - low) / (high - low), 0), 1);
        float frequency = rope->frequencies[i];
        rope->frequencies[i] = frequency / (float)scaling->factor * (1 - kept) + frequency * kept;
    }
    rope->gain = (float)yarn_gain(scaling);
    rope->context = stretched(scaling->original_positions, scaling->factor);
}

static const struct {
    const char *type;
    void (*scale)(struct rope *rope, struct scaling *scaling);
} scalings[] = {{"linear", scale_linear}, {"llama3", scale_llama3}, {"yarn", scale_yarn}};

static void apply_scaling(struct rope *rope, struct config *config, struct scaling *scaling)
{
    struct config *settings = &scaling->settings;
    const char *type_key = config_has(settings, "rope_type") ? "rope_type" : "type";
    config_require(settings, type_key, "default|linear|llama3|yarn");
    const char *type = config_text_or(settings, type_key, "default");

    const char *original = "original_max_position_embeddings";
    scaling->original_positions =
        config_size_or(config, original, config_size_or(settings, original, rope->context));

    for (size_t i = 0; i < COUNT_OF(scalings); i++) {
        if (strcmp(type, scalings[i].type) != 0)
            continue;
        bool implied = scalings[i].scale == scale_yarn && !config_has(settings, "factor");
        scaling->factor = implied ? (double)rope->context / scaling->original_positions
                                  : config_float(settings, "factor");
        if (scaling->factor < 1)
            config_refuse(config, "the RoPE factor must be at least 1");
        else
            scalings[i].scale(rope, scaling);
    }
}

struct rope config_rope(struct config *config, int head_size, int max_positions)
{
    struct rope rope = {.head_size = head_size, .context = max_positions, .gain = 1};

    /* transformers 4 writes rope_scaling and a top-level theta; 5 puts all in rope_parameters. */
    struct scaling scaling = {config_section(config, "rope_scaling")};
    if (json_object_size(scaling.settings.json) == 0)
        scaling.settings = config_section(config, "rope_parameters");
    scaling.theta = config_float_or(&scaling.settings, "rope_theta",
                                    config_float_or(config, "rope_theta", 1e4));

    const char *partial = "partial_rotary_factor";
    if (config_float_or(&scaling.settings, partial, config_float_or(config, partial, 1)) != 1)
        config_refuse(config, "a %s other than 1 is not supported", partial);
    if (config_has(&scaling.settings, "full_attention"))
        config_refuse(config, "RoPE settings for each layer type are not supported");
    if (scaling.theta <= 1)
        config_refuse(config, "rope_theta must be above 1");
    if (head_size % 2 != 0 || head_size > MAX_HEAD_SIZE)
        config_refuse(config, "the head size must be even and at most %d, not %d", MAX_HEAD_SIZE,
                      head_size);
    if (config->error->kind != ERROR_NONE)
        return (struct rope){.context = 1};

    for (int i = 0; i < head_size / 2; i++) {
        float exponent = (float)(2 * i) / (float)head_size;
        rope.frequencies[i] = 1 / (float)numeric_exp(exponent * numeric_log((float)scaling.theta));
    }
    apply_scaling(&rope, config, &scaling);
    return rope;
}
