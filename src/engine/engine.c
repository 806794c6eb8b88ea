/* Loads and frees an engine, and tells about it. */
#include "engine/engine.h"

#include "base/thread.h"
#include "engine/engine_state.h"
#include "engine/ranks.h"
#include "engine/towers.h"

enum {
    LAST_STEP_SECONDS = 3 /* that ranks get to finish their steps, when the engine is freed */
};

static void release(struct engine *engine)
{
    if (engine->handover)
        handover_free(engine->handover, &engine->inbox);
    if (engine->scheduler)
        scheduler_free(engine->scheduler);
    for (int i = 0; i < engine->batch_count; i++)
        batch_free(&engine->batches[i]);
    free(engine->batches);
    array_free(&engine->aborted);
    if (engine->runner.ranks)
        ranks_free(engine->runner.ranks);
    if (engine->runner.towers)
        towers_free(engine->runner.towers);
    runner_free(&engine->runner);
    if (engine->speculation)
        speculation_free(engine->speculation);
    free(engine);
}

static int count_batches(const struct runner *runner, const struct engine_options *options)
{
    if (runner_runs_ahead(runner, options->pipeline_parallel_size))
        return MAX_QUEUED_STEPS;
    if (runner->ranks)
        return MAX_OF(options->pipeline_parallel_size, 1);
    return runner->backend->table->collect ? 1 : MAX_OF(options->steps_in_flight, 1);
}

static bool load_models(struct engine *engine, struct engine_options options, struct error *error)
{
    if (options.speculation.method != DRAFT_NOTHING) {
        engine->speculation = speculation_create(&options, &engine->runner, error);
        if (!engine->speculation)
            return false;
    }
    return (ranks_wanted(&options) > 1 ? ranks_load : runner_load)(&engine->runner, &options,
                                                                   error) &&
           towers_load(&engine->runner, &options, error) &&
           (!engine->speculation || speculation_start(engine->speculation, error));
}

struct engine *engine_create(const struct engine_options *options, struct error *error)
{
    struct engine *engine = memory_alloc(1, sizeof *engine);
    if (!load_models(engine, *options, error)) {
        release(engine);
        return NULL;
    }

    const struct plan *plan = &engine->runner.plan;
    const struct paging paging = runner_paging(&engine->runner, options);
    engine->scheduler = scheduler_create(paging);
    if (engine->speculation)
        engine->scheduler->totals.most_drafts = speculation_most_drafts(engine->speculation);
    engine->scheduler->totals.cache_is_fp8 = engine->runner.backend->cache_is_fp8;
    engine->scheduler->stages = options->pipeline_parallel_size;
    engine->scheduler->embeddings.width = paging.limits.given_width;
    if (engine->runner.towers)
        engine->scheduler->embeddings.max_bytes = towers_cache_bytes(engine->runner.towers);
    engine->honours_priority =
        options->scheduling_policy && strcmp(options->scheduling_policy, "priority") == 0;

    engine->batch_count = count_batches(&engine->runner, options);
    engine->batches = memory_alloc(engine->batch_count, sizeof *engine->batches);
    for (int i = 0; i < engine->batch_count; i++) {
        engine->batches[i] = batch_create(&paging.limits);
        if (!plan->head.matrix)
            batch_add_vectors(&engine->batches[i], &paging.limits, plan);
    }

    engine->inbox = EMPTY_MAILBOX;
    pthread_mutex_init(&engine->bell_lock, NULL);
    pthread_mutex_init(&engine->scheduler_lock, NULL);
    pthread_cond_init(&engine->bell, NULL);
    if (options->transfer.lends || options->transfer.borrows) {
        engine->handover = handover_create(&engine->runner, engine->scheduler, options,
                                           (struct courier){inbox_post, engine}, error);
        if (!engine->handover) {
            release(engine);
            return NULL;
        }
    }

    if (!thread_start(&engine->thread, loop_run, engine, error)) {
        release(engine);
        return NULL;
    }
    return engine;
}

void engine_free(struct engine *engine)
{
    engine->runner.interrupted = true;
    if (engine->speculation)
        speculation_interrupt(engine->speculation);
    pthread_mutex_lock(&engine->bell_lock);
    engine->stopping = true;
    pthread_cond_signal(&engine->bell);
    pthread_mutex_unlock(&engine->bell_lock);

    struct timespec patience;
    clock_gettime(CLOCK_REALTIME, &patience);
    patience.tv_sec += LAST_STEP_SECONDS;
    if (pthread_timedjoin_np(engine->thread, NULL, &patience) != 0) {
        if (engine->runner.ranks)
            ranks_abandon(engine->runner.ranks);
        pthread_join(engine->thread, NULL);
    }
    release(engine);
}

void engine_log_sizes(const struct engine *engine)
{
    if (engine->runner.ranks)
        ranks_log_sizes(engine->runner.ranks);
    runner_log_sizes(&engine->runner);
    if (engine->runner.towers)
        towers_log_sizes(engine->runner.towers);
    if (engine->speculation)
        speculation_log(engine->speculation);
}

bool engine_check(const struct engine *engine, struct error *error)
{
    if (engine->has_failed)
        return error_fail(error, ERROR_UNAVAILABLE, "%s", engine->failure.message);
    return !engine->runner.ranks || ranks_check(engine->runner.ranks, error);
}

bool engine_may_fail(const struct engine *engine)
{
    return engine->runner.ranks || engine->runner.backend->table->check;
}

bool engine_has_ranks(const struct engine *engine)
{
    return engine->runner.ranks != NULL;
}

const char *engine_description(const struct engine *engine)
{
    return engine->runner.backend->description;
}

bool engine_is_on_gpu(const struct engine *engine)
{
    return engine->runner.backend->own_memory > 0;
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

const struct senses *engine_senses(const struct engine *engine)
{
    return engine->runner.plan.senses;
}

int engine_max_picture_tokens(const struct engine *engine)
{
    return engine->runner.towers ? towers_max_picture_tokens(engine->runner.towers) : 0;
}

size_t engine_spare_memory(const struct engine *engine)
{
    return engine->runner.spare_memory;
}

size_t engine_spare_host_memory(const struct engine *engine)
{
    return runner_spare_host_memory(&engine->runner);
}

struct adapter *adapter_open(const struct engine *engine, const char *folder, struct error *error)
{
    return runner_open_adapter(&engine->runner, folder, error);
}

struct side_channel engine_side_channel(const struct engine *engine)
{
    return desk_side_channel(handover_desk(engine->handover));
}

static void forget_drafts(void *context)
{
    speculation_forget(context);
}

void engine_reset_prefix_cache(struct engine *engine)
{
    pthread_mutex_lock(&engine->scheduler_lock);
    paging_forget(&engine->scheduler->paging);
    embeddings_forget(&engine->scheduler->embeddings);
    pthread_mutex_unlock(&engine->scheduler_lock);
    if (engine->speculation)
        inbox_post(engine, (struct errand){forget_drafts, engine->speculation});
}

struct engine_stats engine_stats(struct engine *engine)
{
    pthread_mutex_lock(&engine->scheduler_lock);
    struct engine_stats stats = scheduler_stats(engine->scheduler);
    if (engine->handover)
        stats.transfers = handover_stats(engine->handover);
    pthread_mutex_unlock(&engine->scheduler_lock);
    stats.postponed_draws = engine->rationing.postponed_draws;
    if (engine->runner.ranks)
        ranks_add_stats(engine->runner.ranks, &stats);
    return stats;
}
