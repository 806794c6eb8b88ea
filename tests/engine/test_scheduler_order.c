/* Who gets how much of a step, in small cases that are spelled out. */
#include "engine/scheduler.h"

#include "unit.h"

enum {
    LENGTH = 160,
    BLOCK_SIZE = 16,
    MAX_BLOCKS = 64,
};

static struct scheduler *roomy_scheduler(void)
{
    return scheduler_create((struct paging){{.tokens = 100,
                                             .sequences = 4,
                                             .adapters = 1,
                                             .sequence_length = LENGTH,
                                             .block_size = BLOCK_SIZE,
                                             .cache_groups = 1,
                                             .blocks = {MAX_BLOCKS}}});
}

static bool ignore(void *context, const struct engine_event *event)
{
    return true;
}

static struct sequence *add(struct scheduler *scheduler, uint64_t id, int sample,
                            struct engine_request request)
{
    static const int32_t prompt[LENGTH];
    request.prompt = prompt;
    request.max_tokens = 9;
    request.prompt_logprobs = request.prompt_logprobs ? request.prompt_logprobs : NO_LOGPROBS;
    request.listener = ignore;
    struct sequence *sequence = sequence_create(&request, id, sample);
    scheduler_add(scheduler, sequence);
    return sequence;
}

static int step_size(struct scheduler *scheduler, int paced_tokens)
{
    struct batch batch = batch_create(&scheduler->paging.limits);
    assert_true(scheduler_schedule(scheduler, &batch, paced_tokens));
    scheduler_complete(scheduler, &batch);
    int tokens = batch.step->token_count;
    batch_free(&batch);
    return tokens;
}

TEST(prompts_are_paced_only_beside_a_stream)
{
    struct scheduler *scheduler = roomy_scheduler();
    add(scheduler, 1, 0, (struct engine_request){.prompt_length = 110});
    assert_int_equal(step_size(scheduler, 50), 100);
    assert_int_equal(step_size(scheduler, 50), 10);

    add(scheduler, 2, 0, (struct engine_request){.prompt_length = 150});
    assert_int_equal(step_size(scheduler, 50), 50);
    assert_int_equal(step_size(scheduler, 0), 1 + 16);
    scheduler_free(scheduler);
}

TEST(samples_share_the_prompt_even_without_the_prefix_cache)
{
    struct scheduler *scheduler = roomy_scheduler();
    for (int sample = 0; sample < 3; sample++)
        add(scheduler, 1, sample, (struct engine_request){.prompt_length = 50, .samples = 3});
    add(scheduler, 2, 0, (struct engine_request){.prompt_length = 50, .samples = 2});

    assert_int_equal(step_size(scheduler, 100), 50);
    assert_int_equal(step_size(scheduler, 100), 1 + 2 + 2 + 50);
    assert_int_equal(scheduler_stats(scheduler).blocks_used, 3 + 3 + 4);

    scheduler_abort(scheduler, &(uint64_t){1}, 1);
    assert_int_equal(scheduler_stats(scheduler).running, 1);
    scheduler_free(scheduler);
}

TEST(the_lowest_priority_starts_first_and_is_preempted_last)
{
    struct scheduler *scheduler = roomy_scheduler();
    struct sequence *sequences[6];
    const int priorities[] = {5, 1, 0, 1, -3, 1};
    for (int i = 0; i < 6; i++) {
        sequences[i] = add(scheduler, i + 1, 0,
                           (struct engine_request){.prompt_length = 5, .priority = priorities[i]});
        if (i == 0)
            step_size(scheduler, 100);
    }
    step_size(scheduler, 100);

    const struct sequence *running = TAILQ_FIRST(&scheduler->lists[SEQUENCE_RUNNING]);
    const int order[] = {4, 2, 1, 0};
    for (int i = 0; i < 4; i++, running = TAILQ_NEXT(running, in_list))
        assert_ptr_equal(running, sequences[order[i]]);
    scheduler_free(scheduler);
}

TEST(an_urgent_prompt_passes_another_but_stalls_no_stream)
{
    struct scheduler *scheduler = roomy_scheduler();
    const struct sequence *stream =
        add(scheduler, 1, 0, (struct engine_request){.prompt_length = 5});
    const struct sequence *slow =
        add(scheduler, 2, 0, (struct engine_request){.prompt_length = 150});
    assert_int_equal(step_size(scheduler, 30), 100);

    const struct sequence *urgent =
        add(scheduler, 3, 0, (struct engine_request){.prompt_length = 70, .priority = -1});
    for (int step = 1; step <= 2; step++) {
        assert_int_equal(step_size(scheduler, 30), 30);
        assert_int_equal(stream->computed, 5 + step);
        assert_int_equal(urgent->computed, 29 * step);
        assert_int_equal(slow->computed, 95);
    }
    scheduler_free(scheduler);
}

TEST(a_full_row_of_seats_defers_the_excess_but_not_for_ever)
{
    struct scheduler *scheduler = roomy_scheduler();
    struct adapter adapters[] = {{.digest = {1}, .holders = 1}, {.digest = {2}, .holders = 1}};
    const struct engine_request base = {.prompt_length = 5};
    const struct engine_request first = {.prompt_length = 5, .adapter = &adapters[0]};
    const struct engine_request second = {.prompt_length = 5, .adapter = &adapters[1]};

    add(scheduler, 1, 0, first);
    const struct sequence *deferred = add(scheduler, 2, 0, second);
    add(scheduler, 3, 0, first);
    assert_int_equal(step_size(scheduler, 100), 5 + 5);

    const struct sequence *late = add(scheduler, 4, 0, first);
    add(scheduler, 5, 0, base);
    assert_int_equal(step_size(scheduler, 100), 1 + 1 + 5);

    for (int step = 0; step < 8; step++)
        step_size(scheduler, 100);
    assert_int_equal(deferred->state, SEQUENCE_RUNNING);
    assert_int_equal(late->state, SEQUENCE_QUEUED);
    scheduler_free(scheduler);
}

TEST(a_prompt_with_a_whole_vocabulary_of_logprobs_comes_in_small_chunks)
{
    struct scheduler *scheduler = roomy_scheduler();
    add(scheduler, 1, 0, (struct engine_request){.prompt_length = 150, .prompt_logprobs = 1 << 19});
    assert_int_equal(step_size(scheduler, 100), 32);
    scheduler_free(scheduler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_are_paced_only_beside_a_stream),
        cmocka_unit_test(samples_share_the_prompt_even_without_the_prefix_cache),
        cmocka_unit_test(the_lowest_priority_starts_first_and_is_preempted_last),
        cmocka_unit_test(a_full_row_of_seats_defers_the_excess_but_not_for_ever),
        cmocka_unit_test(an_urgent_prompt_passes_another_but_stalls_no_stream),
        cmocka_unit_test(a_prompt_with_a_whole_vocabulary_of_logprobs_comes_in_small_chunks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
