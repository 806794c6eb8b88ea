/* A batch's memory, and its results as bytes. */
#include "engine/batch.h"

struct batch batch_create(const struct step_limits *limits)
{
    return (struct batch){
        .step = step_create(limits),
        .sequences = memory_alloc(limits->sequences, sizeof(struct sequence *)),
        .results = memory_alloc(limits->tokens, sizeof(struct scored_token)),
    };
}

void batch_free(struct batch *batch)
{
    free(batch->step);
    free(batch->sequences);
    free(batch->results);
    free(batch->vectors);
    array_free(&batch->tops);
}

void batch_make_room_for_tops(struct batch *batch)
{
    const struct step_output *outputs = step_outputs(batch->step);
    size_t total = 0;
    for (int i = 0; i < batch->step->output_count; i++)
        total += MAX_OF(outputs[i].logprobs, 0);

    struct token_value *top = array_reserve(&batch->tops, total);
    for (int i = 0; i < batch->step->output_count; i++) {
        batch->results[i].top = top;
        top += MAX_OF(outputs[i].logprobs, 0);
    }
}

void batch_add_vectors(struct batch *batch, const struct step_limits *limits,
                       const struct plan *plan)
{
    batch->vector_width = plan_result_width(plan);
    batch->vectors =
        memory_alloc(pooler_is_per_token(&plan->pooler) ? limits->tokens : limits->sequences,
                     batch->vector_width * sizeof(float));
}

void batch_pack_results(const struct batch *batch, struct buffer *bytes)
{
    const size_t count = batch->step->output_count;
    if (batch->vectors)
        buffer_append(bytes, STR_OF_ITEMS(batch->vectors, count * batch->vector_width));
    for (size_t i = 0; !batch->vectors && i < count; i++) {
        const struct scored_token *result = &batch->results[i];
        buffer_append(bytes, STR_OF_ITEMS(result, 1));
        buffer_append(bytes, STR_OF_ITEMS(result->top, result->top_count));
    }
}

void batch_unpack_results(struct batch *batch, struct str bytes)
{
    if (batch->vectors)
        str_take(&bytes, batch->vectors, bytes.size);
    for (struct scored_token *result = batch->results; bytes.size > 0; result++) {
        struct token_value *top = result->top;
        str_take(&bytes, result, sizeof *result);
        result->top = top;
        str_take(&bytes, top, result->top_count * sizeof *top);
    }
}
