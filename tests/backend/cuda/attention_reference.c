/* Attention as its definition reads. */
#include "attention_reference.h"

#include <math.h>

#include "base/random.h"

static float draw(struct random *random)
{
    return (float)random_below(random, 1 << 24) * 0x1p-23f - 1;
}

struct sequence sequence_draw(const struct rig_model *model, int tokens, uint64_t seed)
{
    const int value_size = model->attention.latent ? model->attention.latent : model->size;
    struct sequence sequence = {
        tokens,
        {0, model->turned, model->heads * model->size, model->kv_heads * model->size,
         model->kv_heads * model->size, model->heads * value_size},
        .windows = memory_alloc(tokens, sizeof(int)),
    };
    struct random random = {seed};
    for (int value = RIG_ANGLES; value < RIG_OUT; value++) {
        const int width = sequence.widths[value];
        sequence.rows[value] = memory_alloc((size_t)tokens * width, sizeof(float));
        for (int token = 0; token < tokens; token++) {
            const float size = value == RIG_QUERIES  ? 4
                               : value == RIG_ANGLES ? 0.7f
                                                     : 1 + 0.4f * draw(&random);
            for (int i = 0; i < width; i++)
                sequence_row(&sequence, value, token)[i] = size * draw(&random);
        }
    }

    /* Windows of 1, 3, 12, 48 ... tokens. */
    for (int token = 0; token < tokens; token++) {
        for (int rest = token; rest > 0; rest /= 4)
            sequence.windows[token]++;
    }
    return sequence;
}

void sequence_free(struct sequence *sequence)
{
    for (int value = RIG_ANGLES; value < RIG_OUT; value++)
        free(sequence->rows[value]);
    free(sequence->windows);
}

static void turn_head(float *x, const float *angles, const struct rig_model *model)
{
    const int half = model->turned / 2;
    float turned[MAX_HEAD_SIZE];
    for (int i = 0; i < half; i++) {
        const float first = x[model->interleaved ? 2 * i : i];
        const float second = x[model->interleaved ? 2 * i + 1 : half + i];
        turned[i] = first * angles[i] - second * angles[half + i];
        turned[half + i] = second * angles[i] + first * angles[half + i];
    }
    memcpy(x, turned, model->turned * sizeof *x);
}

void sequence_turn(struct sequence *sequence, const struct rig_model *model)
{
    for (int token = 0; token < sequence->tokens; token++) {
        for (int value = RIG_QUERIES; value <= RIG_KEYS; value++) {
            for (int i = 0; i < sequence->widths[value]; i += model->size)
                turn_head(sequence_row(sequence, value, token) + i,
                          sequence_row(sequence, RIG_ANGLES, token), model);
        }
    }
}

static void round_to(enum dtype type, float *x, int count)
{
    for (int i = 0; type != DTYPE_F32 && i < count; i++)
        x[i] = type == DTYPE_BF16 ? float_from_bf16(float_to_bf16(x[i]))
                                  : float_from_f16(float_to_f16(x[i]));
}

static void round_to_fp8(float scale, float *x, int count)
{
    if (scale == 0) {
        for (int i = 0; i < count; i++)
            scale = fmaxf(scale, fabsf(x[i]) / FP8_LARGEST);
    }
    for (int i = 0; i < count; i++)
        x[i] = float_from_fp8(float_to_fp8(x[i] / scale)) * scale;
}

static void round_inputs(struct sequence *sequence, const struct rig_model *model)
{
    const bool is_plain =
        model->dtype == DTYPE_F32 || (model->size > 256 && !model->attention.latent);
    const enum dtype query_type = is_plain ? DTYPE_F32 : model->fp8 ? DTYPE_BF16 : model->dtype;
    const struct cache_scales scales = model->attention.cache_scales;
    for (int value = RIG_QUERIES; value <= RIG_VALUES; value++) {
        float *x = sequence->rows[value];
        for (; x < sequence_row(sequence, value, sequence->tokens); x += model->size) {
            if (value == RIG_QUERIES)
                round_to(query_type, x, model->size);
            else if (model->fp8)
                round_to_fp8(value == RIG_KEYS ? scales.keys : scales.values, x, model->size);
            else
                round_to(model->dtype, x, model->size);
        }
    }
}

struct query {
    const struct sequence *sequence;
    const struct rig_model *model;
    int token, head;
    int kv_at; /* the column of its KV head */
};

static bool sees(const struct query *query, int key)
{
    const struct attention *settings = &query->model->attention;
    const int *windows = query->sequence->windows;
    if (settings->bidirectional)
        return !settings->in_windows || windows[key] == windows[query->token];
    return key <= query->token && (!settings->window || key > query->token - settings->window);
}

static double score(const struct query *query, int key)
{
    const struct attention *settings = &query->model->attention;
    const int size = query->model->size, head = settings->first_head + query->head;
    const float *q = sequence_row(query->sequence, RIG_QUERIES, query->token) + query->head * size;
    const float *k = sequence_row(query->sequence, RIG_KEYS, key) + query->kv_at;
    double sum = 0;
    for (int i = 0; i < size; i++)
        sum += (double)q[i] * k[i];
    sum /= sqrt(size);

    if (settings->cap)
        sum = settings->cap * tanh(sum / settings->cap);
    if (settings->slopes)
        sum -= (double)settings->slopes[head] * (query->token - key);
    if (settings->bias.table) {
        const struct tensor *table = settings->bias.table;
        const size_t bucket = settings->bias.bucket_of(key - query->token);
        float bias = NAN;
        tensor_read_floats(table, bucket * table->shape[1] + head, 1, &bias, &(struct error){0});
        sum += bias;
    }
    return sum;
}

/* No score is large enough to need a maximum. */
static double error_of(const struct query *query, const float *answer, int size)
{
    const int source = query->model->attention.latent ? RIG_KEYS : RIG_VALUES;
    double mixed[MAX_HEAD_SIZE] = {0}, total = 0, largest = 0;
    for (int key = 0; key < query->sequence->tokens; key++) {
        if (!sees(query, key))
            continue;
        const double weight = exp(score(query, key));
        const float *v = sequence_row(query->sequence, source, key) + query->kv_at;
        total += weight;
        for (int i = 0; i < size; i++)
            mixed[i] += weight * v[i];
    }
    for (int i = 0; i < size; i++)
        largest = fmax(largest, isnan(answer[i]) ? INFINITY : fabs(answer[i] - mixed[i] / total));
    return largest;
}

double sequence_largest_error(struct sequence *sequence, const struct rig_model *model,
                              const float *answer, int stride)
{
    sequence_turn(sequence, model);
    round_inputs(sequence, model);
    const int size = sequence->widths[RIG_OUT] / model->heads;
    const int group = model->heads / model->kv_heads;
    double largest = 0;
    for (int token = sequence->tokens - 1; token >= 0; token -= stride) {
        for (int head = 0; head < model->heads; head++) {
            const struct query query = {sequence, model, token, head, head / group * model->size};
            const float *row = answer + ((size_t)token * model->heads + head) * size;
            largest = fmax(largest, error_of(&query, row, size));
        }
    }
    return largest;
}
