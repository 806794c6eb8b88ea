/* Sends a step to the device, and keeps the graphs that decoding replays. */
#include "backend/cuda/adapting.h"
#include "backend/cuda/attention.h"
#include "backend/cuda/exchange.h"
#include "backend/cuda/head.h"

enum {
    STAGING_BYTES = 8 << 20
};

static const int graph_sizes[GRAPH_SIZES] = {1,  2,  4,   8,   16,  24,  32,  48,
                                             64, 96, 128, 160, 192, 256, 384, 512};

/* GRAPH_SIZES if none is large enough. */
static int graph_for(int rows)
{
    int index = 0;
    while (index < GRAPH_SIZES && graph_sizes[index] < rows)
        index++;
    return index;
}

void cuda_steps_lay_out(struct cuda *cuda, struct region *region)
{
    const struct step_limits *limits = &cuda->limits;
    const int graph = graph_for(limits->sequences);
    cuda->most_chunks = graph < GRAPH_SIZES ? graph_sizes[graph] : limits->sequences;
    cuda->most_rows = ROUND_UP(MAX_OF(limits->tokens, cuda->most_chunks), SLAB_ROWS);

    const struct plan *plan = cuda->base.plan;
    const struct op *given = plan_find_op(plan, OP_GIVEN);
    const size_t rows = cuda->most_rows;
    const size_t table =
        limits->cache_groups ? DIVIDE_UP(limits->sequence_length, limits->block_size) : 0;
    struct gpu_step *step = &cuda->on_device;
    step->given_width = given ? plan->values.items[given->outputs[0]].width : limits->given_width;
    step->tokens = gpu_take(region, rows, sizeof *step->tokens);
    step->chunks = gpu_take(region, cuda->most_chunks, sizeof *step->chunks);
    step->outputs = gpu_take(region, rows, sizeof *step->outputs);
    step->blocks =
        gpu_take(region, table * limits->sequences * limits->cache_groups, sizeof *step->blocks);
    step->given = gpu_take(region, rows * step->given_width, sizeof *step->given);
    step->last_drawn = gpu_take(region, limits->sequences, sizeof *step->last_drawn);
    for (int space = 0; space < ROW_SPACES; space++)
        cuda->row_seats[space] = gpu_take(region, rows, sizeof(int32_t));
    cuda->values = gpu_take(region, rows * plan->floats_per_token, sizeof(float));
}

bool cuda_steps_load(struct cuda *cuda, struct error *error)
{
    for (int i = 0; i < MAX_QUEUED_STEPS; i++) {
        cuda->flights[i].done = gpu_event_create(cuda->gpu);
        cuda->flights[i].staging = gpu_pin(cuda->gpu, STAGING_BYTES, "steps", error);
    }
    return !error->kind;
}

void cuda_steps_stop(struct cuda *cuda)
{
    gpu_graph_free(cuda->gpu, gpu_end_capture(cuda->gpu));
    gpu_finish(cuda->gpu);
    for (int i = 0; i < 2 * GRAPH_SIZES; i++)
        gpu_graph_free(cuda->gpu, cuda->graphs[i / GRAPH_SIZES][i % GRAPH_SIZES]);
}

void cuda_steps_free(struct cuda *cuda)
{
    for (int i = 0; i < MAX_QUEUED_STEPS; i++) {
        gpu_event_free(cuda->gpu, cuda->flights[i].done);
        gpu_unpin(cuda->gpu, cuda->flights[i].staging);
    }
}

/* What does not fit the pinned memory is rare and large, and waits for the device. */
void cuda_stage(struct cuda *cuda, void *to, const void *from, size_t bytes)
{
    struct flight *flight = &cuda->flights[cuda->flight];
    if (bytes > 0 && bytes <= STAGING_BYTES - flight->staged) {
        from = memcpy(flight->staging + flight->staged, from, bytes);
        flight->staged += ROUND_UP(bytes, REGION_ALIGNMENT);
    } else if (bytes > 0) {
        gpu_finish_if_watched(cuda->gpu);
    }
    gpu_copy(cuda->gpu, to, from, bytes);
}

#define STAGE_ITEMS(cuda, to, from, count) cuda_stage(cuda, to, from, (count) * sizeof *(to))

/* In a graph's step, tokens, chunks and outputs are equally many. */
static void stage_padding(struct cuda *cuda)
{
    enum {
        MOST = 128 /* between two sizes */
    };
    struct step_token tokens[MOST];
    struct step_chunk chunks[MOST];
    struct step_output outputs[MOST];
    const int first = cuda->step->chunk_count, count = cuda->chunks - first;
    for (int i = 0; i < count; i++) {
        tokens[i] = (struct step_token){.chunk = first + i};
        chunks[i] = (struct step_chunk){.first_token = first + i, .first_output = first + i};
        outputs[i] = (struct step_output){.row = first + i, .logprobs = NO_LOGPROBS};
    }
    STAGE_ITEMS(cuda, cuda->on_device.tokens + first, tokens, count);
    STAGE_ITEMS(cuda, cuda->on_device.chunks + first, chunks, count);
    STAGE_ITEMS(cuda, cuda->on_device.outputs + first, outputs, count);
}

static void drop_adapting_graphs(struct cuda *cuda)
{
    gpu_finish(cuda->gpu);
    for (int i = 0; i < GRAPH_SIZES; i++) {
        gpu_graph_free(cuda->gpu, cuda->graphs[true][i]);
        cuda->graphs[true][i] = NULL;
    }
}

/* Sets the rows, with padding if a graph can take the step. */
static void choose_graph(struct cuda *cuda)
{
    const struct step *step = cuda->step;
    for (enum row_space space = 0; space < ROW_SPACES; space++)
        cuda->rows[space] = step_rows(step, space);
    cuda->chunks = step->chunk_count;
    cuda->graph = NULL;

    const int index = graph_for(step->token_count);
    if (cuda->options.is_eager || !plan_whole(cuda->base.plan)->head.matrix || !cuda->is_decoding ||
        step->output_count != step->token_count || step->given_count > 0 || index == GRAPH_SIZES)
        return;
    cuda->graph = &cuda->graphs[cuda->adapts][index];
    cuda->rows[ROWS_TOKENS] = cuda->rows[ROWS_OUTPUTS] = cuda->chunks = graph_sizes[index];
}

void cuda_steps_begin(struct backend *backend, const struct step *step,
                      const struct backend_adapter *const *adapters)
{
    struct cuda *cuda = cuda_of(backend);
    cuda->flight = (cuda->flight + 1) % MAX_QUEUED_STEPS;
    gpu_await(cuda->gpu, cuda->flights[cuda->flight].done);
    cuda->flights[cuda->flight].staged = 0;

    cuda->step = step;
    cuda->is_decoding = step->token_count == step->chunk_count;
    cuda->adapts = false;
    for (int i = 0; i < step->chunk_count; i++)
        cuda->adapts |= step_chunks(step)[i].adapter != 0;
    choose_graph(cuda);

    const struct gpu_step *to = &cuda->on_device;
    STAGE_ITEMS(cuda, to->tokens, step_tokens(step), step->token_count);
    STAGE_ITEMS(cuda, to->chunks, step_chunks(step), step->chunk_count);
    STAGE_ITEMS(cuda, to->outputs, step_outputs(step), step->output_count);
    STAGE_ITEMS(cuda, to->blocks, step_blocks(step), step->block_count);
    STAGE_ITEMS(cuda, to->given, step_given(step, 0), (size_t)step->given_count * to->given_width);
    stage_padding(cuda);
    if (cuda->adapts && cuda_adapting_begin(cuda, adapters))
        drop_adapting_graphs(cuda);
    cuda_attention_begin(cuda);
    cuda_exchange_count(cuda);

    if (cuda->graph && !*cuda->graph)
        gpu_capture(cuda->gpu);
}

void cuda_steps_end_ops(struct cuda *cuda)
{
    if (cuda->graph && !*cuda->graph)
        *cuda->graph = gpu_end_capture(cuda->gpu);
    if (cuda->graph)
        gpu_replay(cuda->gpu, *cuda->graph);
    if (!cuda->base.plan->head.matrix)
        gpu_record(cuda->gpu, cuda->flights[cuda->flight].done);
}

void cuda_steps_sample(struct backend *backend, const struct step *step,
                       struct scored_token *results)
{
    struct cuda *cuda = cuda_of(backend);
    cuda->step = step;
    if (step->is_steered_late)
        STAGE_ITEMS(cuda, cuda->on_device.outputs, step_outputs(step), step->output_count);
    cuda_head_sample(cuda, results);
    gpu_record(cuda->gpu, cuda->flights[cuda->flight].done);
    if (cuda->sampled++ == 0)
        cuda->oldest_sampled = cuda->flight;
}

/* An earlier stage samples nothing. It waits all the same, or its fault would go unnoticed while
 * the later ones hang. */
void cuda_steps_collect(struct backend *backend)
{
    struct cuda *cuda = cuda_of(backend);
    if (cuda->sampled == 0) {
        gpu_await(cuda->gpu, cuda->flights[cuda->flight].done);
        return;
    }
    gpu_await(cuda->gpu, cuda->flights[cuda->oldest_sampled].done);
    if (gpu_check(cuda->gpu, &(struct error){0}))
        cuda_head_collect(cuda, cuda->oldest_sampled);
    cuda->oldest_sampled = (cuda->oldest_sampled + 1) % MAX_QUEUED_STEPS;
    cuda->sampled--;
}
