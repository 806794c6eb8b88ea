/* The CPU back end's state, and the parts that its files give one another. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/cache_layout.h"
#include "backend/cpu/matrix.h"
#include "base/pool.h"

enum {
    HEAD_ROWS = 48 /* rows of logits held at a time */
};

struct op_weights {
    struct matrix matrix;
    struct normalization norm;

    /* Of attention: [heads][2 * context], by the distance from -context on; or NULL. */
    float *distance_biases;

    float *routing_bias; /* [experts]; or NULL */
};

/* How the last OP_DISPATCH sorted its rows. */
struct dispatch {
    int32_t *first_rows; /* of each expert, and then the end */
    int32_t *places;     /* [tokens][top_k]: the row of each choice */
    int32_t *adapters;   /* of each row */
};

struct cpu {
    struct backend base;
    const struct kernels *kernels;
    struct pool *pool;
    bool owns_pool;
    struct peers *peers;
    struct profile *profile; /* or NULL */
    struct backend_table profiled_table;
    enum dtype dtype, adapter_dtype;
    struct step_limits limits;

    struct region weight_memory;
    struct region cells;        /* the part of that which the loaded matrices take */
    struct op_weights *weights; /* for each of the plan's ops */
    struct matrix head;
    float *head_gains;      /* of each logit, if the head has unit rows; otherwise NULL */
    enum streaming streams; /* as streaming.c chose */
    struct cache caches[MAX_CACHE_GROUPS];

    struct region buffer_memory;
    float *values; /* all the plan's values */
    float *tiles;  /* the packed input of the running linear */
    struct linear_thread *linear_threads;
    char *widened; /* a panel of its FP8 or lean weights in bfloat16, for each thread */
    size_t widened_bytes;
    float *logits;                              /* [HEAD_ROWS][logits_stride] */
    size_t logits_stride;                       /* has room for the tokens that adapters may add */
    float *sampler_scratch, *attention_scratch; /* a share for each thread */
    size_t attention_floats;                    /* in one share */
    float *partials;                            /* of attention that is split by spans */
    size_t partial_floats;
    int32_t *first_tasks;         /* of each chunk or span, in the running attention op */
    int32_t *last_drawn;          /* for each slot */
    struct held_head *held_heads; /* for each thread */
    struct span *spans;           /* of the running bidirectional attention */
    float *pooled;                /* [slots][the pooling's width] */
    struct adapting *adapting;
    float *staging;                 /* every rank's share of a value, one after another */
    int *staged_counts, *staged_at; /* for each rank */

    const struct step *step;
    const struct backend_adapter *const *adapters; /* the step's, or NULL if it uses none */
    int32_t *row_adapters[ROW_SPACES];
    struct columns focus;

    struct dispatch dispatch;
    float *head_outputs; /* of one op in a bank of heads that are not whole panels */
};

static inline struct cpu *cpu_of(struct backend *backend)
{
    return (struct cpu *)backend;
}

static inline struct op_weights *cpu_weights(const struct cpu *cpu, const struct op *op)
{
    return &cpu->weights[op - cpu->base.plan->ops.items];
}

/* A value in the running step. */
struct rows {
    float *data;
    int count, width;
    size_t stride;
    const int32_t *adapters; /* of each row, among the step's; NULL if it uses none */
};

static inline struct rows cpu_rows(const struct cpu *cpu, int index)
{
    const struct plan_value *value = &cpu->base.plan->values.items[index];
    const struct step *step = cpu->step;
    const int32_t *adapters =
        value->top_k ? cpu->dispatch.adapters : cpu->row_adapters[value->rows];
    return (struct rows){cpu->values + value->place * MAX_OF(step->token_count, step->given_count),
                         step_rows(step, value->rows) * MAX_OF(value->top_k, 1), value->width,
                         value->stride, cpu->adapters ? adapters : NULL};
}

/* Which of its output's rows an op is to compute. */
static inline struct columns cpu_focus(const struct cpu *cpu, struct rows out)
{
    return (struct columns){cpu->focus.first, MIN_OF(cpu->focus.count, out.count)};
}

/* The most rows that a linear takes at once. No token chooses an expert twice. */
static inline int cpu_linear_rows(const struct cpu *cpu)
{
    return cpu->limits.focused_rows ? cpu->limits.focused_rows : cpu->limits.tokens;
}

static inline float *row_at(struct rows rows, int row)
{
    return rows.data + row * rows.stride;
}

/* NULL for ACTIVATION_NONE. */
static inline activation_kernel *cpu_activation(const struct cpu *cpu, enum activation activation)
{
    activation_kernel *const by_kind[ACTIVATIONS] = {
        [ACTIVATION_SILU] = cpu->kernels->silu,
        [ACTIVATION_GELU] = cpu->kernels->gelu,
        [ACTIVATION_GELU_TANH] = cpu->kernels->gelu_tanh,
        [ACTIVATION_GELU_QUICK] = cpu->kernels->gelu_quick,
        [ACTIVATION_RELU] = cpu->kernels->relu,
        [ACTIVATION_TANH] = cpu->kernels->tanh,
        [ACTIVATION_SIGMOID] = cpu->kernels->sigmoid,
    };
    return by_kind[activation];
}

/* Which of `count` entries of `first_tasks` a task is under. Makes it count from there. */
static inline int cpu_owner_of_task(const struct cpu *cpu, int count, int *task)
{
    int low = 0;
    for (int high = count; high - low > 1;) {
        int middle = (low + high) / 2;
        if (cpu->first_tasks[middle] <= *task)
            low = middle;
        else
            high = middle;
    }
    *task -= cpu->first_tasks[low];
    return low;
}

/* weights.c. Lays the weights out in `region`, and then fills them from the checkpoint. */
void weights_lay_out(struct cpu *cpu, struct region *region);
bool weights_load(struct cpu *cpu, struct error *error);

/* linear.c. The first reserves the tiles' memory. With an activation, which a gated matrix must
 * have, there is one output; otherwise, one for each sibling. */
void linear_lay_out(struct cpu *cpu, struct region *region);
void linear_run(struct cpu *cpu, const struct matrix *matrix, struct rows input,
                const struct rows *outputs, activation_kernel *activation);
void linear_op(struct backend *backend, const struct op *op);

/* streaming.c. Once the weights are loaded, finds the faster way to read them. */
void streaming_choose(struct cpu *cpu);

/* banks.c. The first reserves memory. The second runs a linear op, or the bank that it starts. */
void banks_lay_out(struct cpu *cpu, struct region *region);
void banks_op(struct backend *backend, const struct op *op);

/* routing.c. Reserves memory, reads the routers' biases, and runs the ops around the experts. */
void routing_lay_out(struct cpu *cpu, struct region *region);
bool routing_load(struct cpu *cpu, struct error *error);
void routing_op(struct backend *backend, const struct op *op);

/* rows.c. Any op that computes a row from the same row of its inputs. */
void rows_op(struct backend *backend, const struct op *op);

/* regroup.c */
void regroup_op(struct backend *backend, const struct op *op);

/* attention.c. The first reserves the scratch memory in `region`. */
void attention_lay_out(struct cpu *cpu, struct region *region);
void attention_op(struct backend *backend, const struct op *op);

/* bidirectional.c, likewise, and in the place of that. */
void bidirectional_lay_out(struct cpu *cpu, struct region *region);
void bidirectional_op(struct cpu *cpu, const struct op *op);

/* pooling.c, likewise. */
void pooling_lay_out(struct cpu *cpu, struct region *region);
void pooling_op(struct backend *backend, const struct op *op);

/* exchange.c, likewise, for all ops between ranks. The last brings every rank's logits into the
 * first rank's rows. */
void exchange_lay_out(struct cpu *cpu, struct region *region);
void exchange_op(struct backend *backend, const struct op *op);
void exchange_logits(const struct cpu *cpu, struct rows logits);

/* head.c, likewise. `head_measure` fills the head's gains once its weights are loaded. */
void head_lay_out(struct cpu *cpu, struct region *region);
void head_measure(struct cpu *cpu);
void head_sample(struct backend *backend, const struct step *step, struct scored_token *results);
