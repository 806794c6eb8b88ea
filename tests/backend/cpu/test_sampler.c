/* Draws follow the distribution that the edits, the penalties and the filters define. */
#include "backend/cpu/sampler.h"

#include <math.h>
#include <string.h>

#include "backend/cpu/select.h"
#include "base/memory.h"
#include "unit.h"

enum {
    TOKENS = 6,
    DRAWS = 20000,
    VOCAB = 5 * LOGITS_BLOCK + 5,
    MASKING = DIVIDE_UP(VOCAB, MASKED_PER_ENTRY),
    PADDED = ROUND_UP(VOCAB, CELL),
};

/* These are all the likely tokens. Some share a block, some blocks have none, and the last is
 * short.
 */
static const int32_t IDS[TOKENS] = {0, 7, LOGITS_BLOCK - 1, LOGITS_BLOCK, VOCAB - 2, VOCAB - 1};
static const float PROBABILITIES[TOKENS] = {0.1f, 0.4f, 0.05f, 0.25f, 0.1f, 0.1f};
static const float SHIFT = 2; /* from logprobs to logits, which makes two of them positive */

struct trial {
    struct step_output output;
    struct token_value edits[TOKENS + MASKING];
    struct token_value top[TOKENS];
};

static struct scored_token run_on(float *values, struct trial *trial)
{
    float scratch[SAMPLER_SCRATCH_ROWS * PADDED];
    struct scored_token result = {.top = trial->top};
    const struct kernels *kernels = select_kernels(&(struct error){0});
    sampler_run((struct sampler){values, VOCAB, scratch, kernels, trial->edits}, &trial->output,
                &result);
    return result;
}

static struct scored_token run(const float *probabilities, struct trial *trial)
{
    float values[PADDED];
    for (int token = 0; token < VOCAB; token++)
        values[token] = -INFINITY;
    for (int i = 0; i < TOKENS; i++)
        values[IDS[i]] = logf(probabilities[i]) + SHIFT;
    return run_on(values, trial);
}

/* Half of the draws vary the seed, and half the index. */
static void prepare_draw(struct trial *trial, int draw)
{
    trial->output.target = TOKEN_TO_DRAW;
    trial->output.logprobs = NO_LOGPROBS;
    trial->output.sampling.seed = draw % 2 ? draw : 0;
    trial->output.index = draw % 2 ? 0 : draw;
}

/* `weights` need not sum to 1. Processed logprobs must tell the same distribution. */
static void assert_trial(struct trial trial, const double *weights)
{
    int counts[VOCAB] = {0};
    for (int i = 0; i < DRAWS; i++) {
        prepare_draw(&trial, i);
        counts[run(PROBABILITIES, &trial).token]++;
    }

    double total = 0;
    for (int i = 0; i < TOKENS; i++)
        total += weights[i];
    trial.output.logprobs = 0;
    trial.output.sampling.logprobs_mode = LOGPROBS_PROCESSED;
    for (int i = 0; i < TOKENS; i++) {
        double p = weights[i] / total;
        assert_true(fabs(counts[IDS[i]] - DRAWS * p) <= 4 * sqrt(DRAWS * p * (1 - p)));
        trial.output.target = IDS[i];
        if (trial.output.sampling.temperature > 0)
            assert_float_equal(expf(run(PROBABILITIES, &trial).logprob), p, 1e-5);
    }
}

static void assert_draws(struct sampling sampling, const double *weights)
{
    assert_trial((struct trial){{.sampling = sampling}}, weights);
}

TEST(temperature_raises_probabilities_to_a_power)
{
    assert_draws((struct sampling){1, 1}, (double[]){10, 40, 5, 25, 10, 10});
    assert_draws((struct sampling){0.5f, 1}, (double[]){100, 1600, 25, 625, 100, 100});
    assert_draws((struct sampling){0, 1}, (double[]){0, 1, 0, 0, 0, 0});
}

TEST(top_k_keeps_ties)
{
    assert_draws((struct sampling){1, 1, .top_k = 2}, (double[]){0, 40, 0, 25, 0, 0});
    assert_draws((struct sampling){1, 1, .top_k = 3}, (double[]){10, 40, 0, 25, 10, 10});
}

TEST(top_p_keeps_the_token_that_crosses_it)
{
    assert_draws((struct sampling){1, 0.41f}, (double[]){0, 40, 0, 25, 0, 0});
    assert_draws((struct sampling){1, 0.39f}, (double[]){0, 1, 0, 0, 0, 0});
}

TEST(top_p_comes_after_temperature_and_top_k)
{
    assert_draws((struct sampling){0.5f, 0.6f}, (double[]){0, 1, 0, 0, 0, 0});
    assert_draws((struct sampling){1, 0.6f, .top_k = 2}, (double[]){0, 1, 0, 0, 0, 0});
}

TEST(min_p_comes_after_temperature_and_before_top_p)
{
    assert_draws((struct sampling){1, 1, .min_p = 0.2f}, (double[]){10, 40, 0, 25, 10, 10});
    assert_draws((struct sampling){0.5f, 1, .min_p = 0.2f}, (double[]){0, 1600, 0, 625, 0, 0});
    assert_draws((struct sampling){1, 0.6f, .min_p = 0.5f}, (double[]){0, 1, 0, 0, 0, 0});
    assert_draws((struct sampling){1, 1, .min_p = 1}, (double[]){0, 1, 0, 0, 0, 0});
}

TEST(a_bias_cannot_lift_a_ban)
{
    const struct trial trial = {
        {.sampling = {1, 1}, .edits = {.allowed = 3, .biased = 3}},
        {{IDS[0]}, {IDS[2]}, {IDS[3]}, {IDS[1], 100}, {IDS[2], logf(6)}, {IDS[3], -INFINITY}}};
    assert_trial(trial, (double[]){10, 0, 30, 0, 0, 0});
}

TEST(repetition_scales_the_biased_logit_before_the_other_penalties)
{
    const struct trial trial = {{.sampling = {1, 1, .repetition_penalty = 2,
                                              .frequency_penalty = 0.25f, .presence_penalty = -1},
                                 .edits = {.biased = 1, .seen = 3}},
                                {{IDS[1], 1}, {IDS[1], 3}, {IDS[2], 1}, {IDS[3], 0}}};
    double logits[TOKENS], weights[TOKENS];
    for (int i = 0; i < TOKENS; i++)
        logits[i] = logf(PROBABILITIES[i]) + SHIFT;
    logits[1] = (logits[1] + 1) / 2 - 0.75 + 1;
    logits[2] = logits[2] * 2 - 0.25 + 1;
    logits[3] = logits[3] / 2;
    for (int i = 0; i < TOKENS; i++)
        weights[i] = exp(logits[i]);
    assert_trial(trial, weights);
}

/* Here no token stands out, so the shortcuts over blocks decide every draw. */
TEST(a_flat_distribution_passes_the_chi_squared_test)
{
    double weights[VOCAB], total = 0;
    for (int token = 0; token < VOCAB; token++)
        total += weights[token] = 1 + token % 7;

    int counts[VOCAB] = {0};
    struct trial trial = {{.sampling = {1, 1}}};
    float values[PADDED];
    for (int token = 0; token < VOCAB; token++)
        values[token] = (float)log(weights[token]);
    for (int i = 0; i < 4 * DRAWS; i++) {
        prepare_draw(&trial, i);
        counts[run_on(values, &trial).token]++;
    }

    double chi_squared = 0;
    for (int token = 0; token < VOCAB; token++) {
        double expected = 4 * DRAWS * weights[token] / total;
        chi_squared += (counts[token] - expected) * (counts[token] - expected) / expected;
    }
    assert_true(fabs(chi_squared - (VOCAB - 1)) < 4 * sqrt(2 * (VOCAB - 1)));
}

TEST(a_large_top_k_keeps_as_many_as_a_small_one_does)
{
    for (int k = 1; k < VOCAB; k += 107) {
        float values[PADDED];
        for (int token = 0; token < VOCAB; token++)
            values[token] = (float)(token * 3 % VOCAB - 100) / 1024;
        struct trial trial = {{.sampling = {1, 1, k, .logprobs_mode = LOGPROBS_PROCESSED}}};
        run_on(values, &trial);

        int kept = 0;
        for (int token = 0; token < VOCAB; token++)
            kept += isfinite(values[token]);
        assert_int_equal(kept, k);
    }
}

TEST(logprobs_come_before_any_edit_or_filter)
{
    struct trial trial = {
        {.target = IDS[2], .logprobs = 3, .sampling = {2, 0.1f}, .edits = {.biased = 1}},
        {{IDS[2], 50}}};
    struct scored_token result = run(PROBABILITIES, &trial);
    assert_float_equal(result.logprob, logf(0.05f), 1e-6);
    assert_int_equal(result.rank, 6);
    assert_int_equal(result.top_count, 3);
    const int order[] = {1, 3, 0};
    for (int i = 0; i < 3; i++) {
        assert_int_equal(result.top[i].token, IDS[order[i]]);
        assert_float_equal(result.top[i].value, logf(PROBABILITIES[order[i]]), 1e-6);
    }
}

TEST(a_mask_comes_even_before_logprobs)
{
    struct trial trial = {{.sampling = {1, 1}, .edits = {.biased = 1, .masking = MASKING}},
                          {{IDS[1], 100}}};
    uint32_t mask[2 * MASKING] = {0};
    for (int i = 0; i < TOKENS; i++)
        mask[IDS[i] / 32] |= (uint32_t)(i != 1 && i != 4) << IDS[i] % 32;
    memcpy(trial.edits + 1, mask, sizeof mask);
    assert_trial(trial, (double[]){10, 0, 5, 25, 0, 10});

    trial.output.target = IDS[3];
    assert_float_equal(run(PROBABILITIES, &trial).logprob, logf(0.5f), 1e-6);
    trial.output.edits.masking--;
    assert_trial(trial, (double[]){10, 0, 5, 25, 0, 0});
}

TEST(broken_logits_and_total_bans_are_faults)
{
    const float broken[][TOKENS] = {
        {NAN, NAN, NAN, NAN, NAN, NAN}, {0}, {1, INFINITY, NAN, 0, INFINITY, 1}};
    struct trial trial = {{0, TOKEN_TO_DRAW, TOKENS, 0, {1, 0.5f, 2}},
                          {{IDS[0]}, {IDS[0], -INFINITY}}};
    for (size_t i = 0; i < COUNT_OF(broken); i++) {
        struct scored_token result = run(broken[i], &trial);
        assert_int_equal(result.fault, FAULT_NOT_FINITE);
        assert_in_range(result.token, 0, VOCAB - 1);
    }

    struct scored_token result = run((float[]){NAN, 1, NAN, NAN, NAN, NAN}, &trial);
    assert_int_equal(result.token, IDS[1]);
    assert_true(isfinite(result.logprob));

    trial.output.edits = (struct step_edits){.allowed = 1, .biased = 1};
    assert_int_equal(run(PROBABILITIES, &trial).fault, FAULT_NO_TOKEN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature_raises_probabilities_to_a_power),
        cmocka_unit_test(top_k_keeps_ties),
        cmocka_unit_test(top_p_keeps_the_token_that_crosses_it),
        cmocka_unit_test(top_p_comes_after_temperature_and_top_k),
        cmocka_unit_test(min_p_comes_after_temperature_and_before_top_p),
        cmocka_unit_test(a_bias_cannot_lift_a_ban),
        cmocka_unit_test(repetition_scales_the_biased_logit_before_the_other_penalties),
        cmocka_unit_test(a_flat_distribution_passes_the_chi_squared_test),
        cmocka_unit_test(a_large_top_k_keeps_as_many_as_a_small_one_does),
        cmocka_unit_test(logprobs_come_before_any_edit_or_filter),
        cmocka_unit_test(a_mask_comes_even_before_logprobs),
        cmocka_unit_test(broken_logits_and_total_bans_are_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
