/* vLLM's order of sampling: a grammar's mask, the allowed tokens, biases and bans, the penalties,
 * and the draw. */
#include "backend/cpu/sampler.h"

#include <float.h>
#include <math.h>

#include "backend/cpu/draw.h"
#include "base/numeric.h"

static float clamp(double value)
{
    return (float)fmin(fmax(value, -FLT_MAX), FLT_MAX);
}

static void apply_mask(struct logits *logits, const struct token_value *edits,
                       const struct step_edits *own)
{
    const uint32_t *mask = (const uint32_t *)(edits + STEP_MASK_AT(*own));
    for (int first = 0; first < logits->count; first += 32) {
        const uint32_t banned = first < own->masking * MASKED_PER_ENTRY ? ~mask[first / 32] : ~0U;
        const int count = MIN_OF(logits->count - first, 32);
        float *values = logits->values + first;
        if (banned == ~0U && count == 32) {
            for (int i = 0; i < 32; i++)
                values[i] = -INFINITY;
            continue;
        }
        for (uint32_t rest = banned & ~0U >> (32 - count); rest; rest &= rest - 1)
            values[__builtin_ctz(rest)] = -INFINITY;
    }
    logits_survey(logits);
}

static void keep_only(const struct logits *logits, const struct token_value *allowed, int count,
                      float *spare_row)
{
    for (int i = 0; i < count; i++)
        spare_row[allowed[i].token] = logits->values[allowed[i].token];
    for (int token = 0; token < logits->count; token++)
        logits->values[token] = -INFINITY;
    for (int i = 0; i < count; i++)
        logits->values[allowed[i].token] = spare_row[allowed[i].token];
}

/* `count` is how often the output holds the token. No penalty bans a token, or lifts a ban. */
static float penalize(float logit, float count, const struct sampling *sampling)
{
    if (!isfinite(logit))
        return logit;
    float repetition = sampling->repetition_penalty;
    if (repetition != 0)
        logit = clamp(logit > 0 ? logit / repetition : logit * repetition);
    if (count > 0)
        logit = clamp(logit - sampling->frequency_penalty * count - sampling->presence_penalty);
    return logit;
}

static void edit(struct logits *logits, const struct token_value *edits,
                 const struct step_output *output, float *spare_row)
{
    const struct token_value *next = edits + output->edits.first;
    if (output->edits.allowed > 0)
        keep_only(logits, next, output->edits.allowed, spare_row);
    next += output->edits.allowed;

    float *values = logits->values;
    for (int i = 0; i < output->edits.biased; i++, next++)
        values[next->token] += next->value;
    for (int i = 0; i < output->edits.seen; i++, next++)
        values[next->token] = penalize(values[next->token], next->value, &output->sampling);
    logits_survey(logits);
}

/* Makes the logits those of the distribution that was drawn from. */
static void apply_filters(struct logits *logits, const struct sampling *sampling)
{
    float lowest = draw_lowest(logits, sampling);
    for (int token = 0; token < logits->count; token++) {
        float logit = logits->values[token];
        logits->values[token] = logit >= lowest ? clamp(logit / sampling->temperature) : -INFINITY;
    }
    logits_survey(logits);
}

static void score(const struct logits *logits, const struct step_output *output,
                  struct scored_token *result)
{
    double normalizer = 0;
    if (!(output->sampling.logprobs_mode & LOGPROBS_AS_LOGITS))
        normalizer = logits->maximum +
                     numeric_log(logits_masses(logits, 1, -INFINITY, INFINITY).from_lowest);

    float chosen = logits->values[result->token];
    result->logprob = clamp(chosen - normalizer);
    result->rank = logits_count_above(logits, chosen) + 1;
    result->top_count = logits_top(logits, output->logprobs, result->top);
    logits_sort_top(result->top, result->top_count);
    for (int i = 0; i < result->top_count; i++)
        result->top[i].value = clamp(result->top[i].value - normalizer);
}

void sampler_run(struct sampler sampler, const struct step_output *output,
                 struct scored_token *result)
{
    const struct sampling *sampling = &output->sampling;
    const size_t row = ROUND_UP(sampler.count, CELL);
    struct logits raw = {sampler.logits, sampler.count, sampler.kernels, .maxima = sampler.scratch};
    logits_survey(&raw);
    *result = (struct scored_token){MAX_OF(output->target, 0), .top = result->top};
    if (!isfinite(raw.maximum)) {
        result->fault = FAULT_NOT_FINITE;
        return;
    }
    if (output->edits.masking > 0)
        apply_mask(&raw, sampler.edits, &output->edits);

    const bool scores = output->logprobs != NO_LOGPROBS;
    const bool scores_raw = scores && !(sampling->logprobs_mode & LOGPROBS_PROCESSED);
    struct logits edited = raw;
    if (output->edits.allowed + output->edits.biased + output->edits.seen > 0) {
        if (scores_raw) {
            edited.values = memcpy(sampler.scratch + row, raw.values, row * sizeof(float));
            edited.maxima += logits_blocks(&raw);
        }
        edit(&edited, sampler.edits, output, sampler.scratch + 2 * row);
    }
    if (!isfinite(edited.maximum)) {
        result->fault = FAULT_NO_TOKEN;
        return;
    }

    const bool random = sampling->temperature > 0;
    if (output->target == TOKEN_TO_DRAW)
        result->token =
            random ? draw_token(&edited, sampling, output->index) : logits_favorite(&edited);
    if (scores && !scores_raw && random)
        apply_filters(&edited, sampling);
    if (scores)
        score(scores_raw ? &raw : &edited, output, result);
}
