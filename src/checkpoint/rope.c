/* The frequencies of plain, linear, Llama 3, YaRN and LongRoPE. They are rounded to float32 at the
 * steps where transformers rounds them, since a far position magnifies their last bit. */
#include "checkpoint/rope.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/numeric.h"

/* Where a kind of layer has its settings once they are unified. transformers 4 has no key for the
 * scaling of sliding layers, so that one is ours. */
static const struct layer_keys {
    const char *scaling, *theta;
} usual_keys = {"rope_scaling", "rope_theta"},
  sliding_keys = {"rope_parameters.sliding_attention", "rope_local_base_freq"};

static const char partial_key[] = "partial_rotary_factor";

struct scaling {
    struct config settings;
    double theta, factor;
    int original_positions;
    float periods[MAX_HEAD_SIZE / 2]; /* the inverses of the plain frequencies */
    bool has_mscales;
};

static int stretched(int positions, double factor)
{
    return (int)fmin(positions * factor, MAX_CONFIG_SIZE);
}

static void scale_linear(struct rope *rope, struct scaling *scaling)
{
    for (int i = 0; i < rope->size / 2; i++)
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

    for (int i = 0; i < rope->size / 2; i++) {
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

static double magnitude(const struct scaling *scaling, double mscale)
{
    return 0.1 * numeric_log(scaling->factor) * mscale + 1;
}

static double yarn_gain(struct scaling *scaling)
{
    double mscale = config_float_or(&scaling->settings, "mscale", scaling->has_mscales ? 1 : 0);
    double all_dims = config_float_or(&scaling->settings, "mscale_all_dim", 0);
    double implied = scaling->has_mscales || (mscale > 0 && all_dims > 0)
                         ? magnitude(scaling, mscale) / magnitude(scaling, all_dims)
                         : magnitude(scaling, 1);
    return config_float_or(&scaling->settings, "attention_factor", implied);
}

/* The index of the frequency that makes `key` turns over the original context. */
static double yarn_index(struct rope *rope, struct scaling *scaling, const char *key, double usual)
{
    double turns = config_float_or(&scaling->settings, key, 0);
    double wavelength = scaling->original_positions / (turns > 1e-9 ? turns : usual);
    return rope->size * numeric_log(wavelength / (2 * M_PI)) / (2 * numeric_log(scaling->theta));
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
    high = fmin(high, rope->size - 1);
    if (low == high)
        high += 0.001;

    for (int i = 0; i < rope->size / 2; i++) {
        float kept = 1 - (float)fmin(fmax((i - low) / (high - low), 0), 1);
        float frequency = rope->frequencies[i];
        rope->frequencies[i] = frequency / (float)scaling->factor * (1 - kept) + frequency * kept;
    }
    rope->gain = (float)yarn_gain(scaling);

    /* Some configs count the scaling in max_position_embeddings, and some do not. */
    rope->context = MAX_OF(rope->context, stretched(scaling->original_positions, scaling->factor));
}

/* Each frequency has a divisor for short sequences and another for long ones. transformers changes
 * over as a batch grows, which would make an answer depend on its neighbours; we choose once. */
static void scale_longrope(struct rope *rope, struct scaling *scaling)
{
    struct config *settings = &scaling->settings;
    if (config_has(settings, "short_mscale") || config_has(settings, "long_mscale"))
        config_refuse(settings, "short_mscale and long_mscale are not supported");
    rope->short_context = MIN_OF(scaling->original_positions, rope->context);
    rope->long_context = rope->context;
    bool is_long = settings->max_model_len > rope->short_context;
    rope->context = is_long ? rope->long_context : rope->short_context;

    float divisors[MAX_HEAD_SIZE / 2];
    config_factors(settings, is_long ? "long_factor" : "short_factor", divisors, rope->size / 2);
    for (int i = 0; i < rope->size / 2; i++)
        rope->frequencies[i] = 1 / (divisors[i] * scaling->periods[i]);

    double growth = numeric_log(scaling->factor) / numeric_log(MAX_OF(rope->short_context, 2));
    rope->gain = (float)config_float_or(settings, "attention_factor", sqrt(1 + growth));
}

static const struct {
    const char *type;
    void (*scale)(struct rope *rope, struct scaling *scaling);
    bool implies_factor; /* by default it is the context over the original one */
} scalings[] = {
    {"linear", scale_linear},
    {"llama3", scale_llama3},
    {"yarn", scale_yarn, .implies_factor = true},
    {"longrope", scale_longrope, .implies_factor = true},
};

static const char *read_type(struct config *settings)
{
    /* Early Phi-3 configs have two other names for LongRoPE. */
    const char *type = config_text_or(settings, "rope_type", "default");
    if (strcmp(type, "su") == 0 ||
        (strcmp(type, "yarn") == 0 && config_has(settings, "long_factor")))
        return "longrope";
    if (strcmp(type, "mrope") == 0)
        return "default";
    config_require(settings, "rope_type", "default|linear|llama3|yarn|longrope");
    return type;
}

static void apply_scaling(struct rope *rope, struct config *config, struct scaling *scaling)
{
    struct config *settings = &scaling->settings;
    const char *type = read_type(settings);
    const char *original = "original_max_position_embeddings";
    scaling->original_positions =
        config_size_or(config, original, config_size_or(settings, original, rope->context));

    for (size_t i = 0; i < COUNT_OF(scalings); i++) {
        if (strcmp(type, scalings[i].type) != 0)
            continue;
        bool implied = scalings[i].implies_factor && !config_has(settings, "factor");
        scaling->factor = implied ? fmax((double)rope->context / scaling->original_positions, 1)
                                  : config_float(settings, "factor");
        if (scaling->factor < 1) {
            config_refuse(config, "the RoPE factor must be at least 1");
            return;
        }
        scalings[i].scale(rope, scaling);
        const double all_dims = magnitude(scaling, config_float_or(settings, "mscale_all_dim", 0));
        rope->score_gain = (float)(all_dims * all_dims);
    }
}

static int turned_size(struct config *config, struct rope_shape shape)
{
    double share = config_float_or(config, partial_key, 1);
    if (share != 1 && !shape.partial)
        config_refuse(config, "a %s other than 1 is not supported", partial_key);
    if (shape.head_size % 2 != 0 || shape.head_size > MAX_HEAD_SIZE)
        config_refuse(config, "the head size must be even and at most %d, not %d", MAX_HEAD_SIZE,
                      shape.head_size);

    int size = share <= 1 ? (int)(shape.head_size * share) : 0;
    if (size == 0 || size % 2 != 0)
        config_refuse(config, "%s must select an even number of a head's %d dimensions",
                      partial_key, shape.head_size);
    return size;
}

static void read_sections(struct rope *rope, struct config *settings)
{
    float sections[] = {16, 24, 24};
    config_forbid(settings, "mrope_interleaved");
    if (config_has(settings, "mrope_section"))
        config_factors(settings, "mrope_section", sections, COUNT_OF(sections));
    rope->spatial[0] = (int)sections[1];
    rope->spatial[1] = (int)sections[2];
    if (2 * ((int64_t)sections[0] + rope->spatial[0] + rope->spatial[1]) != rope->size)
        config_refuse(settings, "mrope_section must add up to half the head size, %d",
                      rope->size / 2);
}

static float period_of(double theta, int index, int size)
{
    const float exponent = (float)(2 * index) / (float)size;
    return (float)numeric_exp(exponent * numeric_log((float)theta));
}

struct rope rope_of_patches(struct config *config, int head_size)
{
    struct config parameters = config_section(config, "rope_parameters");
    const double theta = config_factor_or(&parameters, "rope_theta", 1e4f);
    if (head_size % 4 != 0 || head_size > MAX_HEAD_SIZE) {
        config_refuse(config, "the tower's head size must be a multiple of 4 up to %d, not %d",
                      MAX_HEAD_SIZE, head_size);
        return (struct rope){0};
    }

    const int quarter = head_size / 4;
    struct rope rope = {head_size, .gain = 1, .spatial = {quarter, quarter}};
    for (int i = 0; i < 2 * quarter; i++)
        rope.frequencies[i] = 1 / period_of(theta, i % quarter, head_size / 2);
    return rope;
}

/* Qwen's dual chunk attention is plain attention up to these lengths, and we have only that. */
static int context_before_chunks(struct config *config, int context)
{
    struct config chunks = config_section(config, "dual_chunk_attention_config");
    const int chunk = config_size_or(&chunks, "chunk_size", context);
    const int unscaled = config_count_or(&chunks, "original_max_position_embeddings", 0);
    return MIN_OF(context, unscaled ? MIN_OF(chunk, unscaled) : chunk);
}

struct rope config_rope(struct config *config, struct rope_shape shape)
{
    struct layer_keys keys = shape.layers == ROPE_SLIDING_LAYERS ? sliding_keys : usual_keys;
    struct scaling scaling = {config_section(config, keys.scaling),
                              .has_mscales = shape.has_mscales};
    scaling.theta = config_float_or(config, keys.theta, shape.theta > 0 ? shape.theta : 1e4);
    struct rope rope = {turned_size(config, shape), .context = shape.max_positions, .gain = 1,
                        .score_gain = 1};

    if (shape.layers == ROPE_ALL_LAYERS && config_has(config, sliding_keys.scaling))
        config_refuse(config, "RoPE settings for each layer type are not supported");
    if (scaling.theta <= 1)
        config_refuse(config, "%s must be above 1", keys.theta);
    if (config->error->kind != ERROR_NONE)
        return (struct rope){.context = 1};

    for (int i = 0; i < rope.size / 2; i++) {
        scaling.periods[i] = period_of(scaling.theta, i, rope.size);
        rope.frequencies[i] = 1 / scaling.periods[i];
    }
    apply_scaling(&rope, config, &scaling);
    if (config_has(config, "dual_chunk_attention_config"))
        rope.context = context_before_chunks(config, rope.context);
    if (shape.has_sections)
        read_sections(&rope, &scaling.settings);
    return rope;
}

static void move(json_t *from, const char *key, json_t *to, const char *new_key)
{
    json_t *value = json_object_get(from, key);
    if (value && !json_is_null(value))
        json_object_set(to, new_key, value);
    json_object_del(from, key);
}

/* Makes `settings` the scaling of a kind of layer, and lifts out of it what is not scaling. If that
 * was all, it says nothing of the scaling. */
static void adopt(json_t *config, struct layer_keys keys, json_t *settings)
{
    if (!settings)
        return;
    const bool was_empty = json_object_size(settings) == 0;
    move(settings, "rope_theta", config, keys.theta);
    move(settings, partial_key, config, partial_key);
    if (!json_is_string(json_object_get(settings, "rope_type")))
        move(settings, "type", settings, "rope_type");
    if (was_empty || json_object_size(settings) > 0)
        json_object_set(config, keys.scaling, settings);
}

void rope_unify(struct config *config)
{
    json_t *old = json_incref(config_section(config, usual_keys.scaling).json);
    struct config parameters = config_section(config, "rope_parameters");
    json_t *full = config_section(&parameters, "full_attention").json;
    json_t *sliding = config_section(&parameters, "sliding_attention").json;

    adopt(config->json, sliding_keys, sliding);
    adopt(config->json, usual_keys, full || sliding ? full : parameters.json);
    if (json_object_size(old) > 0)
        adopt(config->json, usual_keys, old);
    json_object_del(config->json, "rope_parameters");
    json_decref(old);
}
