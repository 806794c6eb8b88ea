/* What a checkpoint is served for and, unless that is generation, what becomes of its last hidden
 * states. It is settled from config.json, the files of sentence-transformers, and the flags. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/pooling_mode.h"

enum model_task {
    TASK_GENERATE,
    TASK_EMBED,       /* a vector for each input */
    TASK_CLASSIFY,    /* a score for each label */
    TASK_TOKEN_EMBED, /* the same two, for each token */
    TASK_TOKEN_CLASSIFY,
    MODEL_TASKS,
};

/* A module that follows the pooling. Its tensors are the checkpoint's, under its folder's name. */
struct pooler_stage {
    enum {
        STAGE_DENSE,
        STAGE_LAYER_NORM,
        STAGE_NORMALIZE,
    } kind;
    const char *folder;
    struct config config; /* its errors may be recorded only while the model loads */
};

/* The last step, which a request may turn off with `use_activation`. */
enum finishing {
    FINISHING_NONE,
    FINISHING_UNIT_LENGTH,
    FINISHING_SIGMOID,
    FINISHING_SOFTMAX,
};

/* NULL picks the default. */
struct pooler_options {
    const char *runner, *convert, *task; /* the flags of those names */
    json_t *overrides;                   /* --pooler-config */
};

struct pooler {
    enum model_task task;
    bool has_head; /* the model's own classifier gives the labels' scores */

    enum pooling_mode modes[POOLING_MODES]; /* whose results are joined; none for a token task */
    int mode_count;
    bool modes_are_guessed;
    ARRAY(struct pooler_stage) stages;

    enum finishing finishing;
    bool use_activation;            /* a request's default */
    int dimensions;                 /* likewise; 0 for all */
    const json_t *matryoshka;       /* the list of the dimensions that may be asked for, or NULL */
    double logit_mean, logit_sigma; /* shift and scale the labels' scores */
    int label_count;
    const json_t *labels; /* id2label, or NULL */

    int max_length; /* that the model was trained to read, or 0 */
    bool lower_case;
    const json_t *prompts;      /* texts to put before an input, by name; or NULL */
    const char *default_prompt; /* one of those names, or NULL */
    bool skips_prompt;          /* whose tokens are then not pooled */

    struct arena arena;
    ARRAY(json_t *) files;
};

/* Fills a zeroed pooler, which refers to the checkpoint and must be freed even on failure. Adds
 * the stages' tensors to the checkpoint. */
bool pooler_load(struct pooler *pooler, struct checkpoint *checkpoint,
                 const struct pooler_options *options, struct error *error);
void pooler_free(struct pooler *pooler);

/* As vLLM names them. */
const char *pooler_task_name(enum model_task task);

/* For the log: "task embed: pooling MEAN, 2_Dense, unit length". */
void pooler_describe(const struct pooler *pooler, struct buffer *text);

static inline bool pooler_is_per_token(const struct pooler *pooler)
{
    return pooler->task == TASK_TOKEN_EMBED || pooler->task == TASK_TOKEN_CLASSIFY;
}

static inline bool pooler_classifies(const struct pooler *pooler)
{
    return pooler->task == TASK_CLASSIFY || pooler->task == TASK_TOKEN_CLASSIFY;
}

/* Whether the result is made from one token's state alone, that which `mode` picks. */
static inline bool pooler_picks(const struct pooler *pooler, enum pooling_mode mode)
{
    return pooler->mode_count == 1 && pooler->modes[0] == mode;
}
