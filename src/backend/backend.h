/* What a back end gives the engine: a table of ops, and the memory that they work on. Nothing
 * else touches weights, values or the KV cache. One thread at a time, unless a call says otherwise.
 */
#pragma once

#include "backend/peers.h"
#include "backend/step.h"
#include "plan/adapt.h"

struct backend_adapter;

struct backend_options {
    enum dtype dtype; /* DTYPE_OTHER keeps each weight as it is stored */
    int threads;
    enum dtype adapter_dtype; /* DTYPE_OTHER treats adapters' weights like the model's */
    struct peers *peers;      /* for a rank's plan */
    bool fp8_cache;
    bool profiles; /* a CPU logs where its time went, when it is freed */

    /* Another that outlives this one, and takes turns with it on the same thread; or NULL. They
     * share their compute threads, which would otherwise spin in each other's way. */
    const struct backend *sibling;

    /* For a GPU. */
    int index_on_host;         /* of the rank, which picks its GPU */
    double memory_utilization; /* the share of its memory that we may take; 0 for the default */
    size_t bytes_taken;        /* of that share, by another back end */
    bool takes_free_memory;    /* all of it, in place of a share */
    bool is_idle;              /* it is only asked for sizes, and so need not hold the GPU */
    bool is_eager;             /* no graphs */
    bool keeps_values;         /* any op's outputs may be read after it; implies the last */
};

struct backend {
    const struct backend_table *table;
    const struct plan *plan; /* outlives the back end */
    char description[128];   /* for the log */
    enum dtype cache_dtype;
    bool cache_is_fp8;   /* in place of that */
    size_t weight_bytes; /* `load` may find that fewer will do */
    size_t buffer_bytes; /* known after `load` */
    size_t own_memory;   /* that it may take, if it does not use the host's; otherwise 0 */
};

enum {
    TILE_TOKENS = 16,
    MAX_QUEUED_STEPS = 2,
};

/* The keys and values of TILE_TOKENS tokens in one KV head. Outside the cache, its bytes depend on
 * neither the block size nor the number of ranks. */
struct cache_tile {
    int group, block;
    int head;   /* among the group's on this rank */
    int index;  /* within the block */
    int tokens; /* that count; the others' slots are read as zeros */
};

struct backend_table {
    size_t (*block_bytes)(const struct backend *backend, int cache_group, int block_size);
    size_t (*tile_bytes)(const struct backend *backend, int cache_group);

    /* The tiles' bytes follow one another. Any thread may call these two, also while steps run, for
     * tokens that no step writes. */
    void (*read_tiles)(const struct backend *backend, const struct cache_tile *tiles, size_t count,
                       char *to);
    void (*write_tiles)(const struct backend *backend, const struct cache_tile *tiles, size_t count,
                        const char *from);

    /* What `buffer_bytes` would be, and the `weight_bytes` of another plan on such a back end. Only
     * with `own_memory`. */
    size_t (*count_buffers)(struct backend *backend, const struct step_limits *limits);
    size_t (*count_weights)(const struct backend *backend, const struct plan *plan);

    /* Reads the weights, and reserves all the memory that steps will need. */
    bool (*load)(struct backend *backend, const struct step_limits *limits, struct error *error);

    /* Any thread may call these three once the model is loaded, also while steps run. */
    size_t (*adapter_bytes)(const struct backend *backend, const struct adaptation *adaptation);
    struct backend_adapter *(*load_adapter)(const struct backend *backend,
                                            const struct adaptation *adaptation,
                                            struct error *error);
    void (*free_adapter)(struct backend_adapter *adapter);

    /* A step is `begin`, then each of the plan's ops in order, then `sample` if there is a head.
     * That fills one result for each of the step's outputs, whose `top` is set; among ranks, at
     * least on the first. The first of the `adapters` is NULL. By then a step that is steered
     * late has its edits, and may have moved; earlier steps may be collected in between. */
    void (*begin)(struct backend *backend, const struct step *step,
                  const struct backend_adapter *const *adapters);
    void (*ops[OP_KINDS])(struct backend *backend, const struct op *op);
    void (*sample)(struct backend *backend, const struct step *step, struct scored_token *results);

    /* Unless these are NULL, the calls above only queue their work. `collect` waits for the oldest
     * step that was sampled, of at most MAX_QUEUED_STEPS, and fills the results that it was given.
     * `wait` waits for all. `check` gives the cause once the device has failed: all that was
     * collected or read since the last good check then means nothing. */
    void (*collect)(struct backend *backend);
    void (*wait)(struct backend *backend);
    bool (*check)(const struct backend *backend, struct error *error);

    /* Until the next `begin`, each op computes only these rows of its outputs. An op may so be run
     * in several goes, with other work between them. Only for a tower. NULL if ops are so
     * quick that they always run whole. */
    void (*focus)(struct backend *backend, struct columns rows);

    /* Gives back the memory that values have taken. None of them stays live. May be NULL. */
    void (*rest)(struct backend *backend);

    /* Copies out some rows of a live value, as [rows][width]. */
    void (*read)(struct backend *backend, int value, struct columns rows, float *to);

    void (*free)(struct backend *backend);
};

/* Sets the back end's types for keys and values. */
void backend_choose_cache_type(struct backend *backend, const struct backend_options *options);

/* That of an OP_SCALE, rounded if the op asks for it. `requested` is the options' `dtype`. */
float backend_factor_of(const struct plan *plan, const struct op *op, enum dtype requested);

/* As the table's `check`, for any back end. */
static inline bool backend_check(const struct backend *backend, struct error *error)
{
    return !backend->table->check || backend->table->check(backend, error);
}

/* What the log puts between the sizes of the weights and of the rest. */
static inline const char *backend_log_separator(const struct backend *backend)
{
    return backend->own_memory ? "," : "; as needed,";
}
