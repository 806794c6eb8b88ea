/* Lays out a step's memory. */
#include "backend/step.h"

struct step *step_create(const struct step_limits *limits)
{
    size_t table_entries = (size_t)limits->sequences * limits->cache_groups *
                           DIVIDE_UP(limits->sequence_length, limits->block_size);
    struct step header = {.given_width = limits->given_width, .outputs_at = sizeof header};
    header.chunks_at = header.outputs_at + limits->tokens * sizeof(struct step_output);
    header.tokens_at = header.chunks_at + limits->sequences * sizeof(struct step_chunk);
    header.blocks_at = header.tokens_at + limits->tokens * sizeof(struct step_token);
    header.given_at = header.blocks_at + table_entries * sizeof(int32_t);
    header.edits_at = header.given_at + sizeof(float) * limits->tokens * limits->given_width;

    struct step *step = memory_alloc(header.edits_at, 1);
    *step = header;
    return step;
}

void step_clear(struct step *step)
{
    step->token_count = step->chunk_count = step->output_count = step->block_count = 0;
    step->edit_count = step->given_count = 0;
    step->is_steered_late = false;
}

struct step *step_reserve_edits(struct step *step, size_t count)
{
    if (step->edit_count + count <= step->edit_capacity)
        return step;
    step->edit_capacity = 2 * (step->edit_count + count);
    return memory_resize(step, step->edits_at + step->edit_capacity * sizeof(struct token_value),
                         1);
}

struct step *step_release_edits(struct step *step)
{
    if (step->edit_capacity == 0)
        return step;
    step->edit_capacity = 0;
    return memory_resize(step, step->edits_at, 1);
}

enum {
    STEP_PARTS = 6
};

static void list_parts(const struct step *step, struct str parts[STEP_PARTS])
{
    parts[0] = STR_OF_ITEMS(step_outputs(step), step->output_count);
    parts[1] = STR_OF_ITEMS(step_chunks(step), step->chunk_count);
    parts[2] = STR_OF_ITEMS(step_tokens(step), step->token_count);
    parts[3] = STR_OF_ITEMS(step_blocks(step), step->block_count);
    parts[4] = STR_OF_ITEMS(step_edits(step), step->edit_count);
    parts[5] = STR_OF_ITEMS(step_given(step, 0), (size_t)step->given_count * step->given_width);
}

void step_pack(const struct step *step, struct buffer *bytes)
{
    struct str parts[STEP_PARTS];
    list_parts(step, parts);
    buffer_append(bytes, STR_OF_ITEMS(step, 1));
    for (int i = 0; i < STEP_PARTS; i++)
        buffer_append(bytes, parts[i]);
}

struct step *step_unpack(struct step *step, struct str *bytes)
{
    struct step header;
    str_take(bytes, &header, sizeof header);
    step_clear(step);
    step = header.edit_capacity ? step_reserve_edits(step, header.edit_count)
                                : step_release_edits(step);
    header.edit_capacity = step->edit_capacity;
    *step = header;

    struct str parts[STEP_PARTS];
    list_parts(step, parts);
    for (int i = 0; i < STEP_PARTS; i++)
        str_take(bytes, (char *)parts[i].data, parts[i].size);
    return step;
}
