/* A prompt on a prefill server, from its first step until its lease ends. */
#include "engine/handover_state.h"

struct lending {
    struct handover *handover;
    struct loan loan;
    struct pages pages; /* once it is lent; the sequence goes on with its own */
};

void lending_begin(struct handover *handover, struct sequence *sequence)
{
    struct lending *lending = sequence->lending = memory_alloc(1, sizeof *lending);
    lending->handover = handover;
}

static void destroy(struct lending *lending)
{
    pages_free(&lending->pages);
    buffer_free(&lending->loan.holding);
    buffer_free(&lending->loan.scores);
    free(lending);
}

void lending_forget(struct sequence *sequence)
{
    destroy(sequence->lending);
}

static void on_return(void *context)
{
    struct lending *lending = context;
    struct handover *handover = lending->handover;
    paging_release(&handover->scheduler->paging, &lending->pages);
    handover->stats.leases--;
    handover->stats.expired_leases += lending->loan.has_expired;
    destroy(lending);
}

/* They go with the lease, or the decoder would have to compute the prompt for them. */
static void keep_scores(struct buffer *scores, const struct batch *batch,
                        const struct step_chunk *chunk)
{
    for (int i = chunk->first_output; i < chunk->first_output + chunk->output_count; i++) {
        const struct scored_token *result = &batch->results[i];
        if (step_outputs(batch->step)[i].target == TOKEN_TO_DRAW || result->fault != FAULT_NONE)
            continue;
        const struct prompt_score score = {result->logprob, result->rank, result->top_count};
        buffer_append(scores, STR_OF_ITEMS(&score, 1));
        buffer_append(scores, STR_OF_ITEMS(result->top, result->top_count));
    }
}

void lending_advance(void *context, struct sequence *sequence, const struct batch *batch,
                     const struct step_chunk *chunk)
{
    struct handover *handover = context;
    struct lending *lending = sequence->lending;
    struct loan *loan = &lending->loan;
    const int length = sequence->request.prompt_length;
    keep_scores(&loan->scores, batch, chunk);
    if (chunk->past + chunk->token_count < length)
        return;

    /* The decoder computes the last token itself, since it needs its logits. */
    struct paging *paging = &handover->scheduler->paging;
    lending->pages = paging_lend(paging, &sequence->pages, length - 1);
    loan->request = sequence->id;
    loan->claim = handover_claim(sequence, sequence->request.ticket);
    loan->on_return = (struct errand){on_return, lending};
    handover_write_holding(paging, sequence, 0, &loan->holding);
    sequence->lending = NULL;
    handover->stats.leases++;
    desk_lend(handover->desk, loan);
}
