/* One sample of a request: its tokens, how far they have come, and what its listener hears. */
#pragma once

#include <sys/queue.h>

#include "engine/adapter.h"
#include "engine/embeddings.h"
#include "engine/paging.h"
#include "engine/steering.h"

enum sequence_state {
    SEQUENCE_HELD,     /* waits for something outside the engine */
    SEQUENCE_DEFERRED, /* needs the towers, which another has */
    SEQUENCE_QUEUED,   /* waits for a slot and blocks */
    SEQUENCE_RUNNING,  /* has them */
    SEQUENCE_FINISHED, /* keeps them until its steps in flight are back */
    SEQUENCE_STATES,
};

/* What is wanted of an input that is pooled. */
struct reading {
    const struct plan *plan;
    const struct engine_input *input; /* NULL for a sequence that generates */
    int first_output, end_output;     /* the tokens whose rows are read */
    int reusable;                     /* the first tokens, whose own states are not needed */
};

struct sequence {
    uint64_t id; /* of the request */
    int sample;
    struct engine_request request; /* as it applies to this sample */
    struct steering steering;
    struct reading reading;
    enum sequence_state state;
    TAILQ_ENTRY(sequence) in_list;
    int slot, seat;
    struct pages pages;

    /* The prompt, then the output, then any drafts. */
    int32_t *tokens;
    int known;   /* tokens whose value is certain */
    int pending; /* draws in flight */
    int drafts;  /* guesses that the next step will check */

    int scheduled; /* tokens that have been put into steps */
    int computed;  /* those whose step is back, and which were right */
    int steps_in_flight;
    bool awaits_draws; /* no step takes a token that is pending */
    bool speculating;  /* drafts or a postponed draw are in flight, so nobody knows where it goes on
                        */

    int scored; /* prompt positions that need no more logprobs */
    bool admitted_before;
    int cached_tokens;

    /* For the scheduler's `outside`, which hears only of sequences that have one of these. */
    struct lending *lending;
    struct receiving *receiving;
    bool is_being_filled; /* which counts as a step in flight */

    /* For each of the request's items; NULL unless it runs and has tokens of that one to come. */
    struct embedding **embeddings;
};

TAILQ_HEAD(sequence_list, sequence);

/* The request must be valid. */
struct sequence *sequence_create(const struct engine_request *request, uint64_t id, int sample);
void sequence_free(struct sequence *sequence);

/* Gives the sequence its tokens, pages and steering, unless it has them. Until then it takes a few
 * bytes, so that waiting samples do not each hold a copy of their prompt. */
void sequence_prepare(struct sequence *sequence, const struct paging *paging);

/* The prompt and the longest output. */
static inline int sequence_limit(const struct sequence *sequence)
{
    return sequence->request.prompt_length + sequence->request.max_tokens;
}

/* How many tokens steps could take now, drafts aside. */
int sequence_ready_tokens(const struct sequence *sequence);

static inline bool sequence_is_decoding(const struct sequence *sequence)
{
    return sequence->scheduled >= sequence->request.prompt_length &&
           sequence_ready_tokens(sequence) <= 1;
}

/* Nothing is drawn from the last token of the output, so it is not worth a guess. */
static inline int sequence_most_drafts(const struct sequence *sequence)
{
    return MIN_OF(MAX_OF(sequence_limit(sequence) - sequence->known - 1, 0), MAX_DRAFTS);
}

/* Of its oldest chunk in flight. */
static inline int sequence_drafts_in(const struct sequence *sequence,
                                     const struct step_chunk *chunk)
{
    return sequence->speculating ? MAX_OF(chunk->past + chunk->token_count - sequence->known, 0)
                                 : 0;
}

/* Makes the sequence hold the entries of just those items that have tokens from `first` on. */
void sequence_hold_embeddings(struct sequence *sequence, struct embeddings *embeddings, int first);

/* Releases them all, and never looks at the request's media again. */
void sequence_drop_media(struct sequence *sequence, struct embeddings *embeddings);

/* The first item whose entry it holds and which is not whole, or NO_ITEM. */
int sequence_missing_item(const struct sequence *sequence);

/* How many of the first tokens the prefix cache may supply: those whose logits are not needed. */
int sequence_reusable_tokens(const struct sequence *sequence);

/* Whether `other` has a step in flight that fills a block which the sequence could reuse next. */
bool sequence_could_reuse(struct sequence *sequence, struct sequence *other,
                          const struct paging *paging);

/* Appends the next `count` tokens to a step, as one chunk. The tokens' blocks must be there. */
void sequence_add_chunk(struct sequence *sequence, struct step *step, int count,
                        const struct paging *paging);

/* Gives that chunk's draws their edits, and returns the step, which may have moved. The drafts
 * after a slow mask get none, and so do not count. */
struct step *sequence_steer(struct sequence *sequence, struct step *step, struct step_chunk chunk);

/* Takes the results of the sequence's oldest chunk in flight, and reports its tokens. Returns why
 * the sequence ends, if it does. */
enum finish_reason sequence_accept(struct sequence *sequence, const struct step *step,
                                   const struct step_chunk *chunk,
                                   const struct scored_token *results);

/* Returns what the listener does. */
bool sequence_report(const struct sequence *sequence, struct engine_event event);
void sequence_report_start(const struct sequence *sequence);
void sequence_report_finish(const struct sequence *sequence, enum finish_reason finish);
