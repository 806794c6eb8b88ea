/* A mask shows its cost only once it is made, so a step's masks are made one by one, the quick ones
 * first, until the time is up. */
#include "engine/rationing.h"

#include "engine/sequence.h"

static const double most_debt = 0.05; /* so a rare slow mask is never postponed */

static bool needs_steering(const struct batch *batch, int chunk)
{
    return batch->sequences[chunk]->state != SEQUENCE_FINISHED &&
           !batch->sequences[chunk]->reading.input &&
           step_chunks(batch->step)[chunk].output_count > 0;
}

/* A first mask is the same for all samples, so their grammar makes it once. */
static bool may_wait(const struct sequence *sequence)
{
    return sequence->steering.matcher && sequence->known > sequence->request.prompt_length;
}

/* Returns whether its last mask was slow. */
static bool steer(struct rationing *rationing, struct batch *batch, int chunk)
{
    struct sequence *sequence = batch->sequences[chunk];
    batch->step = sequence_steer(sequence, batch->step, step_chunks(batch->step)[chunk]);
    sequence->steering.claim = 0;
    if (!steering_is_slow(&sequence->steering))
        return false;
    rationing->debt += sequence->steering.mask_seconds;
    return true;
}

/* The other outputs of its grammar are likely to be as slow. */
static void suspect_later_ones(const struct batch *batch, int chunk)
{
    const struct steering *slow = &batch->sequences[chunk]->steering;
    for (int i = chunk + 1; i < batch->step->chunk_count; i++) {
        struct steering *other = &batch->sequences[i]->steering;
        if (other->matcher && other->rules->grammar == slow->rules->grammar &&
            !steering_is_slow(other))
            other->mask_seconds = slow->mask_seconds;
    }
}

/* The chunk with the strongest claim. Some must have one. */
static int next_in_turn(const struct batch *batch)
{
    int next = 0;
    double strongest = 0;
    for (int i = 0; i < batch->step->chunk_count; i++) {
        if (needs_steering(batch, i) && batch->sequences[i]->steering.claim > strongest) {
            strongest = batch->sequences[i]->steering.claim;
            next = i;
        }
    }
    return next;
}

void rationing_steer(struct rationing *rationing, struct batch *batch)
{
    int waiting = 0;
    for (int i = 0; i < batch->step->chunk_count; i++) {
        struct sequence *sequence = batch->sequences[i];
        if (!needs_steering(batch, i))
            continue;
        if (may_wait(sequence) && steering_is_slow(&sequence->steering)) {
            sequence->steering.claim += 1 / sequence->steering.mask_seconds;
            waiting++;
        } else if (steer(rationing, batch, i)) {
            suspect_later_ones(batch, i);
        }
    }

    /* With nobody to hold up, they need only leave time to notice an arrival. */
    if (waiting == batch->step->chunk_count)
        rationing->debt = 0;
    for (; waiting > 0 && rationing->debt < most_debt; waiting--)
        steer(rationing, batch, next_in_turn(batch));

    for (int i = 0; waiting > 0 && i < batch->step->chunk_count; i++) {
        if (needs_steering(batch, i) && batch->sequences[i]->steering.claim > 0)
            batch->sequences[i]->speculating = true;
    }
    rationing->postponed_draws += waiting;
}

void rationing_pass_time(struct rationing *rationing, double seconds)
{
    rationing->debt = MAX_OF(rationing->debt - seconds / 2, 0);
}
