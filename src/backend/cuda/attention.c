/* Runs attention as up to four launches: the store, which also does the rotary ops just before it;
 * the broad tasks; the slim ones; and the merge of the partial results that those leave. */
#include "backend/cuda/attention.h"

#include <math.h>
#include <stdio.h>

#include "backend/cuda/cache.h"
#include "backend/cuda/dealing.h"

enum {
    PARTIALS_BYTES = 128 << 20,
    MOST_PARTIALS = 8192,
    BLOCK_OVERHEAD = 1024, /* bytes of shared memory that the driver takes for each */
    PLAIN = 0,             /* in place of a size for the tensor cores */
};

struct block_shape {
    char kernel[32];
    int rows, warps;
    size_t shared_bytes;
    bool is_piped; /* one block stays on each multiprocessor */
};

/* What ops must agree on to share their tasks. It has no padding. */
struct form {
    int heads, kv_heads, size, value_size;
    int is_bidirectional, in_windows, cache_group;
};

struct task_counts {
    int32_t slim, broad;
};

/* A step's work. The pointers are the device's. */
struct staged {
    struct task_counts counts;
    int merge_count;
    const struct task_counts *counts_there;
    const int32_t *slots;
    const struct attention_merge *merges;
    const struct attention_task *slim, *broad;
};

struct schedule {
    struct form form;
    struct block_shape slim, broad;
    struct dealing_rules rules;
    char *list; /* on the device: room for what is staged */
    struct staged staged;
};

struct attention_op {
    int schedule;
    const struct op *turns[2]; /* the rotary ops of q and of k that the store does; or NULL */
    bool is_deferred;          /* it is one of those */
    float *table;              /* on the device: the slopes or the biases */
};

struct cuda_attention {
    struct attention_op *ops; /* for each of the plan's */
    ARRAY(struct schedule) schedules;
    struct attention_tuning tuning;
    struct deal deal;
    struct buffer list;

    /* On the device. */
    void *queries;
    char *unkept; /* the entries of a bidirectional op */
    float *partials;
};

static struct form form_of(const struct plan *plan, const struct op *op)
{
    const struct axis queries = plan->values.items[op->inputs[0]].axis;
    return (struct form){
        .heads = queries.count,
        .kv_heads = plan->values.items[op->inputs[1]].axis.count,
        .size = queries.size,
        .value_size = op->attention.latent ? op->attention.latent : queries.size,
        .is_bidirectional = op->attention.bidirectional,
        .in_windows = op->attention.in_windows,
        .cache_group = op->cache_group,
    };
}

/* The size that the kernels for this form were compiled for. It depends on the model alone. */
static int kernel_size(const struct backend *backend, struct form form)
{
    if (backend->cache_dtype == DTYPE_F32)
        return PLAIN;
    for (int size = 64; size <= 256; size *= 2) {
        if (form.size <= size)
            return size;
    }
    const bool is_latent = form.value_size < form.size;
    return is_latent && form.size <= LATENT_SIZE && form.value_size <= LATENT_VALUE_SIZE
               ? LATENT_SIZE
               : PLAIN;
}

static struct block_shape shape_of(const struct cuda *cuda, struct form form, int warps)
{
    const struct backend *backend = &cuda->base;
    const int size = kernel_size(backend, form);
    if (size == PLAIN)
        return (struct block_shape){"attend_plain", WARP_ROWS, SLIM_WARPS,
                                    PLAIN_SHARED_BYTES((size_t)ROUND_UP(form.size, HEAD_PADDING))};

    const bool is_slim = warps == SLIM_WARPS;
    struct block_shape shape = {.rows = is_slim ? WARP_ROWS : BROAD_ROWS(size), .warps = warps};
    shape.shared_bytes = TENSOR_SHARED_BYTES(size, shape.rows, warps);
    if (!is_slim && IS_PIPED(size) && gpu_facts(cuda->gpu)->is_hopper) {
        shape.warps += COPYING_WARPS;
        shape.shared_bytes = PIPED_SHARED_BYTES(size);
        shape.is_piped = true;
    }
    const char *type = backend->cache_is_fp8                ? "fp8"
                       : backend->cache_dtype == DTYPE_BF16 ? "bf16"
                                                            : "f16";
    snprintf(shape.kernel, sizeof shape.kernel, "attend_%s_%s_%d", is_slim ? "slim" : "broad", type,
             size);
    return shape;
}

bool cuda_attention_check(const struct cuda *cuda, struct error *error)
{
    const struct plan *plan = cuda->base.plan;
    const struct gpu_facts *gpu = gpu_facts(cuda->gpu);
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind != OP_ATTENTION)
            continue;
        const struct form form = form_of(plan, op);
        if (op->attention.latent >= form.size)
            return error_fail(error, ERROR_UNSUPPORTED,
                              "the op attention has no CUDA kernel for latents that are all value");
        if (shape_of(cuda, form, SLIM_WARPS).shared_bytes > gpu->shared_bytes)
            return error_fail(error, ERROR_UNSUPPORTED,
                              "the op attention has no CUDA kernel for heads of %d on %s, whose "
                              "shared memory is too small",
                              form.size, gpu->name);
    }
    return true;
}

static size_t partial_floats(struct form form)
{
    return (size_t)form.heads * (ROUND_UP(form.value_size, HEAD_PADDING) + PARTIAL_EXTRA);
}

static struct schedule make_schedule(const struct cuda *cuda, const struct op *op)
{
    const struct form form = form_of(cuda->base.plan, op);
    struct schedule schedule = {form, shape_of(cuda, form, SLIM_WARPS),
                                shape_of(cuda, form, BROAD_WARPS)};
    if (schedule.broad.shared_bytes > gpu_facts(cuda->gpu)->shared_bytes)
        schedule.broad = schedule.slim;

    const int size = kernel_size(&cuda->base, form);
    const int span = size == PLAIN ? PLAIN_SPAN : SPAN_KEYS(size);
    const size_t spans = DIVIDE_UP(cuda->limits.sequence_length, span);
    const size_t wanted = form.is_bidirectional || spans == 1 ? 0 : spans * cuda->most_rows;
    const size_t room = PARTIALS_BYTES / sizeof(float) / partial_floats(form);
    const struct gpu_facts *gpu = gpu_facts(cuda->gpu);
    const size_t resident =
        (gpu->shared_bytes + BLOCK_OVERHEAD) / (schedule.slim.shared_bytes + BLOCK_OVERHEAD);
    schedule.rules = (struct dealing_rules){
        .kv_heads = form.kv_heads,
        .group = form.heads / form.kv_heads,
        .span = span,
        .broad_rows = schedule.broad.rows,
        .slim_blocks = (int)MIN_OF(resident, SLIM_BLOCKS) * gpu->multiprocessors,
        .partials = (int)MIN_OF(wanted, MIN_OF(room, MOST_PARTIALS)),
        .is_bidirectional = form.is_bidirectional,
        .in_windows = form.in_windows,
        .cache_group = form.cache_group,
        .block_size = cuda->limits.block_size,
        .window = form.is_bidirectional ? 0 : op->attention.window,
    };
    return schedule;
}

static int find_schedule(struct cuda *cuda, const struct op *op)
{
    struct cuda_attention *attention = cuda->attention;
    const struct form form = form_of(cuda->base.plan, op);
    size_t i = 0;
    while (i < attention->schedules.count &&
           memcmp(&attention->schedules.items[i].form, &form, sizeof form) != 0)
        i++;
    if (i == attention->schedules.count)
        array_push(&attention->schedules, make_schedule(cuda, op));
    return (int)i;
}

static struct attention_op *state_of(const struct cuda *cuda, const struct op *op)
{
    return &cuda->attention->ops[op - cuda->base.plan->ops.items];
}

/* The inputs of such an op are dead by then, but nothing has been written over them. */
static void defer_rotaries(struct cuda *cuda, const struct op *op, const int *readers)
{
    for (const struct op *before = op; before-- > cuda->base.plan->ops.items;) {
        const int turned = before->outputs[0], which = turned == op->inputs[1];
        if (before->kind != OP_ROTARY || turned != op->inputs[which] || readers[turned] != 1)
            return;
        state_of(cuda, op)->turns[which] = before;
        state_of(cuda, before)->is_deferred = true;
    }
}

static void study_plan(struct cuda *cuda)
{
    const struct plan *plan = cuda->base.plan;
    int *readers = memory_alloc(plan->values.count, sizeof *readers);
    readers[plan->result]++;
    for (size_t i = 0; i < plan->ops.count; i++) {
        for (int j = 0; j < MAX_OP_VALUES; j++)
            readers[plan->ops.items[i].inputs[j]]++;
    }

    cuda->attention->schedules.count = 0;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind != OP_ATTENTION)
            continue;
        state_of(cuda, op)->schedule = find_schedule(cuda, op);
        if (!cuda->options.keeps_values)
            defer_rotaries(cuda, op, readers);
    }
    free(readers);
}

static enum dtype query_type(const struct backend *backend, struct form form)
{
    if (kernel_size(backend, form) == PLAIN)
        return DTYPE_F32;
    return backend->cache_is_fp8 ? DTYPE_BF16 : backend->cache_dtype;
}

static struct gpu_cache unkept_layout(const struct cuda *cuda, struct form form)
{
    return cuda_cache_layout(&cuda->base, form.size, form.value_size < form.size, cuda->most_rows);
}

static size_t table_floats(const struct plan *plan, const struct op *op)
{
    const size_t heads = form_of(plan, op).heads;
    return op->attention.bias.table ? heads * 2 * plan->context : op->attention.slopes ? heads : 0;
}

void cuda_attention_lay_out(struct cuda *cuda, struct region *region)
{
    const struct plan *plan = cuda->base.plan;
    if (!cuda->attention) {
        cuda->attention = memory_alloc(1, sizeof *cuda->attention);
        cuda->attention->ops = memory_alloc(plan->ops.count, sizeof *cuda->attention->ops);
    }
    struct cuda_attention *attention = cuda->attention;
    study_plan(cuda);

    size_t query_bytes = 0, unkept_bytes = 0, partials = 0;
    for (size_t i = 0; i < attention->schedules.count; i++) {
        struct schedule *schedule = &attention->schedules.items[i];
        const struct form form = schedule->form;
        const size_t tasks = deal_most_tasks(&schedule->rules, cuda->most_rows);
        schedule->list =
            gpu_take(region, 1,
                     sizeof(struct task_counts) +
                         cuda->most_rows * (sizeof(int32_t) + sizeof(struct attention_merge)) +
                         tasks * sizeof(struct attention_task));
        query_bytes = MAX_OF(query_bytes, dtype_size(query_type(&cuda->base, form)) * form.heads *
                                              ROUND_UP(form.size, HEAD_PADDING));
        partials = MAX_OF(partials, schedule->rules.partials * partial_floats(form));
        if (form.is_bidirectional)
            unkept_bytes =
                MAX_OF(unkept_bytes, form.kv_heads * unkept_layout(cuda, form).head_bytes);
    }
    attention->queries = gpu_take(region, cuda->most_rows, query_bytes);
    attention->unkept = gpu_take(region, 1, unkept_bytes);
    attention->partials = gpu_take(region, partials, sizeof(float));

    for (size_t i = 0; i < plan->ops.count; i++) {
        if (plan->ops.items[i].kind == OP_ATTENTION)
            attention->ops[i].table =
                gpu_take(region, table_floats(plan, &plan->ops.items[i]), sizeof(float));
    }
}

static void fill_biases(const struct plan *plan, const struct op *op, float *to,
                        struct error *error)
{
    const struct attention *settings = &op->attention;
    const struct tensor *tensor = settings->bias.table;
    const size_t all_heads = tensor->shape[1], count = tensor->shape[0] * all_heads;
    float *by_bucket = memory_alloc(count, sizeof *by_bucket);
    tensor_read_floats(tensor, 0, count, by_bucket, error);
    for (int i = 0; i < form_of(plan, op).heads; i++) {
        const float *of_head = by_bucket + settings->first_head + i;
        for (int distance = -plan->context; distance < plan->context; distance++)
            *to++ = of_head[settings->bias.bucket_of(distance) * all_heads];
    }
    free(by_bucket);
}

/* The kernels add these to scores that are not scaled yet. */
static void load_table(struct cuda *cuda, const struct op *op, struct error *error)
{
    const size_t count = table_floats(cuda->base.plan, op);
    float *table = memory_alloc(count, sizeof *table);
    if (op->attention.bias.table)
        fill_biases(cuda->base.plan, op, table, error);
    else if (op->attention.slopes)
        memcpy(table, op->attention.slopes + op->attention.first_head, count * sizeof *table);
    for (size_t i = 0; i < count; i++)
        table[i] /= op->attention.scale;
    gpu_copy(cuda->gpu, state_of(cuda, op)->table, table, count * sizeof *table);
    free(table);
}

bool cuda_attention_load(struct cuda *cuda, struct error *error)
{
    const struct plan *plan = cuda->base.plan;
    for (size_t i = 0; i < plan->ops.count; i++) {
        if (plan->ops.items[i].kind == OP_ATTENTION)
            load_table(cuda, &plan->ops.items[i], error);
    }
    return !error->kind && cuda_cache_load(cuda, error);
}

void cuda_attention_free(struct cuda *cuda)
{
    struct cuda_attention *attention = cuda->attention;
    cuda_cache_free(cuda);
    if (!attention)
        return;
    deal_free(&attention->deal);
    array_free(&attention->schedules);
    buffer_free(&attention->list);
    free(attention->ops);
    free(attention);
}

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

void cuda_attention_tune(struct cuda *cuda, struct attention_tuning tuning)
{
    cuda->attention->tuning = tuning;
    for (size_t i = 0; i < cuda->attention->schedules.count; i++)
        cuda->attention->schedules.items[i].rules.walked = tuning.walked;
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

static void launch_store(struct cuda *cuda, const struct op *op, struct gpu_cache cache)
{
    const struct op *const *turns = state_of(cuda, op)->turns;
    struct store_args args = {
        .queries = turns[0] ? heads_to_turn(cuda, turns[0]) : heads_of(cuda, op->inputs[0]),
        .keys = turns[1] ? heads_to_turn(cuda, turns[1]) : heads_of(cuda, op->inputs[1]),
        .slots = cuda->attention->schedules.items[state_of(cuda, op)->schedule].staged.slots,
        .cache = cache,
        .key_scale = op->attention.cache_scales.keys,
        .value_scale = op->attention.cache_scales.values,
        .rounded = cuda->attention->queries,
        .rounded_type = query_type(&cuda->base, form_of(cuda->base.plan, op)),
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
    if (cuda->attention->tuning.slim_blocks)
        return cuda->attention->tuning.slim_blocks * gpu_facts(cuda->gpu)->multiprocessors;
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
    if (cuda->attention->tuning.launches == 2)
        return;

    const struct launch merge = {
        .kernel = "attention_merge_spans",
        .args = &(struct merge_args){staged->merges, args.out},
        .blocks = {staged->merge_count, DIVIDE_UP(args.out.heads, MERGE_WARPS),
                   DIVIDE_UP(args.out.size, MERGE_COLUMNS)},
        .threads = MERGE_WARPS * WARP,
    };
    gpu_launch(cuda->gpu, merge);
}

static void launch_attention(struct cuda *cuda, const struct op *op)
{
    const struct cuda_attention *attention = cuda->attention;
    const struct attention_op *state = state_of(cuda, op);
    const struct schedule *schedule = &attention->schedules.items[state->schedule];
    const struct form form = schedule->form;
    struct attention_args args = {
        .queries = attention->queries,
        .cache = form.is_bidirectional ? unkept_layout(cuda, form) : cuda_cache_of(cuda, op),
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
        .turns = (attention->tuning.walked + 1) % 3,
    };
    if (form.is_bidirectional)
        args.cache.entries = attention->unkept;
    launch_store(cuda, op, args.cache);
    if (attention->tuning.launches != 1)
        launch_schedule(cuda, schedule, args);
}

void cuda_attention_op(struct cuda *cuda, const struct op *op)
{
    if (op->kind == OP_ATTENTION)
        launch_attention(cuda, op);
    else if (!state_of(cuda, op)->is_deferred)
        launch_rotary(cuda, op);
}
