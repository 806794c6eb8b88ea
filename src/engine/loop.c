/* The engine's thread: it turns the scheduler, the runner and the towers. */
#include "base/clock.h"
#include "engine/engine_state.h"
#include "engine/ranks.h"
#include "engine/towers.h"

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

void *loop_run(void *context)
{
    struct engine *engine = context;
    for (bool idle = true; inbox_read(engine, idle);) {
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
