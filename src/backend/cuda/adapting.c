/* Groups a step's rows by adapter, and launches the kernels that adapt a product. */
#include "backend/cuda/adapting.h"

#include "backend/cuda/adapter.h"
#include "backend/cuda/kernels/adapting.h"

struct cuda_adapting {
    /* On the device. */
    struct gpu_adapter *adapters;         /* of each seat */
    struct row_group *groups[ROW_SPACES]; /* of the step */
    struct row_group *gathered;           /* of the running op */
    float *sums, *thin;
    size_t thin_floats;

    /* On the host. */
    struct reach *reaches; /* of all adapters so far, for each op and then the head */
    struct gpu_adapter *seated;
    struct row_group *grouped;
    struct row_group **filling; /* for each seat */
};

/* Each adapter leaves at most one group unfilled. */
static int most_groups(const struct cuda *cuda, int rows, int chunks)
{
    return MIN_OF(rows, rows / GROUP_ROWS + MIN_OF(chunks, cuda->limits.adapters) + 1);
}

static int heads_of(struct bank bank)
{
    return bank.kind == BANK_HEADS ? bank.count : 1;
}

static int sums_width(const struct gpu_matrix *matrix, struct bank bank)
{
    return ROUND_UP(heads_of(bank) * matrix->panels * PANEL_COLUMNS, ROW_ALIGNMENT);
}

void cuda_adapting_lay_out(struct cuda *cuda, struct region *region)
{
    if (cuda->limits.adapters == 0)
        return;
    const struct plan *plan = cuda->base.plan;
    size_t most_copies = 1, sums = 0, thin = MAX_LORA_RANK; /* for each token */
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind != OP_LINEAR && op->kind != OP_GATED_LINEAR)
            continue;
        const size_t copies = MAX_OF(plan->values.items[op->inputs[0]].top_k, 1);
        most_copies = MAX_OF(most_copies, copies);
        sums = MAX_OF(sums, copies * sums_width(&cuda->ops[i].matrix, op->bank));
        thin = MAX_OF(thin, copies * op->weight_count * MAX_LORA_RANK);
    }

    const size_t rows = cuda->most_rows, seats = cuda->limits.adapters + 1;
    const size_t groups = most_groups(cuda, cuda->most_rows, cuda->most_chunks);
    struct cuda_adapting own = {.thin_floats = rows * thin};
    own.adapters = gpu_take(region, seats, sizeof *own.adapters);
    for (int space = 0; space < ROW_SPACES; space++)
        own.groups[space] = gpu_take(region, groups, sizeof(struct row_group));
    own.gathered = gpu_take(region, rows * most_copies, sizeof *own.gathered);
    own.sums = gpu_take(region, rows * sums, sizeof(float));
    own.thin = gpu_take(region, own.thin_floats, sizeof(float));
    if (!region->start)
        return;

    own.reaches = memory_alloc(plan->ops.count + 1, sizeof *own.reaches);
    own.seated = memory_alloc(seats, sizeof *own.seated);
    own.grouped = memory_alloc(groups, sizeof *own.grouped);
    own.filling = memory_alloc(seats, sizeof(struct row_group *));
    own.seated[0].vocab_size = plan->vocab_size;
    cuda->adapting = memory_copy(&own, sizeof own);
}

void cuda_adapting_free(struct cuda *cuda)
{
    if (!cuda->adapting)
        return;
    free(cuda->adapting->reaches);
    free(cuda->adapting->seated);
    free(cuda->adapting->grouped);
    free(cuda->adapting->filling);
    free(cuda->adapting);
}

/* From the seats in `cuda->seats`. */
static void stage_groups(struct cuda *cuda, enum row_space space)
{
    struct cuda_adapting *own = cuda->adapting;
    const int rows = cuda->rows[space], most = most_groups(cuda, rows, cuda->chunks);
    memset(own->grouped, 0, most * sizeof *own->grouped);
    memset(own->filling, 0, (cuda->limits.adapters + 1) * sizeof(struct row_group *));

    struct row_group *next = own->grouped;
    for (int row = 0; row < rows; row++) {
        const int seat = cuda->seats[row];
        struct row_group **group = &own->filling[seat];
        if (!*group || (*group)->count == GROUP_ROWS) {
            *group = next++;
            (*group)->ops = own->seated[seat].ops;
        }
        (*group)->rows[(*group)->count++] = row;
    }
    cuda_stage(cuda, own->groups[space], own->grouped, most * sizeof *own->grouped);
}

/* Leaves them in `cuda->seats` too. */
static void stage_seats(struct cuda *cuda, enum row_space space)
{
    const struct step *step = cuda->step;
    memset(cuda->seats, 0, cuda->rows[space] * sizeof *cuda->seats);
    for (int i = 0; i < step->chunk_count; i++) {
        const struct columns rows = step_chunk_rows(&step_chunks(step)[i], space);
        for (int row = rows.first; row < rows.first + rows.count; row++)
            cuda->seats[row] = step_chunks(step)[i].adapter;
    }
    cuda_stage(cuda, cuda->row_seats[space], cuda->seats, cuda->rows[space] * sizeof *cuda->seats);
}

bool cuda_adapting_begin(struct cuda *cuda, const struct backend_adapter *const *adapters)
{
    struct cuda_adapting *own = cuda->adapting;
    bool has_grown = false;
    for (int i = 0; i < cuda->step->chunk_count; i++) {
        const int seat = step_chunks(cuda->step)[i].adapter;
        if (seat == 0)
            continue;
        struct cuda_adapter *adapter = cuda_adapter_of(adapters[seat]);
        for (size_t op = 0; !adapter->has_run && op <= cuda->base.plan->ops.count; op++)
            has_grown |= reach_extend(&own->reaches[op], adapter->reaches[op]);
        adapter->has_run = true;
        own->seated[seat] = adapter->on_device;
    }
    cuda_stage(cuda, own->adapters, own->seated, (cuda->limits.adapters + 1) * sizeof *own->seated);
    for (enum row_space space = 0; space < ROW_SPACES; space++) {
        stage_seats(cuda, space);
        stage_groups(cuda, space);
    }
    return has_grown;
}

struct seating cuda_adapting_seating(const struct cuda *cuda, const struct op *op, int value)
{
    const struct plan *plan = cuda->base.plan;
    const int index = op ? (int)(op - plan->ops.items) : (int)plan->ops.count;
    if (!cuda->adapts || (op && cuda->adapting->reaches[index].columns == 0))
        return (struct seating){0};
    return (struct seating){cuda_seats_of(cuda, value), cuda->adapting->adapters, index};
}

int cuda_adapting_head_columns(const struct cuda *cuda)
{
    const struct plan *plan = cuda->base.plan;
    return MAX_OF(plan->head.columns,
                  cuda->adapts ? cuda->adapting->reaches[plan->ops.count].columns : 0);
}

/* The step's groups serve for a whole row space; other rows are grouped on the device. */
static void find_groups(struct cuda *cuda, struct seating seating, struct bank bank,
                        struct adapting_args *args)
{
    const struct cuda_adapting *own = cuda->adapting;
    const int rows = args->input.rows;
    for (enum row_space space = 0; space < ROW_SPACES; space++) {
        if (seating.seats == cuda->row_seats[space] && rows == cuda->rows[space]) {
            args->groups = own->groups[space];
            args->group_count = most_groups(cuda, rows, cuda->chunks);
            return;
        }
    }

    const struct gather_args gather = {
        seating, bank.kind == BANK_EXPERTS ? cuda->dispatch.experts : NULL, rows, own->gathered};
    gpu_launch(cuda->gpu, (struct launch){"shrink_gather",
                                          &gather,
                                          {1},
                                          MIN_OF(ROUND_UP(rows, WARP), GATHER_THREADS),
                                          sizeof(int)});
    args->groups = own->gathered;
    args->group_count = rows;
    args->is_gathered = true;
}

/* Few of the groups may have rows, so there are no more blocks than can run at once. */
static void launch_over_groups(struct cuda *cuda, struct launch launch, int group_count,
                               int resident)
{
    const int room = gpu_facts(cuda->gpu)->multiprocessors * resident;
    const int each = MAX_OF(launch.blocks[0] * launch.blocks[2], 1);
    launch.blocks[1] = MIN_OF(group_count, MAX_OF(room / each, 1));
    gpu_launch(cuda->gpu, launch);
}

static void adapt_heads(struct cuda *cuda, const struct adapting_args *args, int heads)
{
    const enum dtype type = args->input.type;
    const int most_tiles = gpu_facts(cuda->gpu)->multiprocessors;
    char shrink[32];
    snprintf(shrink, sizeof shrink, "shrink_%s", dtype_name(type));
    launch_over_groups(
        cuda,
        (struct launch){shrink,
                        args,
                        {MIN_OF(cuda->adapting->reaches[args->op].tiles, most_tiles), 0, heads},
                        SHRINK_THREADS,
                        SHRINK_SHARED_FLOATS * sizeof(float)},
        args->group_count, 1);
    launch_over_groups(cuda,
                       (struct launch){type == DTYPE_F32 ? "expand_float32" : "expand_narrow",
                                       args,
                                       {args->tiles[0] + args->tiles[1] + args->tiles[2], 0, heads},
                                       EXPAND_THREADS,
                                       EXPAND_SHARED_FLOATS * sizeof(float)},
                       args->group_count, EXPAND_BLOCKS);
}

void cuda_adapting_multiply(struct cuda *cuda, const struct cuda_product *product,
                            struct seating seating)
{
    const struct cuda_adapting *own = cuda->adapting;
    const struct gpu_matrix *matrix = product->matrix;
    const int rows = product->input.rows;
    if (!seating.seats || own->reaches[seating.op].columns == 0 || rows == 0) {
        cuda_linear_multiply(cuda->gpu, product, &cuda->dispatch);
        return;
    }

    /* The head's sums are ended where they lie. */
    const bool is_head = matrix == &cuda->head;
    const int width = sums_width(matrix, product->bank);
    struct adapting_args args = {
        .matrix = *matrix,
        .op = seating.op,
        .input = product->input,
        .sums = is_head ? product->outputs[0] : (struct view){own->sums, DTYPE_F32, rows, width, width},
        .activation = product->activation,
        .thin = own->thin,
        .thin_width = own->reaches[seating.op].thin_width,
    };
    memcpy(args.outputs, product->outputs, sizeof args.outputs);
    for (int part = 0; part < (matrix->gated ? 1 : matrix->parts); part++)
        args.tiles[part] = DIVIDE_UP(is_head ? cuda_adapting_head_columns(cuda) : matrix->columns[part],
                                     matrix->gated ? EXPAND_SIDE : 2 * EXPAND_SIDE);
    find_groups(cuda, seating, product->bank, &args);

    struct cuda_product bare = *product;
    bare.outputs[0] = args.sums;
    bare.is_bare = true;
    cuda_linear_multiply(cuda->gpu, &bare, &cuda->dispatch);

    const int heads = heads_of(product->bank);
    const int together = (int)MIN_OF(own->thin_floats / rows / MAX_OF(args.thin_width, 1), (size_t)heads);
    for (; args.first_head < heads; args.first_head += together)
        adapt_heads(cuda, &args, MIN_OF(heads - args.first_head, together));
}
