/* The pass for tensor parallelism. A linear's outputs are dealt among the ranks, and stay so
 * through every op that works on columns or heads apart. */
#include <assert.h>

#include "plan/passes.h"

enum {
    /* Shares are multiples of this where that leaves them nearly even, so no padding is computed.
     */
    COLUMN_UNIT = ROW_ALIGNMENT,
    UNITS_A_RANK = 8,
};

struct sharding {
    struct plan *plan;
    int ranks;
    const struct columns **wanted; /* for each value that becomes an attention's input */
    int *gathered;                 /* for each value that is shared: its whole form, once made */
};

static struct columns *new_shares(const struct sharding *s)
{
    return arena_alloc(&s->plan->arena, s->ranks, sizeof(struct columns));
}

static struct columns even_part(int count, int parts, int index)
{
    const int first = (int)((int64_t)count * index / parts);
    return (struct columns){first, (int)((int64_t)count * (index + 1) / parts) - first};
}

/* NULL if there are too few to go round. */
static const struct columns *deal_columns(const struct sharding *s, int count)
{
    if (count < s->ranks)
        return NULL;
    const int unit = count / s->ranks >= UNITS_A_RANK * COLUMN_UNIT ? COLUMN_UNIT : 1;
    struct columns *shares = new_shares(s);
    for (int rank = 0; rank < s->ranks; rank++) {
        const struct columns units = even_part(DIVIDE_UP(count, unit), s->ranks, rank);
        const int first = units.first * unit;
        shares[rank] = (struct columns){first, MIN_OF(units.count * unit, count - first)};
    }
    return shares;
}

/* A rank gets whole KV heads with their queries or, if there are more ranks than KV heads, a copy
 * of one with some of its queries. So its heads are always grouped evenly. */
static void deal_heads(const struct sharding *s, const struct op *op)
{
    const struct axis q = s->plan->values.items[op->inputs[0]].axis;
    const int kv_heads = s->plan->values.items[op->inputs[1]].axis.count;
    const int group = q.count / kv_heads;
    struct columns *queries = new_shares(s), *keys = new_shares(s);
    for (int rank = 0, kv_head = 0; rank < s->ranks; rank++) {
        struct columns kv = even_part(kv_heads, s->ranks, rank);
        struct columns heads = {kv.first * group, kv.count * group};
        if (s->ranks > kv_heads) {
            kv_head += rank == even_part(s->ranks, kv_heads, kv_head + 1).first;
            const struct columns sharers = even_part(s->ranks, kv_heads, kv_head);
            kv = (struct columns){kv_head, 1};
            heads = even_part(group, sharers.count, rank - sharers.first);
            heads.first += kv_head * group;
        }
        queries[rank] = (struct columns){heads.first * q.size, heads.count * q.size};
        keys[rank] = (struct columns){kv.first * q.size, kv.count * q.size};
    }
    s->wanted[op->inputs[0]] = queries;
    s->wanted[op->inputs[1]] = s->wanted[op->inputs[2]] = keys;
}

/* The shares of value `to` that have the same heads as `shares` of value `from`. */
static const struct columns *same_heads(const struct sharding *s, const struct columns *shares,
                                        int from, int to)
{
    const int old_size = s->plan->values.items[from].axis.size;
    const int size = s->plan->values.items[to].axis.size;
    if (size == old_size)
        return shares;
    struct columns *resized = new_shares(s);
    for (int rank = 0; rank < s->ranks; rank++)
        resized[rank] = (struct columns){shares[rank].first / old_size * size,
                                         shares[rank].count / old_size * size};
    return resized;
}

static void pass_heads_back(const struct sharding *s, const struct op *op, int input)
{
    const int output = op->outputs[0];
    if (s->wanted[output])
        s->wanted[input] = same_heads(s, s->wanted[output], output, input);
}

/* Follows each attention's inputs back to the linears that make them. */
static void find_heads(const struct sharding *s)
{
    for (size_t i = s->plan->ops.count; i-- > 0;) {
        const struct op *op = &s->plan->ops.items[i];
        if (op->kind == OP_ATTENTION)
            deal_heads(s, op);
        else if (op->weight_count == 0 || (op->bank.kind == BANK_HEADS && op->bank.index == 0))
            pass_heads_back(s, op, op->inputs[0]);
        if (op->kind == OP_CONCATENATE)
            pass_heads_back(s, op, op->inputs[1]);
    }
}

static const struct columns *shares_of(const struct sharding *s, int value)
{
    return s->plan->values.items[value].shares;
}

static void narrow(const struct sharding *s, int index, const struct columns *shares)
{
    struct plan_value *value = &s->plan->values.items[index];
    value->shares = shares;
    value->width = shares[s->plan->share.rank].count;
    value->axis.count = value->width / value->axis.size;
    value->stride = ROUND_UP(value->width, ROW_ALIGNMENT);
}

/* Adds an op before or after `beside`, whose output has the whole shape of `input`. */
static int insert(const struct sharding *s, enum op_kind kind, const struct op *beside, int input)
{
    const struct plan_value shape = s->plan->whole->values.items[input];
    const int output = plan_add_value(s->plan, shape.axis, shape.rows);
    s->plan->values.items[output].top_k = shape.top_k;
    array_push(
        &s->plan->ops,
        (struct op){
            kind, beside->name, {input}, {output}, .layer = beside->layer, .origin = NO_ORIGIN});
    return output;
}

static int whole_form(const struct sharding *s, const struct op *reader, int value)
{
    if (shares_of(s, value) && !s->gathered[value])
        s->gathered[value] = insert(s, OP_GATHER, reader, value);
    return s->gathered[value] ? s->gathered[value] : value;
}

static void gather_inputs(const struct sharding *s, struct op *op)
{
    for (int i = 0; i < MAX_OP_VALUES; i++)
        op->inputs[i] = whole_form(s, op, op->inputs[i]);
}

static void take_share(struct weight *weight, struct columns own)
{
    weight->skipped = own.first;
    weight->columns = own.count;
}

static void shard_linear(const struct sharding *s, struct op *op)
{
    gather_inputs(s, op);
    for (int i = 0; i < op->weight_count; i++) {
        const int output = op->outputs[op->kind == OP_GATED_LINEAR ? 0 : i];
        const struct columns *shares =
            s->wanted[output] ? s->wanted[output] : deal_columns(s, op->weights[i].columns);
        if (shares) {
            narrow(s, output, shares);
            take_share(&op->weights[i], shares[s->plan->share.rank]);
        }
    }
}

/* Gives an op's output the heads, or else the columns, that a rank has of its first input. */
static void follow_input(const struct sharding *s, const struct op *op)
{
    const int input = op->inputs[0], output = op->outputs[0];
    narrow(s, output, same_heads(s, shares_of(s, input), input, output));
}

/* Of a bank of heads, which lies beside an attention, a rank keeps the ops of its own heads. */
static void shard_head_bank(const struct sharding *s, const struct op *ops)
{
    const struct plan_value *x = &s->plan->values.items[ops->inputs[0]];
    assert(x->shares);
    const int first = x->shares[s->plan->share.rank].first / x->axis.size;
    for (int head = 0; head < x->axis.count; head++) {
        array_push(&s->plan->ops, ops[first + head]);
        array_last(&s->plan->ops).bank = (struct bank){BANK_HEADS, head, x->axis.count};
    }
    follow_input(s, ops);
}

static void shard_attention(const struct sharding *s, struct op *op)
{
    const int rank = s->plan->share.rank, size = s->plan->values.items[op->inputs[0]].axis.size;
    op->attention.first_head = s->wanted[op->inputs[0]][rank].first / size;
    op->attention.first_kv_head = s->wanted[op->inputs[1]][rank].first / size;
    for (int i = 0; i < MAX_OP_VALUES && op->inputs[i]; i++) {
        const struct columns *shares = s->wanted[op->inputs[i]];
        if (shares_of(s, op->inputs[i]))
            continue;
        op->inputs[i] = insert(s, OP_SLICE, op, op->inputs[i]);
        narrow(s, op->inputs[i], shares);
    }
    follow_input(s, op);
}

static bool works_on_shares(const struct sharding *s, const struct op *op)
{
    const struct plan_value *x = &s->plan->values.items[op->inputs[0]];
    const struct columns *y = shares_of(s, op->inputs[1]);
    if (!x->shares)
        return false;
    if (op->kind == OP_ADD || op->kind == OP_GATE)
        return y && memcmp(x->shares, y, s->ranks * sizeof *y) == 0;
    if (op->kind == OP_CONCATENATE)
        return y != NULL; /* `find_heads` gave both the same heads */
    if (op->kind == OP_NORM)
        return x->axis.kind == AXIS_HEADS && op->norm.size == x->axis.size && !op->inputs[1];
    return op->kind == OP_ROTARY || op->kind == OP_SCALE || op->kind == OP_CLAMP ||
           op->kind == OP_ACTIVATE || op->kind == OP_SELECT || op->kind == OP_MIX;
}

static void shard_op(const struct sharding *s, struct op op)
{
    struct plan *plan = s->plan;
    if (op.kind == OP_EMBED_TOKENS)
        take_share(&op.weights[0], plan->vocab_shares[plan->share.rank]);
    else if (op.kind == OP_LINEAR || op.kind == OP_GATED_LINEAR)
        shard_linear(s, &op);
    else if (op.kind == OP_ATTENTION)
        shard_attention(s, &op);
    else if (works_on_shares(s, &op))
        follow_input(s, &op);
    else
        gather_inputs(s, &op);

    array_push(&plan->ops, op);
    if (op.kind == OP_EMBED_TOKENS)
        s->gathered[op.outputs[0]] = insert(s, OP_COMBINE, &op, op.outputs[0]);
}

void plan_shard(struct plan *plan)
{
    const struct sharding s = {plan, plan->share.ranks,
                               memory_alloc(plan->values.count, sizeof(struct columns *)),
                               memory_alloc(plan->values.count, sizeof(int))};
    find_heads(&s);
    plan->vocab_shares = deal_columns(&s, plan->vocab_size);
    if (plan->head.matrix)
        take_share(&plan->head, plan->vocab_shares[plan->share.rank]);

    struct op *ops = plan->ops.items;
    const size_t count = plan->ops.count;
    memset(&plan->ops, 0, sizeof plan->ops);
    for (size_t i = 0; i < count; i++) {
        if (ops[i].bank.kind != BANK_HEADS)
            shard_op(&s, ops[i]);
        else if (ops[i].bank.index == 0)
            shard_head_bank(&s, &ops[i]);
    }
    plan->result = whole_form(&s, &ops[count - 1], plan->result);
    free(ops);
    free(s.wanted);
    free(s.gathered);
}
