/* Chooses each token's experts, sorts copies of the rows by expert, and mixes the results. A
 * token's choice and the order of its sum depend on its own logits alone. */
#include <math.h>

#include "backend/cpu/delta.h"
#include "checkpoint/checkpoint.h"

enum {
    TASK_FLOATS = 8192 /* less work than this is not worth handing to another core */
};

void routing_lay_out(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;
    size_t experts = 0, rows = 0;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct routing *routing = &plan->ops.items[i].routing;
        experts = MAX_OF(experts, (size_t)routing->experts);
        rows = MAX_OF(rows, (size_t)cpu->limits.tokens * routing->top_k);
        if (routing->bias)
            cpu->weights[i].routing_bias = region_take(region, routing->experts, sizeof(float));
    }
    cpu->dispatch.first_rows = region_take(region, experts + 1, sizeof(int32_t));
    cpu->dispatch.places = region_take(region, rows, sizeof(int32_t));
    cpu->dispatch.adapters = region_take(region, rows, sizeof(int32_t));
}

bool routing_load(struct cpu *cpu, struct error *error)
{
    const struct plan *plan = cpu->base.plan;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct routing *routing = &plan->ops.items[i].routing;
        if (routing->bias && !tensor_read_floats(routing->bias, 0, routing->experts,
                                                 cpu->weights[i].routing_bias, error))
            return false;
    }
    return true;
}

struct token_op {
    const struct cpu *cpu;
    const struct op *op;
    struct rows x, routes, out;
    void (*run)(const struct token_op *t, int token);
    int tokens, task_tokens;
};

static void score(const struct token_op *t, int token, float *scores)
{
    const struct kernels *kernels = t->cpu->kernels;
    const int experts = t->op->routing.experts, padded = ROUND_UP(experts, CELL);
    memcpy(scores, row_at(t->x, token), experts * sizeof *scores);
    for (int i = experts; i < padded; i++)
        scores[i] = -INFINITY;
    if (t->op->routing.scoring == SCORING_SIGMOID) {
        kernels->sigmoid(scores, scores, NULL, padded);
        return;
    }

    const float maximum = kernels->maximum(scores, padded);
    const float sum = kernels->exponentiate(scores, scores, padded, maximum, (float)M_LOG2E);
    kernels->scale(scores, 1 / sum, padded);
}

/* Returns the first of the best that are still open, and closes it. Even among NaNs there is one.
 */
static int take_best(const float *merits, bool *is_open, int count)
{
    int best = 0;
    while (!is_open[best])
        best++;
    for (int i = best + 1; i < count; i++) {
        if (is_open[i] && merits[i] > merits[best])
            best = i;
    }
    is_open[best] = false;
    return best;
}

/* Leaves only the experts of the best groups open. */
static void limit_to_groups(const struct routing *routing, const float *merits, bool *is_open)
{
    const int size = routing->experts / routing->groups;
    float group_merits[MAX_EXPERTS];
    bool group_is_open[MAX_EXPERTS] = {0};
    for (int group = 0, first = 0; group < routing->groups; group++, first += size) {
        group_is_open[group] = true;
        group_merits[group] = 0;
        for (int i = 0; i < routing->group_leaders; i++)
            group_merits[group] += merits[first + take_best(merits + first, is_open + first, size)];
    }

    memset(is_open, false, routing->experts);
    for (int i = 0; i < routing->top_groups; i++)
        memset(is_open + take_best(group_merits, group_is_open, routing->groups) * size, true,
               size);
}

static const float *bias_of(const struct token_op *t, int token)
{
    const int op = (int)(t->op - t->cpu->base.plan->ops.items);
    const struct op_deltas *deltas = deltas_of(t->cpu, t->x, token, op);
    return deltas ? deltas->routing_bias : t->cpu->weights[op].routing_bias;
}

static void choose(const struct token_op *t, int token)
{
    const struct routing *routing = &t->op->routing;
    const float *bias = bias_of(t, token);
    _Alignas(LINE) float scores[MAX_EXPERTS];
    float merits[MAX_EXPERTS];
    bool is_open[MAX_EXPERTS] = {0};
    score(t, token, scores);
    for (int i = 0; i < routing->experts; i++) {
        merits[i] = bias ? scores[i] + bias[i] : scores[i];
        is_open[i] = true;
    }
    if (routing->groups > 0)
        limit_to_groups(routing, merits, is_open);

    float *weights = row_at(t->out, token), *numbers = weights + routing->top_k;
    float sum = 0;
    for (int i = 0; i < routing->top_k; i++) {
        const int expert = take_best(merits, is_open, routing->experts);
        numbers[i] = (float)expert;
        weights[i] = scores[expert];
        sum += weights[i];
    }

    /* Sigmoids may all be zero. */
    const float divisor = routing->normalizes ? sum + 1e-20f : 1;
    for (int i = 0; i < routing->top_k; i++)
        weights[i] = weights[i] / divisor * routing->factor;
}

static int chosen_expert(const struct token_op *t, int token, int choice)
{
    return (int)row_at(t->routes, token)[t->op->routing.top_k + choice];
}

/* A counting sort, from the back. It keeps an expert's tokens in order, and so those of one adapter
 * together. */
static void sort_choices(const struct token_op *t)
{
    const struct dispatch *dispatch = &t->cpu->dispatch;
    const int experts = t->op->routing.experts, top_k = t->op->routing.top_k;
    int32_t *ends = memset(dispatch->first_rows, 0, (experts + 1) * sizeof *ends);
    for (int token = 0; token < t->tokens; token++) {
        for (int choice = 0; choice < top_k; choice++)
            ends[chosen_expert(t, token, choice)]++;
    }
    for (int expert = 0; expert < experts; expert++)
        ends[expert + 1] += ends[expert];

    for (int token = t->tokens - 1; token >= 0; token--) {
        for (int choice = 0; choice < top_k; choice++) {
            const int place = --ends[chosen_expert(t, token, choice)];
            dispatch->places[token * top_k + choice] = place;
            dispatch->adapters[place] = t->x.adapters ? t->x.adapters[token] : 0;
        }
    }
}

static const int32_t *places_of(const struct token_op *t, int token)
{
    return t->cpu->dispatch.places + token * t->op->routing.top_k;
}

static void copy_to_experts(const struct token_op *t, int token)
{
    for (int choice = 0; choice < t->op->routing.top_k; choice++)
        memcpy(row_at(t->out, places_of(t, token)[choice]), row_at(t->x, token),
               t->x.width * sizeof(float));
}

static void add_weighted(float *restrict sums, const float *restrict x, float weight, int width)
{
    for (int done = 0; done < width; done += CELL) {
        for (int i = 0; i < CELL; i++)
            sums[done + i] += weight * x[done + i];
    }
}

static void mix(const struct token_op *t, int token)
{
    float *sums = memset(row_at(t->out, token), 0, t->out.stride * sizeof *sums);
    for (int choice = 0; choice < t->op->routing.top_k; choice++)
        add_weighted(sums, row_at(t->x, places_of(t, token)[choice]),
                     row_at(t->routes, token)[choice], t->out.width);
}

static void run_tokens(void *context, int task, int thread)
{
    const struct token_op *t = context;
    const int end = MIN_OF((task + 1) * t->task_tokens, t->tokens);
    for (int token = task * t->task_tokens; token < end; token++)
        t->run(t, token);
}

void routing_op(struct backend *backend, const struct op *op)
{
    const struct cpu *cpu = cpu_of(backend);
    struct token_op t = {cpu, op, cpu_rows(cpu, op->inputs[0]), cpu_rows(cpu, op->inputs[1]),
                         cpu_rows(cpu, op->outputs[0])};
    t.run = op->kind == OP_ROUTE ? choose : op->kind == OP_DISPATCH ? copy_to_experts : mix;
    t.tokens = MIN_OF(t.x.count, t.out.count);
    t.task_tokens = DIVIDE_UP(DIVIDE_UP(TASK_FLOATS, t.x.width), op->routing.top_k);
    if (op->kind == OP_DISPATCH)
        sort_choices(&t);
    pool_run(cpu->pool, DIVIDE_UP(t.tokens, t.task_tokens), run_tokens, &t);
}
