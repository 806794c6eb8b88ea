/* A prompt on a decode server. Its samples are held until the lease is granted. The first then
 * queues, is filled, and lets the others share its blocks. */
#include "base/clock.h"
#include "base/log.h"
#include "engine/handover_state.h"

struct receiving {
    struct handover *handover;
    struct sequence *sequence; /* NULL once it is dropped */
    struct borrowing borrowing;
    double pull_started;
};

static void destroy(void *context)
{
    struct receiving *receiving = context;
    buffer_free(&receiving->borrowing.holding);
    buffer_free(&receiving->borrowing.scores);
    free(receiving);
}

void receiving_forget(struct sequence *sequence)
{
    struct receiving *receiving = sequence->receiving;
    sequence->receiving = NULL;
    receiving->sequence = NULL;
    desk_drop(receiving->handover->desk, &receiving->borrowing,
              (struct errand){destroy, receiving});
}

static void resume_samples(struct scheduler *scheduler, uint64_t id)
{
    for (struct sequence *held = TAILQ_FIRST(&scheduler->lists[SEQUENCE_HELD]), *next; held;
         held = next) {
        next = TAILQ_NEXT(held, in_list);
        if (held->id == id)
            scheduler_resume(scheduler, held);
    }
}

static void do_without(struct handover *handover, struct sequence *sequence,
                       const struct error *cause)
{
    handover->stats.failures++;
    struct error error = {0};
    error_set(&error, ERROR_SYSTEM, "A KV transfer failed: %s", cause->message);
    log_warning("a KV transfer failed, so %s: %s",
                handover->must_succeed ? "its request does too" : "the prompt is computed here",
                cause->message);
    if (!handover->must_succeed) {
        resume_samples(handover->scheduler, sequence->id);
        return;
    }
    sequence_report(sequence,
                    (struct engine_event){EVENT_FAILED, .finish = FINISH_ERROR, .cause = &error});
    scheduler_abort(handover->scheduler, &(uint64_t){sequence->id}, 1);
}

/* Read before the drop, which hands the borrowing back to the desk. */
static struct error failure_of(const struct receiving *receiving)
{
    const struct side_channel *lender = &receiving->borrowing.lease.lender;
    struct error error = receiving->borrowing.error;
    if (error.kind)
        error_prefix(&error, "the prefill server at %s port %d", lender->host, lender->port);
    return error;
}

static void on_pulled(void *context)
{
    const struct receiving *receiving = context;
    struct handover *handover = receiving->handover;
    struct sequence *sequence = receiving->sequence;
    const struct error failure = failure_of(receiving);
    const bool is_wanted = sequence->state != SEQUENCE_FINISHED;
    handover->pulls--;
    if (!failure.kind) {
        handover->stats.received_tokens += sequence->known - 1 - sequence->computed;
        histogram_add(&handover->stats.bytes, (double)receiving->borrowing.bytes);
        histogram_add(&handover->stats.seconds, clock_seconds() - receiving->pull_started);
    }

    receiving_forget(sequence);
    scheduler_filled(handover->scheduler, sequence, !failure.kind);
    if (is_wanted && failure.kind)
        do_without(handover, sequence, &failure);
    else if (is_wanted)
        resume_samples(handover->scheduler, sequence->id);
}

void receiving_fill(void *context, struct sequence *sequence)
{
    struct handover *handover = context;
    struct receiving *receiving = sequence->receiving;
    if (!sequence->is_being_filled) {
        receiving_forget(sequence);
        resume_samples(handover->scheduler, sequence->id);
        return;
    }
    handover->stats.wanted_tokens += sequence->known - 1 - sequence->computed;
    handover_write_holding(&handover->scheduler->paging, sequence, sequence->computed,
                           &receiving->borrowing.holding);
    handover->pulls++;
    receiving->pull_started = clock_seconds();
    desk_pull(handover->desk, &receiving->borrowing, (struct errand){on_pulled, receiving});
}

/* Whatever the lender's scores leave out is computed here. */
static void report_scores(struct sequence *sequence, struct str scores)
{
    const struct engine_request *request = &sequence->request;
    struct token_value *top = memory_alloc(MAX_OF(request->prompt_logprobs, 1), sizeof *top);
    struct prompt_score score;
    while (sequence->scored < request->prompt_length - 1 &&
           protocol_take(&scores, &score, sizeof score) && score.top_count >= 0 &&
           score.top_count <= request->prompt_logprobs &&
           protocol_take(&scores, top, score.top_count * sizeof *top)) {
        const struct scored_token token = {request->prompt[++sequence->scored],
                                           .logprob = score.logprob, .rank = score.rank,
                                           .top_count = score.top_count, .top = top};
        sequence_report(sequence, (struct engine_event){EVENT_PROMPT_TOKEN, &token});
    }
    free(top);
}

static void on_claimed(void *context)
{
    struct receiving *receiving = context;
    struct sequence *sequence = receiving->sequence;
    if (!sequence)
        return;
    const struct error failure = failure_of(receiving);
    if (failure.kind) {
        receiving_forget(sequence);
        do_without(receiving->handover, sequence, &failure);
        return;
    }
    report_scores(sequence, buffer_str(&receiving->borrowing.scores));
    buffer_free(&receiving->borrowing.scores);
    scheduler_resume(receiving->handover->scheduler, sequence);
}

void handover_borrow(struct handover *handover, uint64_t id, const struct lease *lease,
                     const struct error *cause)
{
    struct sequence *sequence = TAILQ_FIRST(&handover->scheduler->lists[SEQUENCE_HELD]);
    while (sequence && (sequence->id != id || sequence->sample != 0))
        sequence = TAILQ_NEXT(sequence, in_list);

    if (sequence && lease) {
        struct receiving *receiving = sequence->receiving = memory_alloc(1, sizeof *receiving);
        *receiving = (struct receiving){
            handover, sequence, {*lease, handover_claim(sequence, lease->ticket)}};
        desk_claim(handover->desk, &receiving->borrowing, (struct errand){on_claimed, receiving});
    } else if (sequence) {
        do_without(handover, sequence, cause);
    } else if (lease) {
        desk_decline(handover->desk, lease);
    }
}
