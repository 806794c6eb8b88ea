/* NCCL gathers pieces of one size, so every rank's share of a row travels at the widest one's. */
#include "backend/cuda/exchange.h"

#include "backend/cuda/collective.h"
#include "backend/cuda/kernels/exchange.h"

struct cuda_exchange {
    struct collective *stage; /* its ranks */
    struct collective *lane;  /* the same rank of each stage */
    float *staging;           /* [ranks][rows][stride] */
    struct columns vocab_shares[MOST_SHARES];
};

bool cuda_exchange_create(struct cuda *cuda, struct error *error)
{
    if (!cuda->options.peers)
        return true;
    if (cuda->base.plan->share.ranks > MOST_SHARES)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "on GPUs, --tensor-parallel-size must be at most %d", MOST_SHARES);
    struct cuda_exchange *exchange = cuda->exchange = memory_alloc(1, sizeof *exchange);
    exchange->stage = collective_create(cuda->gpu, error);
    exchange->lane = collective_create(cuda->gpu, error);
    return exchange->stage && exchange->lane;
}

static void watch(void *context)
{
    const struct cuda_exchange *exchange = context;
    collective_check(exchange->stage);
    collective_check(exchange->lane);
}

bool cuda_exchange_connect(struct cuda *cuda, struct error *error)
{
    const struct cuda_exchange *exchange = cuda->exchange;
    if (!exchange)
        return true;
    const struct share share = cuda->base.plan->share;
    struct peers *peers = cuda->options.peers;

    if (share.ranks > 1) {
        struct collective_name name = {0};
        if (share.rank == 0)
            name = collective_make_name(exchange->stage);
        peers->combine(peers, name.words, COLLECTIVE_NAME_WORDS);
        collective_join(exchange->stage, name, share.rank, share.ranks);
    }
    if (share.stages > 1) {
        struct collective_name name;
        if (share.stage == 0)
            name = collective_make_name(exchange->lane);
        else
            peers->receive(peers, name.words, COLLECTIVE_NAME_WORDS);
        if (share.stage + 1 < share.stages)
            peers->send(peers, name.words, COLLECTIVE_NAME_WORDS);
        collective_join(exchange->lane, name, share.stage, share.stages);
    }
    gpu_watch(cuda->gpu, watch, cuda->exchange);
    return gpu_check(cuda->gpu, error);
}

static int widest_of(const struct columns *shares, int count)
{
    int widest = 0;
    for (int i = 0; i < count; i++)
        widest = MAX_OF(widest, shares[i].count);
    return widest;
}

static size_t staged_stride(const struct plan *plan, const struct columns *shares)
{
    return ROUND_UP(widest_of(shares, plan->share.ranks), WARP);
}

void cuda_exchange_lay_out(struct cuda *cuda, struct region *region)
{
    const struct plan *plan = cuda->base.plan;
    struct cuda_exchange *exchange = cuda->exchange;
    if (!exchange || plan->share.ranks == 1)
        return;

    const int vocab_size = plan->vocab_size + (cuda->limits.adapters > 0 ? MAX_ADDED_TOKENS : 0);
    for (int rank = 0; rank < plan->share.ranks; rank++)
        exchange->vocab_shares[rank] = plan_tokens_of(plan, rank, vocab_size);
    const int head_rows = plan->head.matrix ? MIN_OF(cuda->limits.tokens, CUDA_HEAD_ROWS) : 0;
    size_t floats = head_rows * staged_stride(plan, exchange->vocab_shares);

    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct plan_value *value = &plan->values.items[plan->ops.items[i].inputs[0]];
        const size_t rows = (size_t)cuda->most_rows * MAX_OF(value->top_k, 1);
        if (plan->ops.items[i].kind == OP_GATHER)
            floats = MAX_OF(floats, rows * staged_stride(plan, value->shares));
    }
    exchange->staging = gpu_take(region, plan->share.ranks * floats, sizeof(float));
}

static void copy_shares(struct gpu *gpu, struct view to, struct view from,
                        const struct columns *shares, int count)
{
    struct exchange_args args = {to, from.data, from.stride, (size_t)from.rows * from.stride};
    for (int i = 0; i < count; i++)
        args.shares[i] = (struct exchange_share){shares[i].first, shares[i].count};
    const int across = DIVIDE_UP(widest_of(shares, count), EXCHANGE_THREADS);
    gpu_launch(gpu, (struct launch){.kernel = "exchange_copy",
                                    .args = &args,
                                    .blocks = {to.rows, across, count},
                                    .threads = EXCHANGE_THREADS});
}

/* Returns the first rank's share in the staging memory. Ours is packed unless it has that form. */
static struct view stage_shares(const struct cuda *cuda, struct view own,
                                const struct columns *shares)
{
    const struct plan *plan = cuda->base.plan;
    const int stride = (int)staged_stride(plan, shares);
    const struct view first = {cuda->exchange->staging, DTYPE_F32, own.rows, stride, stride};
    const size_t floats = (size_t)own.rows * stride;
    if (own.stride != stride) {
        struct view packed = first;
        packed.data = cuda->exchange->staging + plan->share.rank * floats;
        const struct columns all = {0, shares[plan->share.rank].count};
        copy_shares(cuda->gpu, packed, own, &all, 1);
        own = packed;
    }
    collective_gather(cuda->exchange->stage, first.data, own.data, floats);
    return first;
}

static void gather(const struct cuda *cuda, const struct op *op)
{
    const struct plan *plan = cuda->base.plan;
    const struct columns *shares = plan->values.items[op->inputs[0]].shares;
    const struct view staged = stage_shares(cuda, cuda_view(cuda, op->inputs[0]), shares);
    copy_shares(cuda->gpu, cuda_view(cuda, op->outputs[0]), staged, shares, plan->share.ranks);
}

static void slice(const struct cuda *cuda, const struct op *op)
{
    const struct plan *plan = cuda->base.plan;
    const struct columns own = plan->values.items[op->outputs[0]].shares[plan->share.rank];
    struct view from = cuda_view(cuda, op->inputs[0]);
    from.data = (float *)from.data + own.first;
    copy_shares(cuda->gpu, cuda_view(cuda, op->outputs[0]), from, &(struct columns){0, own.count},
                1);
}

void cuda_exchange_op(struct cuda *cuda, const struct op *op)
{
    const struct cuda_exchange *exchange = cuda->exchange;
    const struct view view = cuda_view(cuda, op->kind == OP_SEND ? op->inputs[0] : op->outputs[0]);
    const size_t floats = (size_t)view.rows * view.stride;
    const int stage = cuda->base.plan->share.stage;
    if (view.rows == 0)
        return;

    if (op->kind == OP_GATHER)
        gather(cuda, op);
    else if (op->kind == OP_SLICE)
        slice(cuda, op);
    else if (op->kind == OP_COMBINE)
        collective_add(exchange->stage, view.data, cuda_view(cuda, op->inputs[0]).data, floats);
    else if (op->kind == OP_SEND)
        collective_send(exchange->lane, stage + 1, view.data, floats);
    else
        collective_receive(exchange->lane, stage - 1, view.data, floats);
}

static void count_gathered(const struct cuda *cuda, const struct columns *shares, size_t rows)
{
    const struct plan *plan = cuda->base.plan;
    for (int rank = 1; rows > 0 && rank < plan->share.ranks; rank++)
        cuda->options.peers->count(cuda->options.peers, rows * staged_stride(plan, shares));
}

void cuda_exchange_count(const struct cuda *cuda)
{
    const struct plan *plan = cuda->base.plan;
    for (size_t i = 0; cuda->exchange && i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind != OP_GATHER && op->kind != OP_COMBINE && op->kind != OP_RECEIVE)
            continue;
        const struct view view = cuda_view(cuda, op->outputs[0]);
        if (op->kind == OP_GATHER)
            count_gathered(cuda, plan->values.items[op->inputs[0]].shares, view.rows);
        else if (view.rows > 0)
            cuda->options.peers->count(cuda->options.peers, (size_t)view.rows * view.stride);
    }
}

void cuda_exchange_logits(struct cuda *cuda, struct view logits)
{
    const struct columns *shares = cuda->exchange->vocab_shares;
    const struct view staged = stage_shares(cuda, logits, shares);
    count_gathered(cuda, shares, logits.rows);
    copy_shares(cuda->gpu, logits, staged, shares, cuda->base.plan->share.ranks);
}

void cuda_exchange_free(struct cuda *cuda)
{
    if (!cuda->exchange)
        return;
    gpu_watch(cuda->gpu, NULL, NULL);
    collective_free(cuda->exchange->stage);
    collective_free(cuda->exchange->lane);
    free(cuda->exchange);
}
