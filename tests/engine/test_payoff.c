/* Drafts are taken where they pay and left where they do not, on imagined machines whose steps take
 * a known time, with noise. */
#include "engine/payoff.h"

#include <math.h>

#include "base/random.h"
#include "unit.h"

enum {
    STEPS = 3000,
    MOST_SEQUENCES = 64,
    DEPTH = 16,
};

/* A step takes one second, or as long as its rows do. */
struct scene {
    double free_rows;
    double round_seconds;
    int sequences;
    double chance; /* of each draft, if those before it are right */
};

static double seconds_of(struct scene scene, int rows)
{
    return fmax(1, rows / scene.free_rows);
}

static double plain_rate(struct scene scene)
{
    return scene.sequences / seconds_of(scene, scene.sequences);
}

/* With the best depth for all, over that with none. */
static double best_gain(struct scene scene)
{
    double best = 0, tokens = 0;
    for (int depth = 0; depth <= DEPTH; depth++) {
        tokens += scene.sequences * pow(scene.chance, depth);
        const double step = seconds_of(scene, scene.sequences * (depth + 1));
        best = fmax(best, tokens / (step + depth * scene.round_seconds));
    }
    return best / plain_rate(scene);
}

static double gain_in(struct payoff *payoff, struct scene scene)
{
    struct random random = {1};
    double tokens = 0, seconds = 0;
    for (int step = 0; step < STEPS; step++) {
        struct offer offers[MOST_SEQUENCES] = {0};
        for (int i = 0; i < scene.sequences; i++) {
            for (; offers[i].count < DEPTH; offers[i].count++)
                offers[i].chances[offers[i].count] = pow(scene.chance, offers[i].count + 1);
        }
        payoff_choose(payoff, scene.sequences, offers, scene.sequences);

        int drafts = 0, rounds = 0;
        for (int i = 0; i < scene.sequences; i++) {
            for (int j = 0; j < offers[i].taken; j++)
                tokens += offers[i].chances[j];
            drafts += offers[i].taken;
            rounds = MAX_OF(rounds, offers[i].taken);
        }
        const double taken = seconds_of(scene, scene.sequences + drafts);
        tokens += scene.sequences;
        seconds += taken + rounds * scene.round_seconds;

        const double noise = random_below(&random, 100) ? 0.9 + 0.2 * random_unit(&random) : 5;
        if (rounds > 0 && scene.round_seconds > 0)
            payoff_record_round(payoff, scene.round_seconds * noise);
        payoff_record(payoff, (struct step_timing){scene.sequences, drafts, 0, taken * noise});
    }
    return tokens / seconds / plain_rate(scene);
}

static void assert_near_the_best(struct payoff *payoff, struct scene scene)
{
    const double gain = gain_in(payoff, scene), best = best_gain(scene);
    if (gain < fmax(0.97, 0.8 * best))
        fail_msg("%d sequences, %g free rows, rounds of %g, chance %g: %.3f where %.3f is possible",
                 scene.sequences, scene.free_rows, scene.round_seconds, scene.chance, gain, best);
}

static const double chances[] = {0.02, 0.3, 0.7, 0.95};

TEST(no_scene_loses_and_most_of_any_gain_is_had)
{
    for (int free_rows = 2; free_rows <= 200; free_rows *= 3) {
        for (int sequences = 1; sequences <= MOST_SEQUENCES; sequences *= 4) {
            for (int i = 0; i < 3 * (int)COUNT_OF(chances); i++) {
                const double round_seconds = (double[]){0, 0.1, 0.9}[i % 3];
                struct payoff payoff = payoff_create();
                assert_near_the_best(
                    &payoff, (struct scene){free_rows, round_seconds, sequences, chances[i / 3]});
            }
        }
    }
}

TEST(drafts_stop_in_a_crowd_and_come_back_after_it)
{
    struct payoff payoff = payoff_create();
    for (int i = 0; i < 4; i++)
        assert_near_the_best(&payoff, (struct scene){8, 0, i % 2 ? MOST_SEQUENCES : 1, 0.8});
}

TEST(a_draft_model_that_was_slow_gets_another_try)
{
    struct payoff payoff = payoff_create();
    assert_near_the_best(&payoff, (struct scene){8, 1.2, 1, 0.8});
    assert_true(gain_in(&payoff, (struct scene){8, 0.05, 1, 0.8}) > 1.3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_scene_loses_and_most_of_any_gain_is_had),
        cmocka_unit_test(drafts_stop_in_a_crowd_and_come_back_after_it),
        cmocka_unit_test(a_draft_model_that_was_slow_gets_another_try),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
