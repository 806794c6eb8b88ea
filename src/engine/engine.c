/* The engine's thread: it takes requests from an inbox, and turns the scheduler and the runner. */
#include "engine/engine.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/thread.h"
#include "engine/handover.h"
#include "engine/pacing.h"
#include "engine/pooling.h"
#include "engine/ranks.h"
#include "engine/rationing.h"
#include "engine/request.h"
#include "engine/speculation.h"
#include "engine/towers.h"

enum {
    LAST_STEP_SECONDS = 3 /* that ranks get to finish their steps, when the engine is freed */
};

struct engine {
    struct runner runner;
    pthread_t thread;
    bool honours_priority;
    _Atomic uint64_t last_id;

    /* Its errands run with the scheduler's lock. Listeners may post more. */
    struct mailbox inbox;
    pthread_mutex_t bell_lock;
    pthread_cond_t bell;
    bool has_mail, stopping;

    /* Never held while the model runs, so other threads wait for it only briefly. */
    pthread_mutex_t scheduler_lock;
    struct scheduler *scheduler;
    ARRAY(uint64_t)
    aborted; /* by the errands of one reading, since each search takes the whole queue */
    struct pacing pacing;
    struct rationing rationing;
    struct handover *handover;       /* or NULL */
    struct speculation *speculation; /* likewise; only the engine's thread changes it */

    struct batch *batches; /* a ring */
    int batch_count, oldest, in_flight;
    double last_completion;

    struct error failure; /* of the device; other threads read it only once it `has_failed` */
    _Atomic bool has_failed;
};

static void post(void *context, struct errand errand)
{
    struct engine *engine = context;
    mailbox_post(&engine->inbox, errand);
    pthread_mutex_lock(&engine->bell_lock);
    engine->has_mail = true;
    pthread_cond_signal(&engine->bell);
    pthread_mutex_unlock(&engine->bell_lock);
}

static void abort_requests(struct engine *engine)
{
    scheduler_abort(engine->scheduler, engine->aborted.items, engine->aborted.count);
    for (size_t i = 0; engine->handover && i < engine->aborted.count; i++)
        desk_recall(handover_desk(engine->handover), engine->aborted.items[i]);
    array_free(&engine->aborted);
}

/* Returns false when the engine should stop. */
static bool read_inbox(struct engine *engine, bool wait)
{
    pthread_mutex_lock(&engine->bell_lock);
    while (wait && !engine->has_mail && !engine->stopping)
        pthread_cond_wait(&engine->bell, &engine->bell_lock);
    engine->has_mail = false;
    const bool stopping = engine->stopping;
    pthread_mutex_unlock(&engine->bell_lock);

    pthread_mutex_lock(&engine->scheduler_lock);
    mailbox_run(&engine->inbox);
    if (engine->aborted.count > 0)
        abort_requests(engine);
    pthread_mutex_unlock(&engine->scheduler_lock);
    return !stopping;
}

/* Returns whether the step's results are good. */
static bool collect_step(struct engine *engine, struct batch *batch)
{
    const struct runner *runner = &engine->runner;
    if ((!runner->ranks && !runner_collect(runner, &engine->failure)) ||
        (runner->towers && !towers_check(runner->towers, &engine->failure)))
        engine->has_failed = true;
    return (!runner->ranks || ranks_collect(runner->ranks, batch)) && !engine->has_failed;
}

static void complete_step(struct engine *engine)
{
    struct batch *batch = &engine->batches[engine->oldest];
    const bool lost = !collect_step(engine, batch);

    /* A step that was queued behind another began only when that ended. */
    const bool queues = runner_runs_ahead(&engine->runner, engine->scheduler->stages);
    const double start = queues ? MAX_OF(batch->start, engine->last_completion) : batch->start;
    engine->last_completion = clock_seconds();
    const double seconds = engine->last_completion - start;
    pacing_record(&engine->pacing, batch, seconds);
    rationing_pass_time(&engine->rationing, seconds);
    if (engine->speculation)
        speculation_record(engine->speculation, batch, seconds);

    pthread_mutex_lock(&engine->scheduler_lock);
    if (lost || engine->runner.interrupted)
        scheduler_end_all(engine->scheduler, lost ? FINISH_LOST : FINISH_ABORT);
    scheduler_complete(engine->scheduler, batch);
    pthread_mutex_unlock(&engine->scheduler_lock);
    engine->oldest = (engine->oldest + 1) % engine->batch_count;
    engine->in_flight--;
}

static void complete_all_but(struct engine *engine, int newest)
{
    while (engine->in_flight > newest)
        complete_step(engine);
}

static void start_step(struct engine *engine, struct batch *batch)
{
    struct ranks *ranks = engine->runner.ranks;
    const bool is_late = batch->step->is_steered_late;
    if (!is_late)
        rationing_steer(&engine->rationing, batch);
    if (ranks)
        ranks_submit(ranks, batch);
    else
        runner_run(&engine->runner, batch);
    engine->in_flight++;
    if (!is_late)
        return;

    /* The masks are made while the device runs the layers. */
    complete_all_but(engine, 1);
    rationing_steer(&engine->rationing, batch);
    if (ranks)
        ranks_submit(ranks, batch);
    else
        runner_sample(&engine->runner, batch);
}

/* Drafts follow a sequence's last token, so while they pay, a device does not run ahead. */
static void speculate(struct engine *engine)
{
    if (!speculation_weigh(engine->speculation, engine->scheduler))
        return;
    if (engine->scheduler->stages <= 1 && engine->in_flight > 0) {
        complete_all_but(engine, 0);
        speculation_weigh(engine->speculation, engine->scheduler);
    }
    if (!speculation_propose(engine->speculation, &engine->failure))
        engine->has_failed = true;
}

static bool submit_step(struct engine *engine)
{
    if (engine->speculation && !engine->has_failed)
        speculate(engine);
    struct batch *batch =
        &engine->batches[(engine->oldest + engine->in_flight) % engine->batch_count];
    pthread_mutex_lock(&engine->scheduler_lock);
    bool filled = scheduler_schedule(engine->scheduler, batch, pacing_tokens(&engine->pacing));
    pthread_mutex_unlock(&engine->scheduler_lock);
    batch->start = clock_seconds();
    if (filled)
        start_step(engine, batch);
    return filled;
}

/* That of the first sequence which waits, unless a less urgent one is halfway through a piece in
 * the same tower: were that dropped, it might never finish. Only this thread changes the
 * scheduler's sequences, so it may read them without the lock. */
static struct tower_order next_tower_order(const struct engine *engine)
{
    struct tower_order first = {0};
    const struct sequence *sequence;
    TAILQ_FOREACH (sequence, &engine->scheduler->lists[SEQUENCE_RUNNING], in_list) {
        const int item = sequence_missing_item(sequence);
        if (item == NO_ITEM)
            continue;
        const struct tower_order order = {sequence->embeddings[item],
                                          &sequence->request.media->items.items[item],
                                          sequence->request.adapter};
        first = first.embedding ? first : order;
        if (media_tower_of(order.item->kind) == media_tower_of(first.item->kind) &&
            towers_have_begun(engine->runner.towers, order))
            return order;
    }
    return first;
}

/* Gives the towers a turn if they have work, and returns whether they had. It is at least as long
 * as the language model's, which began at `start`, so other prompts cannot starve them. */
static bool turn_to_towers(struct engine *engine, double start)
{
    if (!engine->runner.towers)
        return false;
    if (!next_tower_order(engine).embedding) {
        towers_rest(engine->runner.towers);
        return false;
    }
    complete_all_but(engine, 0);

    const double begun = clock_seconds();
    const double end = begun + MAX_OF(pacing_seconds(&engine->pacing), begun - start);
    int finished = 0;
    for (struct tower_order order; clock_seconds() < end && !engine->runner.interrupted &&
                                   (order = next_tower_order(engine)).embedding;) {
        towers_advance(engine->runner.towers, order, end);
        finished += embedding_is_whole(order.embedding);
    }

    pthread_mutex_lock(&engine->scheduler_lock);
    engine->scheduler->totals.media.tower_items += finished;
    engine->scheduler->totals.media.tower_seconds += clock_seconds() - begun;
    pthread_mutex_unlock(&engine->scheduler_lock);
    return true;
}

static void *run(void *context)
{
    struct engine *engine = context;
    for (bool idle = true; read_inbox(engine, idle);) {
        const double start = clock_seconds();
        const bool submitted = submit_step(engine);
        idle = !turn_to_towers(engine, start) && engine->in_flight == 0;
        if (engine->handover)
            handover_note_idleness(engine->handover, idle);
        if (engine->in_flight > 0 && (!submitted || engine->in_flight == engine->batch_count))
            complete_step(engine);
    }
    complete_all_but(engine, 0);
    return NULL;
}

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
                                           (struct courier){post, engine}, error);
        if (!engine->handover) {
            release(engine);
            return NULL;
        }
    }

    if (!thread_start(&engine->thread, run, engine, error)) {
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

/* What an errand about one request needs. The errand frees it. */
struct letter {
    struct engine *engine;
    uint64_t id;
    struct sequence_list samples;
    struct lease lease;
    struct error cause; /* if there is no lease */
};

static struct letter *new_letter(struct engine *engine, uint64_t id)
{
    struct letter *letter = memory_alloc(1, sizeof *letter);
    *letter = (struct letter){engine, id};
    TAILQ_INIT(&letter->samples);
    return letter;
}

static void add_samples(void *context)
{
    struct letter *letter = context;
    for (struct sequence *sequence; (sequence = TAILQ_FIRST(&letter->samples));) {
        TAILQ_REMOVE(&letter->samples, sequence, in_list);
        if (sequence->request.lends || sequence->request.borrows)
            handover_add(letter->engine->handover, sequence);
        else
            scheduler_add(letter->engine->scheduler, sequence);
    }
    free(letter);
}

uint64_t engine_submit(struct engine *engine, const struct engine_request *request,
                       struct error *error)
{
    if (!request_check(engine, request, error))
        return 0;
    struct engine_request settled = *request;
    settled.priority = engine->honours_priority ? request->priority : 0;

    const uint64_t id = ++engine->last_id;
    struct letter *letter = new_letter(engine, id);
    for (int sample = 0; sample < MAX_OF(request->samples, 1); sample++) {
        struct sequence *sequence = request->inputs
                                        ? pooling_create(&settled, id, sample, &engine->runner.plan)
                                        : sequence_create(&settled, id, sample);
        TAILQ_INSERT_TAIL(&letter->samples, sequence, in_list);
    }
    post(engine, (struct errand){add_samples, letter});
    return id;
}

static void note_abort(void *context)
{
    struct letter *letter = context;
    array_push(&letter->engine->aborted, letter->id);
    free(letter);
}

void engine_abort(struct engine *engine, uint64_t id)
{
    post(engine, (struct errand){note_abort, new_letter(engine, id)});
}

static void borrow(void *context)
{
    struct letter *letter = context;
    handover_borrow(letter->engine->handover, letter->id,
                    letter->cause.kind ? NULL : &letter->lease, &letter->cause);
    free(letter);
}

void engine_borrow(struct engine *engine, uint64_t id, const struct lease *lease,
                   const struct error *cause)
{
    struct letter *letter = new_letter(engine, id);
    if (lease)
        letter->lease = *lease;
    else
        letter->cause = *cause;
    post(engine, (struct errand){borrow, letter});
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
        post(engine, (struct errand){forget_drafts, engine->speculation});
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
