/* The engine through its header, on invented weights: what no flag of the server reaches. */
#include "engine/engine.h"

#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"
#include "unit.h"

enum {
    REQUESTS = 6,
    OUTPUTS = 20,
    TOP = 5,
    VOCAB = 200,
    CONTEXT = 512,
};

static const char *const configs[] = {
    "{\"architectures\": [\"Qwen3ForCausalLM\"], \"dtype\": \"bfloat16\", \"vocab_size\": 200,"
    " \"max_position_embeddings\": 512, \"num_hidden_layers\": 2, \"hidden_size\": 72,"
    " \"intermediate_size\": 100, \"num_attention_heads\": 4, \"num_key_value_heads\": 2,"
    " \"head_dim\": 24, \"use_sliding_window\": true, \"sliding_window\": 90,"
    " \"max_window_layers\": 1}",
    "{\"architectures\": [\"GPT2LMHeadModel\"], \"vocab_size\": 200, \"n_positions\": 512,"
    " \"n_layer\": 2, \"n_embd\": 60, \"n_head\": 3}",
};

static struct engine *start(const char *config, struct engine_options options)
{
    char folder[] = "/tmp/samewise-XXXXXX";
    assert_non_null(mkdtemp(folder));
    char path[64];
    snprintf(path, sizeof path, "%s/config.json", folder);
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(config, file) >= 0 && fclose(file) == 0);

    options.folder = folder;
    options.load_format = "dummy";
    struct error error = {0};
    struct engine *engine = engine_create(&options, &error);
    unlink(path);
    rmdir(folder);
    assert_string_equal(error.message, "");
    return engine;
}

struct answer {
    sem_t *finished;
    int32_t prompt[CONTEXT];
    enum finish_reason finish;
    int count;
    struct token_value tokens[OUTPUTS][1 + TOP]; /* the drawn one, and the most likely */
};

static bool collect(void *context, const struct engine_event *event)
{
    struct answer *answer = context;
    if (event->kind == EVENT_OUTPUT_TOKEN && answer->count < OUTPUTS) {
        struct token_value *row = answer->tokens[answer->count++];
        row[0] = (struct token_value){event->token->token, event->token->logprob};
        memcpy(row + 1, event->token->top, TOP * sizeof *row);
    }
    if (event->kind == EVENT_FINISHED) {
        answer->finish = event->finish;
        sem_post(answer->finished);
    }
    return true;
}

static uint64_t submit(struct engine *engine, int index, struct answer *answer)
{
    int32_t *prompt = answer->prompt;
    for (int i = 0; i < CONTEXT; i++)
        prompt[i] = (int32_t)(random_at(index % 2, i) % VOCAB);
    struct engine_request request = {
        .prompt = prompt,
        .prompt_length = 1 + 60 * index,
        .max_tokens = OUTPUTS,
        .sampling = {.temperature = 1,
                     .top_p = 0.9f,
                     .seed = index,
                     .frequency_penalty = index % 3 == 0},
        .logprobs = TOP,
        .prompt_logprobs = NO_LOGPROBS,
        .listener = collect,
        .context = answer,
    };
    return engine_submit(engine, &request, &(struct error){0});
}

static void serve(const char *config, struct engine_options options, struct answer *answers)
{
    sem_t finished;
    sem_init(&finished, 0, 0);
    struct engine *engine = start(config, options);
    for (int i = 0; i < REQUESTS; i++) {
        answers[i] = (struct answer){&finished};
        assert_true(submit(engine, i, &answers[i]));
    }
    for (int i = 0; i < REQUESTS; i++)
        sem_wait(&finished);
    engine_free(engine);
}

static void assert_same_bits(struct engine_options options)
{
    for (size_t model = 0; model < COUNT_OF(configs); model++) {
        struct answer usual[REQUESTS];
        struct answer other[REQUESTS];
        serve(configs[model], (struct engine_options){0}, usual);
        serve(configs[model], options, other);
        for (int i = 0; i < REQUESTS; i++) {
            assert_int_equal(other[i].count, OUTPUTS);
            assert_memory_equal(usual[i].tokens, other[i].tokens, sizeof usual[i].tokens);
        }
    }
}

TEST(fusing_changes_no_bit)
{
    assert_same_bits((struct engine_options){.disable_fusion = true});
}

TEST(steps_in_flight_change_no_bit)
{
    assert_same_bits((struct engine_options){.steps_in_flight = 3, .max_num_batched_tokens = 50});
}

TEST(every_request_finishes_once_though_aborted_or_left_behind)
{
    sem_t finished;
    sem_init(&finished, 0, 0);
    struct engine *engine = start(configs[0], (struct engine_options){.steps_in_flight = 2});
    struct answer answers[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) {
        answers[i] = (struct answer){&finished};
        uint64_t id = submit(engine, i, &answers[i]);
        if (i % 2 == 0)
            engine_abort(engine, id);
    }
    engine_free(engine);

    int count;
    sem_getvalue(&finished, &count);
    assert_int_equal(count, REQUESTS);
    for (int i = 0; i < REQUESTS; i++)
        assert_int_equal(answers[i].finish,
                         answers[i].count == OUTPUTS ? FINISH_LENGTH : FINISH_ABORT);
}

TEST(a_bad_request_is_refused_by_its_field)
{
    const int32_t ids[CONTEXT] = {0, -1, VOCAB};
    int_array negative = {(int32_t[]){-1}, 1};
    const struct {
        struct engine_request request;
        const char *field;
    } cases[] = {
        {{ids, 0}, "prompt"},
        {{ids + 1, 1}, "prompt"},
        {{ids + 2, 1}, "prompt"},
        {{ids, 1, .max_tokens = CONTEXT}, "max_tokens"},
        {{ids, 1, .max_tokens = INT32_MAX}, "max_tokens"},
        {{ids, 1, .stop_tokens = ids + 1, .stop_token_count = 1}, "stop_token_ids"},
        {{ids, 1, .stop_tokens = ids + 2, .stop_token_count = 1}, "stop_token_ids"},
        {{ids, 1, .rules = &(struct token_rules){.allowed = negative}}, "allowed_token_ids"},
        {{ids, 1, .rules = &(struct token_rules){.too_early = negative}}, "stop_token_ids"},
        {{ids, 1, .rules = &(struct token_rules){.bad_words = {&negative, 1}}}, "bad_words"},
        {{ids, 1, .rules = &(struct token_rules){.biases = {&(struct token_value){VOCAB}, 1}}},
         "logit_bias"},
    };
    struct engine *engine = start(configs[0], (struct engine_options){0});
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error = {0};
        assert_int_equal(engine_submit(engine, &cases[i].request, &error), 0);
        assert_string_equal(error.field, cases[i].field);
    }
    engine_free(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fusing_changes_no_bit),
        cmocka_unit_test(steps_in_flight_change_no_bit),
        cmocka_unit_test(every_request_finishes_once_though_aborted_or_left_behind),
        cmocka_unit_test(a_bad_request_is_refused_by_its_field),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
