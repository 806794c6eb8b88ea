/* The items that a step lists, which a GPU's kernels read too. */
#pragma once

#include <stddef.h>

#include "backend/sampling.h"
#include "plan/terms.h"

enum {
    /* Stands for the token last drawn for the sequence, by a step that is still in flight. */
    TOKEN_PENDING = -1,
    TOKEN_GIVEN = -2, /* its embedding is one of the step's given rows */
    TOKEN_TO_DRAW = -1,
};

struct step_token {
    int32_t token;
    int32_t position; /* for the model; not an index into the cache */
    int32_t chunk;
    int32_t type;       /* which text of a pair it is in */
    int32_t offsets[2]; /* from the position to those in height and in width */
    int32_t given;      /* with TOKEN_GIVEN */
    int32_t window;     /* in a tower; the tokens of one are neighbours */
};

/* Consecutive tokens of one sequence. */
struct step_chunk {
    int32_t slot;    /* names the sequence while it runs; below the limit of sequences */
    int32_t adapter; /* among those that come with the step; 0 is none */
    int32_t first_token, token_count;
    int32_t first_output, output_count;
    int32_t past; /* the sequence's tokens before these, whose keys and values are in the cache */
    int32_t unpooled; /* the sequence's first tokens, which OP_POOL leaves out */

    /* Where each group's block table starts in step_blocks. Entry i holds the tokens from
     * i * block_size on; entries behind a window name no block. */
    int32_t tables[MAX_CACHE_GROUPS];

    int32_t first_given, given_count; /* in a tower */
};

/* What changes the logits of a draw: three lists that follow each other in step_edits, and then a
 * mask. The mask applies first, and also to the model's own logprobs. */
struct step_edits {
    size_t first;
    int32_t allowed; /* if there are any, all other tokens are banned */
    int32_t biased;  /* each value is added to its token's logit; minus infinity bans it */
    int32_t seen;    /* the tokens to penalize, once each, with their counts in the output */
    int32_t masking; /* if not 0, so many entries hold a bit for each token that may be drawn */
};

enum {
    MASKED_PER_ENTRY = 8 * sizeof(struct token_value)
};

/* The mask's first entry. Token t is bit t % 32 of word t / 32, and those past its end are banned.
 */
#define STEP_MASK_AT(edits) ((edits).first + (edits).allowed + (edits).biased + (edits).seen)

/* A token whose logits are needed or, if the plan has no head, its row of the result. */
struct step_output {
    int32_t row;      /* among the step's tokens */
    int32_t target;   /* the token to score, or TOKEN_TO_DRAW */
    int32_t logprobs; /* how many top logprobs, or NO_LOGPROBS */
    int32_t index;    /* of the draw among the sequence's draws */
    struct sampling sampling;
    struct step_edits edits;
};
