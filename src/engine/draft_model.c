/* Loads the draft model, and runs it in rounds: a step for each draft. */
#include "engine/draft_model.h"

#include "base/clock.h"
#include "base/machine.h"
#include "engine/pacing.h"
#include "engine/ranks.h"
#include "engine/sizing.h"

enum {
    LEAST_READ_TOKENS = 64,
    MOST_VOCAB_DIFFERENCE = 512, /* by padding and added tokens */
};

struct draft_model {
    struct runner runner;
    struct paging paging;
    struct batch batch;
    struct draft_order **orders; /* for each chunk */
    struct pacing pacing;
};

static bool load_runner(struct runner *runner, const struct engine_options *served,
                        struct error *error)
{
    struct engine_options options = {
        .folder = served->speculation.folder,
        .quantization = served->speculation.quantization,
        .dtype = served->dtype,
        .load_format = served->load_format,
        .pooler = {.runner = "generate"},
        .max_num_seqs = served->max_num_seqs,
        .threads = ranks_threads_in_all(served),
        .skip_sight = true,
        .skip_hearing = true,
        .device = served->device,
        .gpu_memory_utilization =
            served->kv_cache_memory_bytes ? 0 : served->gpu_memory_utilization,
        .enforce_eager = served->enforce_eager,
        .cancelled = served->cancelled,
    };
    if (!runner_plan(runner, &options, error))
        return false;

    const int length = served->speculation.max_model_len ? served->speculation.max_model_len
                                                         : served->max_model_len;
    options.max_model_len = MIN_OF(length, runner->plan.context);
    const struct allowance all = {.free_memory = machine_free_memory()};
    if (!runner_prepare(runner, &options, all, error))
        return false;

    /* Drafts pay only while sequences are few, and this model's tokens are small. */
    struct step_limits *limits = &runner->limits;
    const double alone = (double)sizing_cache_bytes(runner->backend, limits);
    const double given = (double)served->kv_cache_memory_bytes;
    const double share = given > 0 ? MIN_OF(given / 2 / alone, 1.0 / 8) : 1.0 / 8;
    for (int group = 0; group < limits->cache_groups; group++)
        limits->blocks[group] = MAX_OF((int)(limits->blocks[group] * share), 1);
    return runner_load_weights(runner, error);
}

struct draft_model *draft_model_load(const struct engine_options *options, struct error *error)
{
    struct draft_model *model = memory_alloc(1, sizeof *model);
    if (!load_runner(&model->runner, options, error)) {
        error_prefix(error, "the draft model");
        runner_free(&model->runner);
        free(model);
        return NULL;
    }

    static const struct backend_adapter *const no_adapters[] = {NULL};
    const struct step_limits *limits = &model->runner.limits;
    model->paging = runner_paging(&model->runner, options);
    paging_init(&model->paging);
    model->batch = batch_create(limits);
    model->batch.adapters = no_adapters;
    model->orders = memory_alloc(limits->sequences, sizeof(struct draft_order *));
    return model;
}

void draft_model_free(struct draft_model *model)
{
    free(model->orders);
    batch_free(&model->batch);
    paging_free(&model->paging);
    runner_free(&model->runner);
    free(model);
}

struct runner *draft_model_runner(struct draft_model *model)
{
    return &model->runner;
}

bool draft_model_check(const struct draft_model *model, const struct plan *served,
                       struct error *error)
{
    const int own = model->runner.plan.vocab_size;
    return abs(own - served->vocab_size) <= MIN_OF(MOST_VOCAB_DIFFERENCE, own / 4) ||
           error_fail(error, ERROR_INVALID,
                      "the draft model has %d tokens and the served one %d; they must share a "
                      "tokenizer",
                      own, served->vocab_size);
}

void draft_model_release(struct draft_model *model, struct shadow *shadow)
{
    paging_release(&model->paging, &shadow->pages);
    pages_free(&shadow->pages);
}

void draft_model_forget(struct draft_model *model)
{
    paging_forget(&model->paging);
}

double draft_model_reading_seconds(const struct draft_model *model, const struct sequence *sequence,
                                   const struct shadow *shadow)
{
    const int read = shadow->pages.tokens ? shadow->computed : sequence->cached_tokens;
    return (sequence->known - read) * model->pacing.token_seconds;
}

/* Returns whether there is room for the sequence with its drafts. */
static bool prepare(struct draft_model *model, struct draft_order *order)
{
    struct sequence *sequence = order->sequence;
    struct shadow *shadow = order->shadow;
    struct paging *paging = &model->paging;
    const int length = sequence->known + order->wanted - 1;
    if (length > paging->limits.sequence_length)
        return false;
    if (!shadow->pages.tokens) {
        shadow->pages = pages_create(paging, sequence->tokens, sequence_limit(sequence));
        shadow->pages.root = sequence->pages.root; /* so that a salt holds here too */
        shadow->computed = paging_reuse(paging, &shadow->pages, sequence->known - 1);
    }

    shadow->computed = MIN_OF(shadow->computed, sequence->known - 1);
    paging_commit(paging, &shadow->pages, shadow->computed);
    steering_settle(&sequence->steering, sequence->tokens, sequence->known);
    return paging_has_room(paging, &shadow->pages, length);
}

/* The served model may have tokens that this one lacks. Any other in their place spoils no more
 * than a guess. */
static int32_t own_token(const struct draft_model *model, int32_t token)
{
    return MIN_OF(token, model->runner.plan.vocab_size - 1);
}

static void add_draw(struct draft_model *model, struct sequence *sequence, int length)
{
    struct step *step = model->batch.step;
    const int output = step->output_count++;
    step_outputs(step)[output] =
        (struct step_output){step->token_count - 1, TOKEN_TO_DRAW, NO_LOGPROBS,
                             length - sequence->request.prompt_length, sequence->request.sampling};
    step = model->batch.step = steering_write(&sequence->steering, sequence->tokens, step, output);

    const struct step_edits edits = step_outputs(step)[output].edits;
    for (size_t i = edits.first; i < STEP_MASK_AT(edits); i++)
        step_edits(step)[i].token = own_token(model, step_edits(step)[i].token);
}

/* Adds what the model has not yet read, up to `room` tokens. */
static void add_chunk(struct draft_model *model, struct draft_order *order, int room)
{
    struct step *step = model->batch.step;
    struct shadow *shadow = order->shadow;
    const int length = order->sequence->known + order->made;
    const int count = MIN_OF(length - shadow->computed, room);
    if (count <= 0 || step->chunk_count == model->paging.limits.sequences ||
        !paging_grow(&model->paging, &shadow->pages, shadow->computed + count)) {
        order->wanted = order->made;
        return;
    }

    const int index = step->chunk_count++;
    struct step_chunk *chunk = &step_chunks(step)[index];
    *chunk = (struct step_chunk){
        .slot = index,
        .first_token = step->token_count,
        .token_count = count,
        .first_output = step->output_count,
        .output_count = shadow->computed + count == length,
        .past = shadow->computed,
    };
    paging_add_tables(&model->paging, &shadow->pages, step, chunk);
    for (int i = chunk->past; i < chunk->past + count; i++)
        step_tokens(step)[step->token_count++] =
            (struct step_token){own_token(model, order->sequence->tokens[i]), i, index};

    model->orders[index] = order;
    shadow->computed += count;
    if (chunk->output_count > 0)
        add_draw(model, order->sequence, length);
    else
        order->wanted = order->made;
}

/* Sequences that have caught up go first. */
static bool fill_round(struct draft_model *model, struct draft_order *orders, int count)
{
    const int paced = MAX_OF(pacing_tokens(&model->pacing), LEAST_READ_TOKENS + count);
    const int budget = MIN_OF(paced, model->paging.limits.tokens);
    step_clear(model->batch.step);
    model->batch.prefill_tokens = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (struct draft_order *order = orders; order < orders + count; order++) {
            const int unread = order->sequence->known + order->made - order->shadow->computed;
            if (order->made == order->wanted || unread == 0 || (unread > 2) != pass)
                continue;
            const int before = model->batch.step->token_count;
            add_chunk(model, order, budget - before);
            model->batch.prefill_tokens += pass ? model->batch.step->token_count - before : 0;
        }
    }
    batch_make_room_for_tops(&model->batch);
    return model->batch.step->token_count > 0;
}

static void take_results(struct draft_model *model)
{
    const struct step *step = model->batch.step;
    for (int i = 0; i < step->chunk_count; i++) {
        if (step_chunks(step)[i].output_count == 0)
            continue;
        const struct scored_token *drawn = &model->batch.results[step_chunks(step)[i].first_output];
        struct draft_order *order = model->orders[i];
        struct sequence *sequence = order->sequence;
        const int length = sequence->known + order->made + 1;
        sequence->tokens[length - 1] = drawn->token;
        if (drawn->fault == FAULT_NONE && !steering_is_slow(&sequence->steering) &&
            steering_admits(&sequence->steering, sequence->tokens, length))
            order->made++;
        else
            order->wanted = order->made;
    }
}

double draft_model_guess(struct draft_model *model, struct draft_order *orders, int count,
                         struct error *error)
{
    for (int i = 0; i < count; i++)
        orders[i].wanted = prepare(model, &orders[i]) ? orders[i].wanted : 0;

    double total = 0;
    int rounds = 0;
    for (double start = clock_seconds(); fill_round(model, orders, count);
         start = clock_seconds()) {
        runner_run(&model->runner, &model->batch);
        if (!runner_collect(&model->runner, error) || model->runner.interrupted)
            return 0;
        take_results(model);

        const double seconds = clock_seconds() - start;
        if (model->batch.prefill_tokens >= LEAST_READ_TOKENS)
            pacing_record(&model->pacing, &model->batch, seconds);
        if (model->batch.prefill_tokens == 0) {
            total += seconds;
            rounds++;
        }
    }
    return rounds > 0 ? total / rounds : 0;
}
