/* One step of the engine: a flat batch of tokens from many sequences. It is plain data in one
 * block with no pointers, so its bytes can be copied to another process or to a device. */
#pragma once

#include "backend/step_parts.h"
#include "base/str.h"
#include "plan/plan.h"

/* What a step and the KV cache can hold. */
struct step_limits {
    int tokens, sequences;
    int adapters; /* in one step; 0 if there never are any */
    int sequence_length;

    /* If sequences must pass whole, steps are filled up to this, and a longer one goes alone.
     * Otherwise 0. */
    int packed_tokens;

    int block_size; /* tokens; a multiple of 16 */
    int cache_groups;
    int blocks[MAX_CACHE_GROUPS];

    int given_width;  /* of a given row; 0 if there never are any. There are at most `tokens` */
    int focused_rows; /* if not 0, linears only ever run with a focus on at most so many rows */
};

struct step {
    int32_t token_count, chunk_count, output_count, block_count;
    size_t edit_count, edit_capacity;
    int32_t given_count, given_width;

    /* Some draw depends on a token that is pending, so all edits are written only after the ops
     * have been started, once the earlier steps are back. */
    bool is_steered_late;

    /* In bytes from the step's start. */
    size_t outputs_at, chunks_at, tokens_at, blocks_at, given_at, edits_at;
};

/* An empty step. Release it with free(). */
struct step *step_create(const struct step_limits *limits);
void step_clear(struct step *step);

/* Makes room for `count` more edits, and returns the step, which may have moved. The limits do not
 * size this part, because the most that a step could need is gigabytes, and few need any. */
struct step *step_reserve_edits(struct step *step, size_t count);

/* Gives that room back. The step must hold no edits, and may move. */
struct step *step_release_edits(struct step *step);

/* Appends the parts that are in use, and takes them off the front of `bytes` again, into a step
 * with the same limits, which may move. */
void step_pack(const struct step *step, struct buffer *bytes);
struct step *step_unpack(struct step *step, struct str *bytes);

static inline struct step_output *step_outputs(const struct step *step)
{
    return (struct step_output *)((char *)step + step->outputs_at);
}

static inline struct step_chunk *step_chunks(const struct step *step)
{
    return (struct step_chunk *)((char *)step + step->chunks_at);
}

static inline struct step_token *step_tokens(const struct step *step)
{
    return (struct step_token *)((char *)step + step->tokens_at);
}

static inline int32_t *step_blocks(const struct step *step)
{
    return (int32_t *)((char *)step + step->blocks_at);
}

static inline struct token_value *step_edits(const struct step *step)
{
    return (struct token_value *)((char *)step + step->edits_at);
}

static inline float *step_given(const struct step *step, int row)
{
    return (float *)((char *)step + step->given_at) + (size_t)row * step->given_width;
}

static inline int step_rows(const struct step *step, enum row_space space)
{
    return space == ROWS_TOKENS    ? step->token_count
           : space == ROWS_OUTPUTS ? step->output_count
                                   : step->given_count;
}

static inline struct columns step_chunk_rows(const struct step_chunk *chunk, enum row_space space)
{
    return space == ROWS_TOKENS    ? (struct columns){chunk->first_token, chunk->token_count}
           : space == ROWS_OUTPUTS ? (struct columns){chunk->first_output, chunk->output_count}
                                   : (struct columns){chunk->first_given, chunk->given_count};
}
