/* Decides what each step computes. It is pure bookkeeping, with no tensors, clock or threads, so a
 * seed replays any run of it.
 *
 * Sequences are served in the order of their priority, and then of their arrival. When blocks run
 * out, the last gives up its own and is computed again later, so some sequence always moves on.
 * A sequence whose adapter finds no seat is passed by those with no adapter, and by those that were
 * already waiting when theirs sat down; so steps stay full, and yet every seat comes free.
 * A sequence with media starts its prompt once the towers have made all that it needs. Others pass
 * it meanwhile, but for those that need the towers too.
 * Several steps may be in flight; they must run, and be completed, in the order of scheduling. */
#pragma once

#include "engine/batch.h"
#include "engine/seats.h"
#include "engine/sequence.h"

/* What deals with other servers. These may use the paging, and call scheduler_resume. */
struct outside {
    /* A chunk of a sequence that has a `lending` is back, and its listener is about to hear. */
    void (*lend)(void *context, struct sequence *sequence, const struct batch *batch,
                 const struct step_chunk *chunk);

    /* One that has a `receiving` is admitted. If it `is_being_filled`, it has blocks for all of its
     * prompt but the last token, and waits for scheduler_filled. Otherwise it needs nothing. */
    void (*fill)(void *context, struct sequence *sequence);

    /* One that has either is about to be freed. This one may not resume others. */
    void (*forget)(void *context, struct sequence *sequence);
    void *context;
};

struct scheduler {
    struct paging paging;
    struct sequence_list lists[SEQUENCE_STATES];
    int counts[SEQUENCE_STATES];
    int *free_slots, free_slot_count;
    struct seats seats;
    uint64_t newest_id;
    struct engine_stats totals;

    /* Above 1, each step takes only that share of the decoding sequences, so that every stage of a
     * pipeline has one to work on. The first stage cannot know what the last has drawn, so a
     * sequence also waits for its draws. Set it before the first sequence is added. */
    int stages;

    struct outside outside;
    struct embeddings embeddings; /* its width and its size may be set like `stages` */
};

/* Every group must have the blocks for one sequence of full length, and a step must have room for
 * one token of every sequence. `paging` holds only settings. */
struct scheduler *scheduler_create(struct paging paging);

/* Aborts what is left. No step may be in flight. */
void scheduler_free(struct scheduler *scheduler);

/* Takes over a sequence, which is freed some time after its EVENT_FINISHED. Ids give the order of
 * arrival. A held sequence keeps its place in the order, and holds up nobody until it is resumed.
 */
void scheduler_add(struct scheduler *scheduler, struct sequence *sequence);
void scheduler_add_held(struct scheduler *scheduler, struct sequence *sequence);
void scheduler_resume(struct scheduler *scheduler, struct sequence *sequence);

/* Nothing writes to the sequence's blocks any more, and its `receiving` is NULL. If they are not
 * whole, it goes back to the queue. If it has ended meanwhile, it is freed. */
void scheduler_filled(struct scheduler *scheduler, struct sequence *sequence, bool is_whole);

/* Ends the unfinished sequences that have any of these ids, which it sorts. There is at least one.
 */
void scheduler_abort(struct scheduler *scheduler, uint64_t *ids, size_t count);

/* Ends all unfinished sequences. The results of the steps in flight are then not read. */
void scheduler_end_all(struct scheduler *scheduler, enum finish_reason reason);

/* Offers guesses at a sequence's next tokens, of which its next step checks as many as fit and as
 * its grammar admits. They are dropped unless the sequence is decoding and has no step in flight.
 */
void scheduler_propose(struct sequence *sequence, const int32_t *drafts, int count);

/* Fills a batch, or returns false if nothing can run now. While any sequence decodes, prompts only
 * fill the step up to `paced_tokens`, though they always get a few. Its draws then need
 * rationing_steer. */
bool scheduler_schedule(struct scheduler *scheduler, struct batch *batch, int paced_tokens);

/* Takes the results of the oldest batch in flight, and calls its listeners. */
void scheduler_complete(struct scheduler *scheduler, const struct batch *batch);

struct engine_stats scheduler_stats(const struct scheduler *scheduler);
