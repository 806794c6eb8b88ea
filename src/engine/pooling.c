/* Writes such a sequence's tokens into steps, and reports its vectors. */
#include "engine/pooling.h"

#include <math.h>

struct sequence *pooling_create(const struct engine_request *request, uint64_t id, int index,
                                const struct plan *plan)
{
    const struct engine_input *input = &request->inputs[index];
    struct engine_request own = *request;
    own.prompt = input->ids;
    own.prompt_length = input->length;
    own.max_tokens = 0;
    own.samples = 1;
    own.prompt_logprobs = NO_LOGPROBS;
    struct sequence *sequence = sequence_create(&own, id, index);

    const struct pooler *pooler = &plan->pooler;
    struct reading reading = {plan, input, input->length - 1, input->length};
    if (pooler_is_per_token(pooler))
        reading.first_output = 0;
    if (pooler_picks(pooler, POOL_FIRST)) {
        reading.first_output = input->unpooled;
        reading.end_output = input->unpooled + 1;
    }
    reading.reusable = plan_find_op(plan, OP_POOL) ? input->unpooled : reading.first_output;
    sequence->reading = reading;
    return sequence;
}

void pooling_add_tokens(const struct sequence *sequence, struct step *step,
                        const struct step_chunk *chunk)
{
    const struct reading *reading = &sequence->reading;
    const struct engine_input *input = reading->input;
    const int padding = reading->plan->padding_token;

    /* A model with a padding token is bidirectional, so the chunk is the whole sequence. */
    int counted = chunk->past + padding;
    for (int i = chunk->past; i < chunk->past + chunk->token_count; i++) {
        const int row = step->token_count++;
        step_tokens(step)[row] = (struct step_token){
            .token = input->ids[i],
            .position = input->ids[i] == padding ? padding : ++counted,
            .chunk = step->chunk_count,
            .type = input->types ? input->types[i] : 0,
        };
        if (i >= reading->first_output && i < reading->end_output)
            step_outputs(step)[step->output_count++] =
                (struct step_output){row, .logprobs = NO_LOGPROBS};
    }
}

enum finish_reason pooling_accept(struct sequence *sequence, const struct step_chunk *chunk,
                                  const float *vectors)
{
    sequence->computed = chunk->past + chunk->token_count;
    const size_t width = plan_result_width(sequence->reading.plan);
    const float *own = vectors + chunk->first_output * width;
    for (size_t i = 0; i < chunk->output_count * width; i++) {
        if (!isfinite(own[i]))
            return FINISH_ERROR;
    }

    /* After a preemption, rows come again. */
    const struct reading *reading = &sequence->reading;
    const struct engine_event event = {
        EVENT_VECTORS, .vectors = own, .vector_count = chunk->output_count,
        .first_vector = MAX_OF(chunk->past - reading->first_output, 0)};
    if (chunk->output_count > 0 && !sequence_report(sequence, event))
        return FINISH_ABORT;
    return sequence->computed >= reading->end_output ? FINISH_STOP : FINISH_NONE;
}
