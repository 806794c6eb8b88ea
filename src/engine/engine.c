/* The engine's thread: it takes requests from an inbox, and turns the scheduler and the runner. */
#include "engine/engine.h"

#include <pthread.h>

#include "base/clock.h"
#include "engine/pacing.h"
#include "engine/pooling.h"
#include "engine/ranks.h"

struct engine {
    struct runner runner;
    pthread_t thread;
    bool honours_priority;
    _Atomic uint64_t last_id;

    /* Never held while a listener runs, so listeners may submit and abort. */
    pthread_mutex_t inbox_lock;
    pthread_cond_t inbox_filled;
    struct sequence_list arrivals;
    ARRAY(uint64_t) aborts;
    bool stopping;

    /* Never held while the model runs, so other threads wait for it only briefly. */
    pthread_mutex_t scheduler_lock;
    struct scheduler *scheduler;
    struct pacing pacing;

    struct batch *batches; /* a ring */
    int batch_count, oldest, in_flight;
};

/* Returns false when the engine should stop. */
static bool read_inbox(struct engine *engine, bool wait)
{
    pthread_mutex_lock(&engine->inbox_lock);
    while (wait && TAILQ_EMPTY(&engine->arrivals) && !engine->aborts.count && !engine->stopping)
        pthread_cond_wait(&engine->inbox_filled, &engine->inbox_lock);
    struct sequence_list arrivals = TAILQ_HEAD_INITIALIZER(arrivals);
    TAILQ_CONCAT(&arrivals, &engine->arrivals, in_list);
    uint64_t *aborts = engine->aborts.items;
    size_t abort_count = engine->aborts.count;
    memset(&engine->aborts, 0, sizeof engine->aborts);
    bool stopping = engine->stopping;
    pthread_mutex_unlock(&engine->inbox_lock);

    pthread_mutex_lock(&engine->scheduler_lock);
    for (struct sequence *sequence; (sequence = TAILQ_FIRST(&arrivals));) {
        TAILQ_REMOVE(&arrivals, sequence, in_list);
        scheduler_add(engine->scheduler, sequence);
    }
    for (size_t i = 0; i < abort_count; i++)
        scheduler_abort(engine->scheduler, aborts[i]);
    pthread_mutex_unlock(&engine->scheduler_lock);
    free(aborts);
    return !stopping;
}

static bool submit_step(struct engine *engine)
{
    struct batch *batch =
        &engine->batches[(engine->oldest + engine->in_flight) % engine->batch_count];
    pthread_mutex_lock(&engine->scheduler_lock);
    bool filled = scheduler_schedule(engine->scheduler, batch, pacing_tokens(&engine->pacing));
    pthread_mutex_unlock(&engine->scheduler_lock);
    if (!filled)
        return false;

    batch->start = clock_seconds();
    if (engine->runner.ranks)
        ranks_submit(engine->runner.ranks, batch);
    else
        runner_run(&engine->runner, batch);
    engine->in_flight++;
    return true;
}

static void complete_step(struct engine *engine)
{
    struct batch *batch = &engine->batches[engine->oldest];
    const bool lost = engine->runner.ranks && !ranks_collect(engine->runner.ranks, batch);
    pacing_record(&engine->pacing, batch, clock_seconds() - batch->start);

    pthread_mutex_lock(&engine->scheduler_lock);
    if (lost || engine->runner.interrupted)
        scheduler_end_all(engine->scheduler, lost ? FINISH_LOST : FINISH_ABORT);
    scheduler_complete(engine->scheduler, batch);
    pthread_mutex_unlock(&engine->scheduler_lock);
    engine->oldest = (engine->oldest + 1) % engine->batch_count;
    engine->in_flight--;
}

static void *run(void *context)
{
    struct engine *engine = context;
    for (bool idle = true; read_inbox(engine, idle);) {
        bool submitted = submit_step(engine);
        idle = engine->in_flight == 0;
        if (!idle && (!submitted || engine->in_flight == engine->batch_count))
            complete_step(engine);
    }
    while (engine->in_flight > 0)
        complete_step(engine);
    return NULL;
}

static void release(struct engine *engine)
{
    if (engine->scheduler)
        scheduler_free(engine->scheduler);
    for (int i = 0; i < engine->batch_count; i++)
        batch_free(&engine->batches[i]);
    free(engine->batches);
    array_free(&engine->aborts);
    if (engine->runner.ranks)
        ranks_free(engine->runner.ranks);
    runner_free(&engine->runner);
    free(engine);
}

struct engine *engine_create(const struct engine_options *options, struct error *error)
{
    struct engine *engine = memory_alloc(1, sizeof *engine);
    if (!(ranks_wanted(options) > 1 ? ranks_load : runner_load)(&engine->runner, options, error)) {
        release(engine);
        return NULL;
    }

    const struct plan *plan = &engine->runner.plan;
    struct paging paging = {engine->runner.limits,
                            .prefix_caching =
                                !options->disable_prefix_caching && !plan->bidirectional};
    for (int group = 0; group < paging.limits.cache_groups; group++)
        paging.windows[group] = plan->cache_groups[group].window;
    engine->scheduler = scheduler_create(paging);
    engine->scheduler->stages = options->pipeline_parallel_size;
    engine->honours_priority =
        options->scheduling_policy && strcmp(options->scheduling_policy, "priority") == 0;

    engine->batch_count = MAX_OF(
        engine->runner.ranks ? options->pipeline_parallel_size : options->steps_in_flight, 1);
    engine->batches = memory_alloc(engine->batch_count, sizeof *engine->batches);
    for (int i = 0; i < engine->batch_count; i++) {
        engine->batches[i] = batch_create(&paging.limits);
        if (!plan->head.matrix)
            batch_add_vectors(&engine->batches[i], &paging.limits, plan);
    }

    TAILQ_INIT(&engine->arrivals);
    pthread_mutex_init(&engine->inbox_lock, NULL);
    pthread_mutex_init(&engine->scheduler_lock, NULL);
    pthread_cond_init(&engine->inbox_filled, NULL);
    int failure = pthread_create(&engine->thread, NULL, run, engine);
    if (failure) {
        error_set(error, ERROR_SYSTEM, "cannot start the engine's thread: %s", strerror(failure));
        release(engine);
        return NULL;
    }
    return engine;
}

void engine_free(struct engine *engine)
{
    engine->runner.interrupted = true;
    pthread_mutex_lock(&engine->inbox_lock);
    engine->stopping = true;
    pthread_cond_signal(&engine->inbox_filled);
    pthread_mutex_unlock(&engine->inbox_lock);
    pthread_join(engine->thread, NULL);
    release(engine);
}

void engine_log_sizes(const struct engine *engine)
{
    if (engine->runner.ranks)
        ranks_log_sizes(engine->runner.ranks);
    runner_log_sizes(&engine->runner);
}

bool engine_check(const struct engine *engine, struct error *error)
{
    return !engine->runner.ranks || ranks_check(engine->runner.ranks, error);
}

bool engine_has_ranks(const struct engine *engine)
{
    return engine->runner.ranks != NULL;
}

int engine_vocab_size(const struct engine *engine)
{
    return engine->runner.plan.vocab_size;
}

int engine_max_model_len(const struct engine *engine)
{
    return engine->runner.limits.sequence_length;
}

int engine_max_loras(const struct engine *engine)
{
    return engine->runner.limits.adapters;
}

struct engine_task engine_task(const struct engine *engine)
{
    const struct plan *plan = &engine->runner.plan;
    return (struct engine_task){&plan->pooler, plan->untrained.count > 0, plan_result_width(plan),
                                plan->token_types, plan->bidirectional};
}

size_t engine_spare_memory(const struct engine *engine)
{
    return engine->runner.spare_memory;
}

struct adapter *adapter_open(const struct engine *engine, const char *folder, struct error *error)
{
    return runner_open_adapter(&engine->runner, folder, error);
}

static bool check_ids(int vocab_size, const int32_t *ids, size_t count, const char *field,
                      struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= 0 && ids[i] < vocab_size)
            continue;
        error_set(error, ERROR_INVALID, "%s: token id %d is out of vocabulary, which is 0 to %d",
                  field, ids[i], vocab_size - 1);
        error_name_field(error, field);
        return false;
    }
    return true;
}

static bool check_rules(int vocab_size, const struct token_rules *rules, struct error *error)
{
    bool ok = check_ids(vocab_size, rules->allowed.items, rules->allowed.count, "allowed_token_ids",
                        error) &&
              check_ids(vocab_size, rules->too_early.items, rules->too_early.count,
                        "stop_token_ids", error);
    for (size_t i = 0; ok && i < rules->biases.count; i++)
        ok = check_ids(vocab_size, &rules->biases.items[i].token, 1, "logit_bias", error);
    for (size_t i = 0; ok && i < rules->bad_words.count; i++) {
        const int_array *word = &rules->bad_words.items[i];
        ok = check_ids(vocab_size, word->items, word->count, "bad_words", error);
    }
    return ok;
}

static bool check_inputs(const struct engine *engine, const struct engine_request *request,
                         int vocab_size, struct error *error)
{
    const struct engine_task task = engine_task(engine);
    if (task.needs_adapter && !request->adapter) {
        error_name_field(error, "model");
        return error_fail(
            error, ERROR_INVALID,
            "The model has no classifier of its own, so `model` must name an adapter.");
    }

    for (int i = 0; i < MAX_OF(request->samples, 1); i++) {
        const struct engine_input *input = &request->inputs[i];
        if (input->length <= input->unpooled || input->length > engine_max_model_len(engine))
            return error_fail(error, ERROR_INVALID, "input %d must have %d to %d tokens, not %d", i,
                              input->unpooled + 1, engine_max_model_len(engine), input->length);
        if (!check_ids(vocab_size, input->ids, input->length, "input", error) ||
            (input->types &&
             !check_ids(task.token_types, input->types, input->length, "token_type_ids", error)))
            return false;
    }
    return true;
}

static bool check_request(const struct engine *engine, const struct engine_request *request,
                          struct error *error)
{
    const struct pooler *pooler = &engine->runner.plan.pooler;
    if ((pooler->task == TASK_GENERATE) == (request->inputs != NULL))
        return error_fail(error, ERROR_UNSUPPORTED, "The model is loaded for the task %s.",
                          pooler_task_name(pooler->task));
    int vocab_size = request->adapter ? request->adapter->vocab_size : engine_vocab_size(engine);
    if (request->inputs)
        return check_inputs(engine, request, vocab_size, error);

    int context = engine_max_model_len(engine);
    if (request->prompt_length == 0) {
        error_set(error, ERROR_INVALID, "The prompt cannot be empty");
        error_name_field(error, "prompt");
        return false;
    }
    if (request->max_tokens > context - request->prompt_length) {
        error_set(error, ERROR_INVALID,
                  "This model's maximum context length is %d tokens, but the prompt has %d and "
                  "max_tokens asks for %d more",
                  context, request->prompt_length, request->max_tokens);
        error_name_field(error, request->prompt_length >= context ? "prompt" : "max_tokens");
        return false;
    }

    return check_ids(vocab_size, request->prompt, request->prompt_length, "prompt", error) &&
           check_ids(vocab_size, request->stop_tokens, request->stop_token_count, "stop_token_ids",
                     error) &&
           (!request->rules || check_rules(vocab_size, request->rules, error));
}

uint64_t engine_submit(struct engine *engine, const struct engine_request *request,
                       struct error *error)
{
    if (!check_request(engine, request, error))
        return 0;
    struct engine_request settled = *request;
    settled.priority = engine->honours_priority ? request->priority : 0;

    const uint64_t id = ++engine->last_id;
    struct sequence_list samples = TAILQ_HEAD_INITIALIZER(samples);
    for (int sample = 0; sample < MAX_OF(request->samples, 1); sample++) {
        struct sequence *sequence = request->inputs
                                        ? pooling_create(&settled, id, sample, &engine->runner.plan)
                                        : sequence_create(&settled, id, sample);
        TAILQ_INSERT_TAIL(&samples, sequence, in_list);
    }

    pthread_mutex_lock(&engine->inbox_lock);
    TAILQ_CONCAT(&engine->arrivals, &samples, in_list);
    pthread_cond_signal(&engine->inbox_filled);
    pthread_mutex_unlock(&engine->inbox_lock);
    return id;
}

void engine_abort(struct engine *engine, uint64_t id)
{
    pthread_mutex_lock(&engine->inbox_lock);
    array_push(&engine->aborts, id);
    pthread_cond_signal(&engine->inbox_filled);
    pthread_mutex_unlock(&engine->inbox_lock);
}

void engine_reset_prefix_cache(struct engine *engine)
{
    pthread_mutex_lock(&engine->scheduler_lock);
    paging_forget(&engine->scheduler->paging);
    pthread_mutex_unlock(&engine->scheduler_lock);
}

struct engine_stats engine_stats(struct engine *engine)
{
    pthread_mutex_lock(&engine->scheduler_lock);
    struct engine_stats stats = scheduler_stats(engine->scheduler);
    pthread_mutex_unlock(&engine->scheduler_lock);
    if (engine->runner.ranks)
        ranks_add_stats(engine->runner.ranks, &stats);
    return stats;
}
