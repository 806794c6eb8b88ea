/* The CUDA back end's state, and the parts that its files give one another. */
#pragma once

#include "backend/backend.h"
#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/layout.h"

enum {
    CUDA_HEAD_ROWS = 256, /* rows of logits held at a time */
    GRAPH_SIZES = 16,
};

/* What the back end knows of an op. Its pointers are the device's. */
struct cuda_op {
    struct gpu_matrix matrix; /* of a whole bank, in its first op */
    float *gain, *bias;       /* of a norm; the bias also of a routing */
    float *frequencies;       /* of OP_ANGLES */
};

/* A step that may still be running. */
struct flight {
    struct gpu_event *done;
    char *staging; /* pinned */
    size_t staged;
};

struct cuda {
    struct backend base;
    struct gpu *gpu;
    struct backend_options options;
    struct backend_table table;
    struct step_limits limits;
    int most_rows;   /* in any row space of a padded step; a multiple of SLAB_ROWS */
    int most_chunks; /* likewise */

    char *weight_memory, *buffer_memory;
    struct cuda_op *ops; /* for each of the plan's */
    struct gpu_matrix head;
    enum dtype *value_types; /* in which each value is kept */
    float *values;
    void *packed;  /* the input of the running linear, if its value is not in that form */
    float *pooled; /* [slots][the pooling's width] */
    struct gpu_dispatch dispatch;

    /* Each belongs to the file of its name. */
    struct cuda_attention *attention;
    struct cuda_cache *cache;
    struct cuda_head *sampling;
    struct cuda_adapting *adapting;
    struct cuda_exchange *exchange;

    /* The running step. An op of a graph is launched once and replayed for other steps, so its
     * launches may depend on `rows`, `chunks` and `adapts`, but never on `step`. */
    const struct step *step;
    struct gpu_step on_device;
    int rows[ROW_SPACES], chunks;   /* with padding */
    bool is_decoding;               /* each chunk has one token, as in every graph */
    bool adapts;                    /* some chunk has an adapter */
    int32_t *row_seats[ROW_SPACES]; /* on the device: each row's adapter, if the step adapts */
    int32_t *seats;                 /* room on the host for those of one space */

    struct flight flights[MAX_QUEUED_STEPS];
    int flight;                  /* the running step's */
    int sampled, oldest_sampled; /* steps that wait to be collected, and the first one's flight */

    struct gpu_graph *graphs[2][GRAPH_SIZES]; /* by `adapts` */
    struct gpu_graph **graph;                 /* the running step's, or NULL */
};

static inline struct cuda *cuda_of(struct backend *backend)
{
    return (struct cuda *)backend;
}

static inline struct cuda_op *cuda_op_of(const struct cuda *cuda, const struct op *op)
{
    return &cuda->ops[op - cuda->base.plan->ops.items];
}

/* values.c. Everything that an op other than a linear reads is float32. */
void cuda_values_choose_types(struct cuda *cuda);
struct view cuda_view(const struct cuda *cuda, int index);
void cuda_values_read(struct backend *backend, int value, struct columns rows, float *to);

/* The seat of each of a value's rows, on the device; NULL unless the step adapts. */
const int32_t *cuda_seats_of(const struct cuda *cuda, int index);

/* steps.c. The first copies bytes to the device ahead of the step's ops, without waiting; it is for
 * the `begin` calls below. */
void cuda_stage(struct cuda *cuda, void *to, const void *from, size_t bytes);
void cuda_steps_lay_out(struct cuda *cuda, struct region *region);
bool cuda_steps_load(struct cuda *cuda, struct error *error);
void cuda_steps_begin(struct backend *backend, const struct step *step,
                      const struct backend_adapter *const *adapters);
void cuda_steps_end_ops(struct cuda *cuda);
void cuda_steps_sample(struct backend *backend, const struct step *step,
                       struct scored_token *results);
void cuda_steps_collect(struct backend *backend);
void cuda_steps_stop(struct cuda *cuda); /* waits for the queue, and frees the graphs */
void cuda_steps_free(struct cuda *cuda);

/* weights.c. Refuses what has no format here, and lays the weights out in `region`. */
bool cuda_weights_check(const struct cuda *cuda, struct error *error);
void cuda_weights_lay_out(struct cuda *cuda, struct region *region);

/* loading.c. Fills them from the checkpoint. */
bool cuda_loading_run(struct cuda *cuda, struct error *error);

/* Makes a rank's share of a table the whole, in new cells that the caller frees. Any thread may. */
bool cuda_loading_run_table(struct gpu *gpu, struct gpu_matrix *table, const struct weight *whole,
                            struct error *error);

/* linear.c. A product writes, for each sibling, activation(sum + bias); or if it is gated,
 * activation(gate + bias) * (factor + bias). A bias that the matrix lacks is not added. */
struct cuda_product {
    const struct gpu_matrix *matrix;
    struct bank bank;
    struct view input; /* from cuda_linear_input */
    struct view outputs[MAX_OP_VALUES];
    enum activation activation;

    /* Instead, outputs[0] gets the bare sums by their places: float32 [rows][16 * panels], or for
     * a bank of heads [rows][members][16 * panels]. */
    bool is_bare;
};

void cuda_linear_lay_out(struct cuda *cuda, struct region *region);
void cuda_linear_op(struct cuda *cuda, const struct op *op);
void cuda_linear_multiply(struct gpu *gpu, const struct cuda_product *product,
                          const struct gpu_dispatch *dispatch);

/* A value in the matrix's input type and order, which lasts until the next call. For a bank of
 * heads, each head takes whole slabs. */
struct view cuda_linear_input(struct cuda *cuda, const struct gpu_matrix *matrix, struct bank bank,
                              struct view value);

/* rows.c and routing.c */
bool cuda_rows_check(const struct cuda *cuda, struct error *error);
void cuda_rows_lay_out(struct cuda *cuda, struct region *region);
void cuda_rows_op(struct cuda *cuda, const struct op *op);
void cuda_routing_lay_out(struct cuda *cuda, struct region *region);
void cuda_routing_op(struct cuda *cuda, const struct op *op);
