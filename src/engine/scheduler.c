/* Continuous batching with chunked prefill and preemption. */
#include "engine/scheduler.h"

#include <assert.h>
#include <limits.h>

#include "engine/pooling.h"

enum {
    /* Fewer prompt tokens than this cost a step nearly as much, as the weights must be read. */
    MIN_PACED_PREFILL = 16,

    /* Top logprobs in a step, beyond those of one token for each sequence. A GPU needs them pinned,
     * and a whole vocabulary for each token of a step would take gigabytes. */
    MAX_STEP_TOPS = 1 << 24,
};

struct scheduler *scheduler_create(struct paging paging)
{
    static const double step_sizes[] = {1,   8,    16,   32,   64,   128,  256,
                                        512, 1024, 2048, 4096, 8192, 16384};
    assert(paging.limits.sequences <= paging.limits.tokens);
    struct scheduler *scheduler = memory_alloc(1, sizeof *scheduler);
    scheduler->paging = paging;
    paging_init(&scheduler->paging);
    scheduler->totals = (struct engine_stats){.step_tokens = HISTOGRAM_OF(step_sizes),
                                              .block_size = paging.limits.block_size,
                                              .blocks_per_group = paging.limits.blocks[0],
                                              .prefix_caching = paging.prefix_caching};
    for (int state = 0; state < SEQUENCE_STATES; state++)
        TAILQ_INIT(&scheduler->lists[state]);

    embeddings_init(&scheduler->embeddings);
    scheduler->seats = seats_create(paging.limits.adapters);
    scheduler->free_slots = memory_alloc(paging.limits.sequences, sizeof(int));
    for (int slot = paging.limits.sequences - 1; slot >= 0; slot--)
        scheduler->free_slots[scheduler->free_slot_count++] = slot;
    return scheduler;
}

/* Within a priority the queue is in the order of arrival, and the other lists in that of entry. */
static bool precedes(const struct sequence *a, const struct sequence *b, enum sequence_state state)
{
    if (a->request.priority != b->request.priority)
        return a->request.priority < b->request.priority;
    return state == SEQUENCE_QUEUED && (a->id != b->id ? a->id < b->id : a->sample < b->sample);
}

static void enter(struct scheduler *scheduler, struct sequence *sequence, enum sequence_state state)
{
    struct sequence_list *list = &scheduler->lists[state];
    struct sequence *last = TAILQ_LAST(list, sequence_list);
    if (last && precedes(sequence, last, state)) {
        struct sequence *next = TAILQ_FIRST(list);
        while (!precedes(sequence, next, state))
            next = TAILQ_NEXT(next, in_list);
        TAILQ_INSERT_BEFORE(next, sequence, in_list);
    } else {
        TAILQ_INSERT_TAIL(list, sequence, in_list);
    }
    sequence->state = state;
    scheduler->counts[state]++;
    scheduler->newest_id = MAX_OF(scheduler->newest_id, sequence->id);
}

static void leave(struct scheduler *scheduler, struct sequence *sequence)
{
    TAILQ_REMOVE(&scheduler->lists[sequence->state], sequence, in_list);
    scheduler->counts[sequence->state]--;
}

static void move(struct scheduler *scheduler, struct sequence *sequence, enum sequence_state state)
{
    leave(scheduler, sequence);
    enter(scheduler, sequence, state);
}

static void vacate(struct scheduler *scheduler, struct sequence *sequence)
{
    paging_release(&scheduler->paging, &sequence->pages);
    sequence_hold_embeddings(sequence, &scheduler->embeddings, INT_MAX);
    scheduler->free_slots[scheduler->free_slot_count++] = sequence->slot;
    seats_leave(&scheduler->seats, sequence->seat);
    sequence->scheduled = sequence->computed = sequence->drafts = 0;
}

static void retire(struct scheduler *scheduler, struct sequence *sequence)
{
    if (sequence->lending || sequence->receiving)
        scheduler->outside.forget(scheduler->outside.context, sequence);
    if (sequence->state == SEQUENCE_RUNNING || sequence->state == SEQUENCE_FINISHED)
        vacate(scheduler, sequence);
    leave(scheduler, sequence);
    sequence_free(sequence);
}

static void finish(struct scheduler *scheduler, struct sequence *sequence,
                   enum finish_reason reason)
{
    /* The listener may free the media and the grammar's lexicon as soon as it hears. */
    steering_free(&sequence->steering);
    sequence_drop_media(sequence, &scheduler->embeddings);
    sequence_report_finish(sequence, reason);
    if (sequence->steps_in_flight > 0)
        move(scheduler, sequence, SEQUENCE_FINISHED);
    else
        retire(scheduler, sequence);
}

void scheduler_free(struct scheduler *scheduler)
{
    scheduler_end_all(scheduler, FINISH_ABORT);
    assert(scheduler->counts[SEQUENCE_FINISHED] == 0);
    paging_free(&scheduler->paging);
    embeddings_forget(&scheduler->embeddings);
    seats_free(&scheduler->seats);
    free(scheduler->free_slots);
    free(scheduler);
}

void scheduler_add(struct scheduler *scheduler, struct sequence *sequence)
{
    enter(scheduler, sequence, SEQUENCE_QUEUED);
}

void scheduler_add_held(struct scheduler *scheduler, struct sequence *sequence)
{
    enter(scheduler, sequence, SEQUENCE_HELD);
}

void scheduler_resume(struct scheduler *scheduler, struct sequence *sequence)
{
    assert(sequence->state == SEQUENCE_HELD);
    move(scheduler, sequence, SEQUENCE_QUEUED);
}

void scheduler_filled(struct scheduler *scheduler, struct sequence *sequence, bool is_whole)
{
    sequence->is_being_filled = false;
    sequence->steps_in_flight--;
    if (sequence->state == SEQUENCE_FINISHED) {
        retire(scheduler, sequence);
    } else if (is_whole) {
        sequence->scheduled = sequence->computed = sequence->cached_tokens = sequence->known - 1;
        paging_commit(&scheduler->paging, &sequence->pages, sequence->computed);
    } else {
        vacate(scheduler, sequence);
        move(scheduler, sequence, SEQUENCE_QUEUED);
    }
}

static int compare_ids(const void *first, const void *second)
{
    const uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* `ids` are in order, or NULL for all. */
static void end_some(struct scheduler *scheduler, const uint64_t *ids, size_t count,
                     enum finish_reason reason)
{
    for (int state = 0; state < SEQUENCE_FINISHED; state++) {
        for (struct sequence *sequence = TAILQ_FIRST(&scheduler->lists[state]), *next; sequence;
             sequence = next) {
            next = TAILQ_NEXT(sequence, in_list);
            if (!ids || bsearch(&sequence->id, ids, count, sizeof *ids, compare_ids))
                finish(scheduler, sequence, reason);
        }
    }
}

void scheduler_abort(struct scheduler *scheduler, uint64_t *ids, size_t count)
{
    qsort(ids, count, sizeof *ids, compare_ids);
    end_some(scheduler, ids, count, FINISH_ABORT);
}

void scheduler_end_all(struct scheduler *scheduler, enum finish_reason reason)
{
    end_some(scheduler, NULL, 0, reason);
}

void scheduler_propose(struct sequence *sequence, const int32_t *drafts, int count)
{
    if (!sequence_is_decoding(sequence) || sequence->steps_in_flight > 0)
        return;
    const int known = sequence->known;
    steering_settle(&sequence->steering, sequence->tokens, known);
    count = MIN_OF(count, sequence_most_drafts(sequence));
    memmove(sequence->tokens + known, drafts, count * sizeof *drafts);
    sequence->drafts = 0;
    while (sequence->drafts < count &&
           steering_admits(&sequence->steering, sequence->tokens, known + sequence->drafts + 1))
        sequence->drafts++;
}

/* Takes blocks for a running sequence, from later ones if need be. A step in flight still writes
 * to its blocks, so then there is nothing to do but wait. */
static bool find_blocks(struct scheduler *scheduler, struct sequence *sequence, int length)
{
    while (!paging_grow(&scheduler->paging, &sequence->pages, length)) {
        struct sequence *last = TAILQ_LAST(&scheduler->lists[SEQUENCE_RUNNING], sequence_list);
        if (last == sequence || last->steps_in_flight > 0 ||
            scheduler->counts[SEQUENCE_FINISHED] > 0)
            return false;
        vacate(scheduler, last);
        move(scheduler, last, SEQUENCE_QUEUED);
        scheduler->totals.preemptions++;
    }
    return true;
}

/* Waiting for a step is quicker than computing the same prefix twice, and keeps one copy of it. */
static bool should_wait(struct scheduler *scheduler, struct sequence *sequence)
{
    struct sequence *other;
    TAILQ_FOREACH (other, &scheduler->lists[SEQUENCE_RUNNING], in_list) {
        if (sequence_could_reuse(sequence, other, &scheduler->paging))
            return true;
    }
    return false;
}

/* The first queued sequence that may have a seat for its adapter, or NULL. */
static struct sequence *next_in_line(struct scheduler *scheduler)
{
    const struct seats *seats = &scheduler->seats;
    bool passing = false;
    struct sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->lists[SEQUENCE_QUEUED], in_list) {
        const int seat = sequence->seat = seats_find(seats, sequence->request.adapter);
        if (seat == NO_SEAT)
            passing = true;
        else if (!passing || seat == BASE_SEAT || sequence->id <= seats->items[seat].horizon)
            return sequence;
    }
    return NULL;
}

/* Whether it is more urgent than any that waits for them. */
static bool may_have_towers(const struct scheduler *scheduler, const struct sequence *sequence)
{
    const struct sequence *other;
    TAILQ_FOREACH (other, &scheduler->lists[SEQUENCE_RUNNING], in_list) {
        if (sequence_missing_item(other) != NO_ITEM)
            return sequence->request.priority < other->request.priority;
    }
    return true;
}

/* Holds the entries that the tokens from `first` on need, unless it would have to wait for the
 * towers behind another. It would then only take a slot and memory, so it steps aside. */
static bool hold_or_defer(struct scheduler *scheduler, struct sequence *sequence, int first)
{
    sequence_hold_embeddings(sequence, &scheduler->embeddings, first);
    if (sequence_missing_item(sequence) == NO_ITEM || may_have_towers(scheduler, sequence))
        return true;
    sequence_hold_embeddings(sequence, &scheduler->embeddings, INT_MAX);
    move(scheduler, sequence, SEQUENCE_DEFERRED);
    return false;
}

static void count_admission(struct scheduler *scheduler, const struct sequence *sequence)
{
    struct engine_stats *totals = &scheduler->totals;
    const bool caches = scheduler->paging.prefix_caching;
    totals->prompt_tokens += sequence->known;
    totals->prefix_cache_queries += caches ? sequence->known : 0;
    totals->prefix_cache_hits += caches ? sequence->cached_tokens : 0;
    for (size_t i = 0; sequence->embeddings && i < sequence->request.media->items.count; i++) {
        totals->media.queries++;
        totals->media.hits +=
            !sequence->embeddings[i] || embedding_is_whole(sequence->embeddings[i]);
    }
}

/* Starts the sequence that is next in line, if all of its known tokens fit: one that is preempted
 * halfway through its prompt has only wasted time. */
static bool admit(struct scheduler *scheduler, struct sequence *sequence)
{
    struct paging *paging = &scheduler->paging;
    sequence_prepare(sequence, paging);
    sequence->awaits_draws = scheduler->stages > 1;
    const int reusable = sequence_reusable_tokens(sequence);
    const int cached = paging_reuse(paging, &sequence->pages, reusable);
    const bool leaps = sequence->receiving && reusable == sequence->known - 1 && cached < reusable;
    if (!paging_has_room(paging, &sequence->pages, sequence->known) ||
        should_wait(scheduler, sequence) ||
        (leaps && !paging_leap(paging, &sequence->pages, reusable)) ||
        !hold_or_defer(scheduler, sequence, leaps ? reusable : cached)) {
        paging_release(paging, &sequence->pages);
        return false;
    }

    sequence->slot = scheduler->free_slots[--scheduler->free_slot_count];
    seats_take(&scheduler->seats, sequence->seat, sequence->request.adapter, scheduler->newest_id);
    sequence->scheduled = sequence->computed = cached;
    move(scheduler, sequence, SEQUENCE_RUNNING);
    if (!sequence->admitted_before) {
        sequence->admitted_before = true;
        sequence->cached_tokens = cached;
        count_admission(scheduler, sequence);
        sequence_report_start(sequence);
    }

    sequence->is_being_filled = leaps;
    sequence->steps_in_flight += leaps;
    if (sequence->receiving)
        scheduler->outside.fill(scheduler->outside.context, sequence);
    return true;
}

/* The state of one call of scheduler_schedule. */
struct filling {
    struct batch *batch;
    int paced_tokens;
    int budget;           /* the most tokens that this step may hold */
    int to_come;          /* running sequences that have not had their turn */
    uint64_t preemptions; /* before this step; after one more, nobody is admitted */
    int64_t tops;         /* that the step has so far, at most */
};

static int tops_per_token(const struct sequence *sequence)
{
    const struct engine_request *request = &sequence->request;
    if (sequence->scheduled >= request->prompt_length - 1)
        return MAX_OF(request->logprobs, 0);
    return sequence->scored < request->prompt_length - 1 ? request->prompt_logprobs : 0;
}

/* Returns whether the sequence got all that it was ready for. */
static bool take_turn(struct scheduler *scheduler, struct sequence *sequence, struct filling *fill)
{
    struct step *step = fill->batch->step;
    int ready = sequence_ready_tokens(sequence);
    int room = fill->budget - step->token_count;
    const int tops = tops_per_token(sequence);
    if (tops > 0)
        room = (int)MIN_OF(room, MAX_OF((MAX_STEP_TOPS - fill->tops) / tops, 1));
    int drafts = MAX_OF(MIN_OF(sequence->drafts, room - 1 - fill->to_come), 0);
    if (drafts > 0 &&
        !paging_grow(&scheduler->paging, &sequence->pages, sequence->scheduled + ready + drafts))
        drafts = 0; /* no guess is worth a preemption */
    int count = MIN_OF(ready + drafts, room);
    if (count == 0)
        return ready == 0;
    if (!find_blocks(scheduler, sequence, sequence->scheduled + count))
        return false;

    if (!sequence_is_decoding(sequence))
        fill->batch->prefill_tokens += count;
    fill->tops += (int64_t)count * tops;
    fill->batch->sequences[step->chunk_count] = sequence;
    sequence_add_chunk(sequence, step, count, &scheduler->paging);
    sequence_hold_embeddings(sequence, &scheduler->embeddings, sequence->scheduled);

    int decode_tokens = step->token_count - fill->batch->prefill_tokens;
    if (decode_tokens > 0 && fill->batch->prefill_tokens == 0)
        fill->budget = MIN_OF(MAX_OF(fill->paced_tokens, decode_tokens + MIN_PACED_PREFILL),
                              scheduler->paging.limits.tokens);
    return count >= ready;
}

/* Returns the sequence that was cut short, after which none got a turn; or NULL. */
static const struct sequence *serve_decoders(struct scheduler *scheduler, struct filling *fill)
{
    const int most = DIVIDE_UP(scheduler->counts[SEQUENCE_RUNNING], MAX_OF(scheduler->stages, 1));
    struct sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->lists[SEQUENCE_RUNNING], in_list) {
        if (!sequence_is_decoding(sequence))
            continue;
        fill->to_come--;
        if (fill->batch->step->chunk_count < most && !take_turn(scheduler, sequence, fill))
            return sequence;
    }
    return NULL;
}

static bool fits_in(const struct step *step, const struct sequence *sequence,
                    const struct step_limits *limits)
{
    return limits->packed_tokens == 0 || step->token_count == 0 ||
           step->token_count + sequence->known <= limits->packed_tokens;
}

/* Admits the sequences that come before `next`, or any if that is NULL, while there is room.
 * Returns false if one was cut short. */
static bool serve_arrivals(struct scheduler *scheduler, const struct sequence *next,
                           struct filling *fill)
{
    while (fill->preemptions == scheduler->totals.preemptions && scheduler->free_slot_count > 0 &&
           fill->batch->step->token_count < fill->budget) {
        struct sequence *first = next_in_line(scheduler);
        if (!first || (next && !precedes(first, next, SEQUENCE_RUNNING)) ||
            !fits_in(fill->batch->step, first, &scheduler->paging.limits))
            return true;
        if (!admit(scheduler, first) && first->state == SEQUENCE_QUEUED)
            return true;
        if (first->state == SEQUENCE_RUNNING && !take_turn(scheduler, first, fill))
            return false;
    }
    return true;
}

/* No prompt gets a turn after a sequence that was cut short. So of each priority at most one is
 * partly read. */
static void serve_prompts(struct scheduler *scheduler, const struct sequence *cut_short,
                          struct filling *fill)
{
    struct sequence *sequence = TAILQ_FIRST(&scheduler->lists[SEQUENCE_RUNNING]);
    for (; sequence && sequence != cut_short; sequence = TAILQ_NEXT(sequence, in_list)) {
        if (sequence_is_decoding(sequence))
            continue;
        if ((!cut_short && !serve_arrivals(scheduler, sequence, fill)) ||
            !take_turn(scheduler, sequence, fill))
            return;
    }
    if (!cut_short)
        serve_arrivals(scheduler, NULL, fill);
}

bool scheduler_schedule(struct scheduler *scheduler, struct batch *batch, int paced_tokens)
{
    step_clear(batch->step);
    batch->adapters = scheduler->seats.weights;
    batch->prefill_tokens = 0;
    struct filling fill = {batch, paced_tokens, .budget = scheduler->paging.limits.tokens,
                           .to_come = scheduler->counts[SEQUENCE_RUNNING],
                           .preemptions = scheduler->totals.preemptions};

    struct sequence_list *deferred = &scheduler->lists[SEQUENCE_DEFERRED];
    if (!TAILQ_EMPTY(deferred) && may_have_towers(scheduler, TAILQ_FIRST(deferred))) {
        while (!TAILQ_EMPTY(deferred))
            move(scheduler, TAILQ_LAST(deferred, sequence_list), SEQUENCE_QUEUED);
    }

    /* Streams go first whatever their priority, so that no prompt stalls them. */
    const struct sequence *cut_short = serve_decoders(scheduler, &fill);
    serve_prompts(scheduler, cut_short, &fill);

    batch_make_room_for_tops(batch);
    if (batch->step->token_count == 0)
        batch->step = step_release_edits(batch->step);
    return batch->step->token_count > 0;
}

static void count_drafts(struct draft_stats *stats, int drafts, int accepted)
{
    stats->checks++;
    stats->tokens += drafts;
    for (int i = 0; i < accepted; i++)
        stats->accepted_at[i]++;
}

void scheduler_complete(struct scheduler *scheduler, const struct batch *batch)
{
    scheduler->totals.steps++;
    scheduler->totals.computed_prompt_tokens += batch->prefill_tokens;
    histogram_add(&scheduler->totals.step_tokens, batch->step->token_count);
    for (int i = 0; i < batch->step->chunk_count; i++) {
        struct sequence *sequence = batch->sequences[i];
        sequence->steps_in_flight--;
        if (sequence->state == SEQUENCE_FINISHED) {
            if (sequence->steps_in_flight == 0)
                retire(scheduler, sequence);
            continue;
        }

        const int known = sequence->known;
        const struct step_chunk *chunk = &step_chunks(batch->step)[i];
        const int drafts = sequence_drafts_in(sequence, chunk);
        if (sequence->lending)
            scheduler->outside.lend(scheduler->outside.context, sequence, batch, chunk);
        enum finish_reason reason =
            sequence->reading.input ? pooling_accept(sequence, chunk, batch->vectors)
                                    : sequence_accept(sequence, batch->step, chunk, batch->results);
        scheduler->totals.generation_tokens += sequence->known - known;
        if (drafts > 0)
            count_drafts(&scheduler->totals.drafts, drafts, sequence->known - known - 1);
        if (reason != FINISH_ERROR)
            paging_commit(&scheduler->paging, &sequence->pages, sequence->computed);
        if (reason != FINISH_NONE)
            finish(scheduler, sequence, reason);
    }
}

struct engine_stats scheduler_stats(const struct scheduler *scheduler)
{
    const struct paging *paging = &scheduler->paging;
    struct engine_stats stats = scheduler->totals;
    stats.running = scheduler->counts[SEQUENCE_RUNNING];
    for (int state = 0; state < SEQUENCE_RUNNING; state++)
        stats.waiting += scheduler->counts[state];
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        stats.blocks_total += paging->limits.blocks[group];
        stats.blocks_used += paging->limits.blocks[group] - blocks_available(paging->groups[group]);
    }
    return stats;
}
