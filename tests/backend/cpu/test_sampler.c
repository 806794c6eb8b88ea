/* Draws follow the distribution that temperature, top-k and top-p define. */
#include "backend/cpu/sampler.h"

#include <math.h>

#include "backend/cpu/select.h"
#include "base/memory.h"
#include "unit.h"

enum {
    TOKENS = 6,
    DRAWS = 20000,
};

static const float PROBABILITIES[TOKENS] = {0.1f, 0.4f, 0.05f, 0.25f, 0.1f, 0.1f};

static struct scored_token run(const float *probabilities, struct step_output output)
{
    float values[CELL];
    float scratch[SAMPLER_SCRATCH_ROWS * CELL];
    for (int i = 0; i < TOKENS; i++)
        values[i] = logf(probabilities[i]) + 2;
    struct scored_token result;
    sampler_run((struct logits){values, TOKENS, scratch, select_kernels(&(struct error){0})},
                &output, &result);
    return result;
}

/* `weights` need not sum to 1. Half of the draws vary the seed, and half the index. */
static void assert_draws(struct sampling sampling, const double *weights)
{
    int counts[TOKENS] = {0};
    for (int i = 0; i < DRAWS; i++) {
        sampling.seed = i % 2 ? i : 0;
        struct step_output output = {0, TOKEN_TO_DRAW, NO_LOGPROBS, i % 2 ? 0 : i, sampling};
        counts[run(PROBABILITIES, output).token]++;
    }

    double total = 0;
    for (int i = 0; i < TOKENS; i++)
        total += weights[i];
    for (int i = 0; i < TOKENS; i++) {
        double p = weights[i] / total;
        assert_true(fabs(counts[i] - DRAWS * p) <= 4 * sqrt(DRAWS * p * (1 - p)));
    }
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

TEST(logprobs_come_before_any_filter)
{
    struct scored_token result =
        run(PROBABILITIES, (struct step_output){.target = 2, .logprobs = 3, .sampling = {2, 0.1f}});
    assert_float_equal(result.logprob, logf(0.05f), 1e-6);
    assert_int_equal(result.rank, 6);
    assert_int_equal(result.top_count, 3);
    const int order[] = {1, 3, 0};
    for (int i = 0; i < 3; i++) {
        assert_int_equal(result.top[i].token, order[i]);
        assert_float_equal(result.top[i].logprob, logf(PROBABILITIES[order[i]]), 1e-6);
    }
}

TEST(broken_logits_still_give_a_token_and_finite_logprobs)
{
    const float broken[][TOKENS] = {
        {NAN, NAN, NAN, NAN, NAN, NAN}, {0}, {1, INFINITY, NAN, 0, INFINITY, 1}};
    for (size_t i = 0; i < COUNT_OF(broken); i++) {
        struct scored_token result = run(
            broken[i], (struct step_output){0, TOKEN_TO_DRAW, MAX_TOP_LOGPROBS, 0, {1, 0.5f, 2}});
        assert_in_range(result.token, 0, TOKENS - 1);
        assert_true(isfinite(result.logprob));
        for (int j = 0; j < result.top_count; j++)
            assert_true(isfinite(result.top[j].logprob));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(temperature_raises_probabilities_to_a_power),
        cmocka_unit_test(top_k_keeps_ties),
        cmocka_unit_test(top_p_keeps_the_token_that_crosses_it),
        cmocka_unit_test(top_p_comes_after_temperature_and_top_k),
        cmocka_unit_test(logprobs_come_before_any_filter),
        cmocka_unit_test(broken_logits_still_give_a_token_and_finite_logprobs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
