/* The GPU's sampler gives what the CPU's does, whatever the settings and the logits. */
#include "backend/cuda/sampler.h"

#include <float.h>
#include <math.h>

#include "backend/cpu/sampler.h"
#include "backend/cpu/select.h"
#include "base/random.h"
#include "unit.h"

enum {
    MOST_ROWS = 64,
    MOST_EDITS = 1500, /* of each kind, in a row */
    MOST_MASKING = 4200,
    ROW_EDITS = 3 * MOST_EDITS + MOST_MASKING,
    CHUNK_ROWS = 2,
    ADDED_TOKENS = 300,
};

enum landscape {
    SPREAD,
    PEAKED,
    FLAT,
    TIED,
    EQUAL,
    SPARSE,
    WITH_NAN,
    HUGE_VALUES,
    WITH_INFINITY,
    ALL_NAN,
    ALL_BANNED,
    LANDSCAPES,
};

/* In pinned memory, which kernels use as it is. */
struct tables {
    struct step_output outputs[MOST_ROWS];
    struct step_token tokens[MOST_ROWS];
    struct step_chunk chunks[MOST_ROWS];
    int32_t last_drawn[MOST_ROWS], seats[MOST_ROWS];
    struct gpu_adapter adapters[2];
    struct scored_token results[MOST_ROWS];
    struct token_value edits[MOST_ROWS * ROW_EDITS];
};

struct batch {
    struct tables *tables;
    struct sampler_args args;
    float *logits; /* the host's copy */
    struct token_value *tops;
    struct random random;
};

static struct gpu *gpu;

#define PICK(batch, ...)                                                                           \
    ((const double[]){                                                                             \
        __VA_ARGS__}[random_below(&(batch)->random, COUNT_OF(((const double[]){__VA_ARGS__})))])

static void *checked(void *memory)
{
    assert_non_null(memory);
    return memory;
}

static struct batch batch_create(int rows, int vocab_size)
{
    struct error error = {0};
    const int stride = ROUND_UP(vocab_size + ADDED_TOKENS, LOGITS_RUN);
    const size_t count = (size_t)rows * stride;
    struct tables *t = checked(gpu_pin(gpu, sizeof *t, "tables", &error));
    t->adapters[0].vocab_size = vocab_size;
    t->adapters[1].vocab_size = vocab_size + ADDED_TOKENS;
    for (int row = 0; row < rows; row++) {
        const int chunk = row / CHUNK_ROWS;
        t->tokens[row].chunk = chunk;
        t->chunks[chunk] = (struct step_chunk){.slot = MOST_ROWS - 1 - chunk,
                                               .first_output = chunk * CHUNK_ROWS,
                                               .output_count = row % CHUNK_ROWS + 1};
    }
    return (struct batch){
        t,
        {
            .step = {t->tokens, t->chunks, t->outputs, .last_drawn = t->last_drawn},
            .rows = rows,
            .logits = checked(gpu_alloc(gpu, count * sizeof(float), "logits", &error)),
            .spare = checked(gpu_alloc(gpu, count * sizeof(float), "logits", &error)),
            .maxima = checked(gpu_alloc(gpu, count / LOGITS_RUN * sizeof(float), "runs", &error)),
            .stride = stride,
            .vocab_size = vocab_size,
            .seating = {t->seats, t->adapters},
            .edits = t->edits,
            .results = t->results,
        },
        memory_alloc(count, sizeof(float)),
        checked(gpu_pin(gpu, count * sizeof(struct token_value), "tops", &error)),
        {vocab_size},
    };
}

static void batch_free(struct batch *batch)
{
    gpu_free(gpu, batch->args.logits);
    gpu_free(gpu, batch->args.spare);
    gpu_free(gpu, batch->args.maxima);
    gpu_unpin(gpu, batch->tables);
    gpu_unpin(gpu, batch->tops);
    free(batch->logits);
}

static int count_of(const struct batch *batch, int row)
{
    return batch->tables->adapters[batch->tables->seats[row]].vocab_size;
}

static float random_logit(struct random *random, enum landscape landscape)
{
    const float bell = (float)(random_unit(random) + random_unit(random) - 1);
    const bool is_rare = random_below(random, 50) == 0;
    const float logits[LANDSCAPES] = {
        [SPREAD] = 8 * bell,
        [PEAKED] = -3 * logf((float)(1 - random_unit(random))) - 20,
        [FLAT] = 0.01f * bell,
        [TIED] = roundf(3 * bell),
        [EQUAL] = -2,
        [SPARSE] = is_rare ? bell : -INFINITY,
        [WITH_NAN] = random_below(random, 3) ? 4 * bell : NAN,
        [HUGE_VALUES] = FLT_MAX * bell,
        [WITH_INFINITY] = is_rare ? INFINITY : bell,
        [ALL_NAN] = NAN,
        [ALL_BANNED] = -INFINITY,
    };
    return logits[landscape];
}

static void add_edits(struct batch *batch, int row)
{
    const int count = count_of(batch, row);
    struct step_edits *edits = &batch->tables->outputs[row].edits;
    edits->allowed = (int)PICK(batch, 0, 0, 0, 1, 40, MOST_EDITS);
    edits->biased = (int)PICK(batch, 0, 1, 30, MOST_EDITS);
    edits->seen = (int)PICK(batch, 0, 1, MIN_OF(count, MOST_EDITS));

    /* The first biases fall on the first allowed token. */
    struct token_value *list = batch->tables->edits + edits->first, *next = list;
    for (int i = 0; i < edits->allowed + edits->biased; i++, next++) {
        const bool repeats = i > 0 && i >= edits->allowed && i < edits->allowed + 3;
        next->token = repeats ? list->token : random_below(&batch->random, count);
        next->value = (float)PICK(batch, 0.3, -1.7, 9, -INFINITY);
    }
    for (int i = 0; i < edits->seen; i++)
        *next++ = (struct token_value){i * (count / edits->seen), (float)PICK(batch, 0, 1, 3)};
}

/* It may be shorter than the row, or longer. */
static void add_mask(struct batch *batch, int row)
{
    struct step_edits *edits = &batch->tables->outputs[row].edits;
    const int whole = DIVIDE_UP(count_of(batch, row), MASKED_PER_ENTRY);
    const int half = DIVIDE_UP(whole, 2);
    edits->masking = (int)PICK(batch, whole, whole, whole + 2, half);
    uint32_t *mask = (uint32_t *)(batch->tables->edits + STEP_MASK_AT(*edits));
    for (int i = 0; i < 2 * edits->masking; i++)
        mask[i] = (uint32_t)PICK(batch, 0, UINT32_MAX, (uint32_t)random_next(&batch->random));
}

static void randomize_row(struct batch *batch, int row, enum landscape landscape)
{
    batch->tables->seats[row] = (int)PICK(batch, 0, 0, 0, 1);
    const int count = count_of(batch, row);
    float *logits = batch->logits + (size_t)row * batch->args.stride;
    for (int token = 0; token < batch->args.stride; token++)
        logits[token] = token < count ? random_logit(&batch->random, landscape) : FLT_MAX;

    struct step_output *output = &batch->tables->outputs[row];
    *output = (struct step_output){row, TOKEN_TO_DRAW, .edits = {(size_t)row * ROW_EDITS}};
    output->logprobs = (int)PICK(batch, NO_LOGPROBS, NO_LOGPROBS, 0, 1, 5, 20, 70);
    output->index = random_below(&batch->random, 1000);

    struct sampling *sampling = &output->sampling;
    sampling->seed = random_next(&batch->random);
    sampling->temperature = (float)PICK(batch, 0, 0.01, 0.7, 1, 1, 2, 100);
    sampling->top_p = (float)PICK(batch, 1, 1, 0.93, 0.47, 0.011);
    sampling->top_k = (int)PICK(batch, 0, 0, 0, 1, 3, 50, 1100, count - 1, count);
    sampling->min_p = (float)PICK(batch, 0, 0, 0, 0.05, 1);
    sampling->repetition_penalty = (float)PICK(batch, 0, 1.3, 0.5);
    sampling->frequency_penalty = (float)PICK(batch, 0, 0.4, -2);
    sampling->presence_penalty = (float)PICK(batch, 0, 1.5);
    sampling->logprobs_mode = random_below(&batch->random, 4);
    if (PICK(batch, 0, 0, 1))
        add_edits(batch, row);
    if (PICK(batch, 0, 0, 1))
        add_mask(batch, row);
    if (PICK(batch, 0, 0, 0, 0, 1)) {
        output->target = random_below(&batch->random, count);
        output->sampling = (struct sampling){0};
    }
}

static void run(struct batch *batch, struct columns rows)
{
    const size_t stride = batch->args.stride;
    struct sampler_args args = batch->args;
    args.first_output = rows.first;
    args.rows = rows.count;
    args.seating.seats += rows.first;
    args.results += rows.first;
    for (int i = 0; i < rows.count; i++)
        args.results[i] = (struct scored_token){.top = batch->tops + (rows.first + i) * stride};
    gpu_copy(gpu, args.logits, batch->logits + rows.first * stride,
             rows.count * stride * sizeof(float));
    cuda_sampler_run(gpu, &args);

    struct error error = {0};
    gpu_finish(gpu);
    if (!gpu_check(gpu, &error))
        fail_msg("%s", error.message);
}

static void assert_near(float ours, float theirs)
{
    if (!(fabs((double)ours - theirs) <= 1e-5 + 3e-7 * fabsf(theirs)))
        fail_msg("%.9g is not %.9g", ours, theirs);
}

/* Returns the fault. */
static enum sampling_fault assert_as_on_cpu(const struct batch *batch, int row)
{
    const size_t stride = batch->args.stride;
    float *logits = memory_alloc(1 + SAMPLER_SCRATCH_ROWS, stride * sizeof(float));
    memcpy(logits, batch->logits + row * stride, stride * sizeof(float));
    struct scored_token theirs = {.top = memory_alloc(stride, sizeof(struct token_value))};
    sampler_run((struct sampler){logits, count_of(batch, row), logits + stride,
                                 select_kernels(&(struct error){0}), batch->tables->edits},
                &batch->tables->outputs[row], &theirs);

    const struct scored_token *ours = &batch->tables->results[row];
    assert_int_equal(ours->fault, theirs.fault);
    assert_int_equal(ours->token, theirs.token);
    assert_int_equal(ours->rank, theirs.rank);
    assert_near(ours->logprob, theirs.logprob);
    assert_int_equal(ours->top_count, theirs.top_count);
    for (int i = 0; i < ours->top_count; i++) {
        assert_int_equal(ours->top[i].token, theirs.top[i].token);
        assert_near(ours->top[i].value, theirs.top[i].value);
    }
    free(theirs.top);
    free(logits);
    return theirs.fault;
}

/* Returns a bit for each fault that came up. */
static int compare_rounds(int rounds, int rows, int vocab_size)
{
    int faults = 0;
    struct batch batch = batch_create(rows, vocab_size);
    for (int round = 0; round < rounds; round++) {
        for (int row = 0; row < rows; row++)
            randomize_row(&batch, row, (round * rows + row) % LANDSCAPES);
        run(&batch, (struct columns){0, rows});
        for (int row = 0; row < rows; row++)
            faults |= 1 << assert_as_on_cpu(&batch, row);
    }
    batch_free(&batch);
    return faults;
}

TEST(small_vocabularies_give_the_cpus_answers)
{
    const int rounds = 30;
    const int faults = compare_rounds(rounds, MOST_ROWS, 5) |
                       compare_rounds(rounds, MOST_ROWS, LOGITS_RUN) |
                       compare_rounds(rounds, MOST_ROWS, 5 * LOGITS_RUN + 7);
    assert_int_equal(faults, 1 << FAULT_NONE | 1 << FAULT_NOT_FINITE | 1 << FAULT_NO_TOKEN);
}

TEST(large_vocabularies_give_the_cpus_answers)
{
    compare_rounds(2, MOST_ROWS, 128256);
    compare_rounds(1, LANDSCAPES, SAMPLER_THREADS * LOGITS_RUN + 999);
}

TEST(a_whole_vocabulary_is_listed_in_order)
{
    struct batch batch = batch_create(WITH_INFINITY, 50257);
    for (int row = 0; row < batch.args.rows; row++) {
        randomize_row(&batch, row, row);
        batch.tables->outputs[row].logprobs = count_of(&batch, row) - row % 2;
        batch.tables->outputs[row].sampling.top_p = 1;
    }
    run(&batch, (struct columns){0, batch.args.rows});
    for (int row = 0; row < batch.args.rows; row++)
        assert_as_on_cpu(&batch, row);
    batch_free(&batch);
}

TEST(a_row_gets_the_same_bits_alone)
{
    struct batch batch = batch_create(2 * WITH_INFINITY, 128256);
    for (int row = 0; row < batch.args.rows; row++) {
        randomize_row(&batch, row, row % WITH_INFINITY);
        batch.tables->outputs[row].logprobs = 3;
    }
    run(&batch, (struct columns){0, batch.args.rows});
    for (int row = 0; row < batch.args.rows; row++) {
        const struct scored_token *result = &batch.tables->results[row], together = *result;
        struct token_value top[3];
        memcpy(top, together.top, sizeof top);
        run(&batch, (struct columns){row, 1});
        assert_memory_equal(result, &together, offsetof(struct scored_token, top_count));
        assert_memory_equal(result->top, top, sizeof top);
    }
    batch_free(&batch);
}

TEST(a_chunks_last_output_is_its_last_drawn)
{
    struct batch batch = batch_create(3 * CHUNK_ROWS, 1000);
    for (int row = 0; row < batch.args.rows; row++)
        randomize_row(&batch, row, SPREAD);
    for (int row = batch.args.rows - 1; row >= 0; row--)
        run(&batch, (struct columns){row, 1});
    for (int chunk = 0; chunk < 3; chunk++)
        assert_int_equal(batch.tables->last_drawn[batch.tables->chunks[chunk].slot],
                         batch.tables->results[(chunk + 1) * CHUNK_ROWS - 1].token);
    batch_free(&batch);
}

/* Little enough for compute-sanitizer. */
TEST(each_landscape_briefly)
{
    compare_rounds(1, 2 * LANDSCAPES, 2 * LOGITS_RUN + 7);
    compare_rounds(1, 3, 20000);
}

/* An argument is a pattern for the tests to run. */
int main(int argc, char **argv)
{
    struct error error = {0};
    gpu = gpu_open(0, &error);
    if (!gpu) {
        print_error("%s\n", error.message);
        return 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_vocabularies_give_the_cpus_answers),
        cmocka_unit_test(large_vocabularies_give_the_cpus_answers),
        cmocka_unit_test(a_whole_vocabulary_is_listed_in_order),
        cmocka_unit_test(a_row_gets_the_same_bits_alone),
        cmocka_unit_test(a_chunks_last_output_is_its_last_drawn),
        cmocka_unit_test(each_landscape_briefly),
    };
    cmocka_set_test_filter(argv[1]);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    gpu_close(gpu);
    return failures;
}
