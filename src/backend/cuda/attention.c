/* Runs attention as up to four launches: the store, which also does the rotary ops just before it;
 * the broad tasks; the slim ones; and the merge of the partial results that those leave. */
#include <math.h>

#include "backend/cuda/attention_state.h"

/* Returns where the items will lie on the device. */
static const void *add_to_list(struct buffer *list, const struct schedule *schedule,
                               struct str items)
{
    const char *place = schedule->list + list->size;
    buffer_append(list, items);
    return place;
}

/* When decoding there is a slot and a merge for each chunk, so a graph finds all in its place. */
static void stage_list(struct cuda *cuda, struct schedule *schedule)
{
    struct deal *deal = &cuda->attention->deal;
    deal_step(deal, &schedule->rules, cuda->step);
    while ((int)deal->slots.count < cuda->rows[ROWS_TOKENS])
        array_push(&deal->slots, NO_SLOT);
    while (cuda->is_decoding && schedule->rules.partials && (int)deal->merges.count < cuda->chunks)
        array_push(&deal->merges, (struct attention_merge){0});

    struct buffer *list = &cuda->attention->list;
    struct staged *staged = &schedule->staged;
    *staged = (struct staged){{(int32_t)deal->slim.count, (int32_t)deal->broad.count},
                              (int)deal->merges.count};
    buffer_truncate(list, 0);
    staged->counts_there = add_to_list(list, schedule, STR_OF_ITEMS(&staged->counts, 1));
    staged->slots = add_to_list(list, schedule, STR_OF_ITEMS(deal->slots.items, deal->slots.count));
    staged->merges =
        add_to_list(list, schedule, STR_OF_ITEMS(deal->merges.items, deal->merges.count));
    staged->slim = add_to_list(list, schedule, STR_OF_ITEMS(deal->slim.items, deal->slim.count));
    staged->broad = add_to_list(list, schedule, STR_OF_ITEMS(deal->broad.items, deal->broad.count));
    cuda_stage(cuda, schedule->list, list->data, list->size);
}

void cuda_attention_begin(struct cuda *cuda)
{
    cuda_cache_pass_on_failure(cuda);
    for (size_t i = 0; i < cuda->attention->schedules.count; i++)
        stage_list(cuda, &cuda->attention->schedules.items[i]);
}

static struct turned_heads heads_of(const struct cuda *cuda, int value)
{
    const struct axis axis = cuda->base.plan->values.items[value].axis;
    return (struct turned_heads){cuda_view(cuda, value), .count = axis.count, .size = axis.size};
}

static struct turned_heads heads_to_turn(const struct cuda *cuda, const struct op *rotary)
{
    struct turned_heads heads = heads_of(cuda, rotary->inputs[0]);
    heads.angles = cuda_view(cuda, rotary->inputs[1]);
    heads.interleaved = rotary->interleaved;
    return heads;
}

static void launch_rotary(struct cuda *cuda, const struct op *op)
{
    const struct rotary_args args = {heads_to_turn(cuda, op), cuda_view(cuda, op->outputs[0])};
    const struct launch launch = {
        .kernel = HEADS_ARE_ALIGNED(args.from) ? "rotary_aligned" : "rotary",
        .args = &args,
        .blocks = {args.to.rows, DIVIDE_UP(args.from.count, WARP_QUERIES * STORE_WARPS)},
        .threads = STORE_WARPS * WARP,
    };
    gpu_launch(cuda->gpu, launch);
}

static void launch_store(struct cuda *cuda, const struct op *op, const struct schedule *schedule,
                         struct gpu_cache cache)
{
    const struct op *const *turns = attention_op_of(cuda, op)->turns;
    struct store_args args = {
        .queries = turns[0] ? heads_to_turn(cuda, turns[0]) : heads_of(cuda, op->inputs[0]),
        .keys = turns[1] ? heads_to_turn(cuda, turns[1]) : heads_of(cuda, op->inputs[1]),
        .slots = schedule->staged.slots,
        .cache = cache,
        .key_scale = op->attention.cache_scales.keys,
        .value_scale = op->attention.cache_scales.values,
        .rounded = cuda->attention->queries,
        .rounded_type = schedule->query_type,
    };
    if (!op->attention.latent)
        args.values = heads_of(cuda, op->inputs[2]);
    const bool is_aligned = HEADS_ARE_ALIGNED(args.queries) && HEADS_ARE_ALIGNED(args.keys);
    const int warps = args.keys.count + DIVIDE_UP(args.queries.count, WARP_QUERIES);
    const struct launch launch = {
        .kernel = is_aligned ? "cache_store_aligned" : "cache_store",
        .args = &args,
        .blocks = {args.keys.heads.rows, DIVIDE_UP(warps, STORE_WARPS)},
        .threads = STORE_WARPS * WARP,
    };
    gpu_launch(cuda->gpu, launch);
}

/* A graph cannot know its tasks, so it has the blocks that fill the GPU, and each takes several. */
static int slim_blocks(const struct cuda *cuda, const struct schedule *schedule)
{
    const struct dealing_rules *rules = &schedule->rules;
    if (!cuda->is_decoding)
        return schedule->staged.counts.slim * rules->kv_heads;
    const int64_t most = (int64_t)cuda->chunks * rules->kv_heads *
                         DIVIDE_UP(rules->group, WARP_ROWS) *
                         DIVIDE_UP(cuda->limits.sequence_length, rules->span);
    return (int)MIN_OF(most, rules->slim_blocks);
}

static void launch_tasks(struct cuda *cuda, const struct block_shape *shape,
                         const struct attention_args *args, int blocks)
{
    if (shape->is_piped)
        blocks = MIN_OF(blocks, gpu_facts(cuda->gpu)->multiprocessors);
    gpu_launch(
        cuda->gpu,
        (struct launch){shape->kernel, args, {blocks}, shape->warps * WARP, shape->shared_bytes});
}

static void launch_schedule(struct cuda *cuda, const struct schedule *schedule,
                            struct attention_args args)
{
    const struct staged *staged = &schedule->staged;
    args.tasks = staged->broad;
    args.task_count = &staged->counts_there->broad;
    launch_tasks(cuda, &schedule->broad, &args, staged->counts.broad * args.kv_heads);

    args.tasks = staged->slim;
    args.task_count = &staged->counts_there->slim;
    launch_tasks(cuda, &schedule->slim, &args, slim_blocks(cuda, schedule));

    const struct launch merge = {
        .kernel = "attention_merge_spans",
        .args = &(struct merge_args){staged->merges, args.out},
        .blocks = {staged->merge_count, args.out.heads, DIVIDE_UP(args.out.size, MERGE_THREADS)},
        .threads = MERGE_THREADS,
    };
    gpu_launch(cuda->gpu, merge);
}

static void launch_attention(struct cuda *cuda, const struct op *op)
{
    const struct cuda_attention *attention = cuda->attention;
    const struct attention_op *state = attention_op_of(cuda, op);
    const struct schedule *schedule = &attention->schedules.items[state->schedule];
    const struct form form = schedule->form;
    struct attention_args args = {
        .queries = attention->queries,
        .cache = form.is_bidirectional ? schedule->unkept : cuda_cache_of(cuda, op),
        .out = {cuda_view(cuda, op->outputs[0]), form.heads, form.value_size, attention->partials,
                ROUND_UP(form.value_size, HEAD_PADDING)},
        .kv_heads = form.kv_heads,
        .group = schedule->rules.group,
        .is_causal = !form.is_bidirectional,
        .window = schedule->rules.window,
        .scale = op->attention.scale * (float)M_LOG2E,
        .cap = op->attention.cap / op->attention.scale,
        .slopes = op->attention.slopes ? state->table : NULL,
        .biases = op->attention.bias.table ? state->table : NULL,
        .context = cuda->base.plan->context,
    };
    launch_store(cuda, op, schedule, args.cache);
    launch_schedule(cuda, schedule, args);
}

void cuda_attention_op(struct cuda *cuda, const struct op *op)
{
    if (op->kind == OP_ATTENTION)
        launch_attention(cuda, op);
    else if (!attention_op_of(cuda, op)->is_deferred)
        launch_rotary(cuda, op);
}
