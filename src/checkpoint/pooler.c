/* Settles the task and its pooling. The flags come before sentence-transformers' files, and those
 * before vLLM's defaults. */
#include "checkpoint/pooler.h"

#include <strings.h>

#include "checkpoint/architecture.h"
#include "checkpoint/sentence_files.h"

static const char *const task_names[MODEL_TASKS] = {
    [TASK_GENERATE] = "generate",
    [TASK_EMBED] = "embed",
    [TASK_CLASSIFY] = "classify",
    [TASK_TOKEN_EMBED] = "token_embed",
    [TASK_TOKEN_CLASSIFY] = "token_classify",
};

/* Of these, vLLM has the first three. */
static const char *const mode_names[POOLING_MODES] = {
    [POOL_FIRST] = "CLS",
    [POOL_MEAN] = "MEAN",
    [POOL_LAST] = "LAST",
    [POOL_MAX] = "MAX",
    [POOL_ROOT_MEAN] = "MEAN_SQRT_LEN",
    [POOL_WEIGHTED_MEAN] = "WEIGHTED_MEAN",
};

const char *pooler_task_name(enum model_task task)
{
    return task_names[task];
}

static bool is(const char *text, const char *expected)
{
    return text && strcmp(text, expected) == 0;
}

/* What the pooler is settled from. */
struct sources {
    const struct pooler_options *options;
    struct config model, overrides;
    struct architecture architecture;
    struct sentence_files files;
};

static bool pools(struct sources *from, const struct checkpoint *checkpoint)
{
    const struct pooler_options *options = from->options;
    const bool generates = from->architecture.head == HEAD_NEXT_TOKEN;
    const bool converts =
        is(options->convert, "embed") || is(options->convert, "classify") ||
        (options->task && !is(options->task, "auto") && !is(options->task, "generate"));
    if (!is(options->runner, "generate") && !is(options->task, "generate") &&
        (is(options->runner, "pooling") || converts || !generates ||
         sentence_files_exist(checkpoint, from->model.error)))
        return true;

    if (!generates)
        config_refuse(&from->model, "%s cannot generate text; leave out --runner generate",
                      from->architecture.name);
    if (converts || json_object_size(options->overrides) > 0)
        error_set(from->model.error, ERROR_INVALID, "%s needs --runner pooling",
                  !converts       ? "--pooler-config"
                  : options->task ? "--task"
                                  : "--convert");
    return false;
}

static const char *pooling_type(struct config *overrides)
{
    const char *type = config_text_or(overrides, "seq_pooling_type", NULL);
    type = type ? type : config_text_or(overrides, "tok_pooling_type", NULL);
    return config_text_or(overrides, "pooling_type", type);
}

static enum model_task choose_task(struct sources *from)
{
    config_require(&from->overrides, "task", "embed|classify|token_embed|token_classify");
    for (enum model_task task = TASK_EMBED; task < MODEL_TASKS; task++) {
        if (is(config_text_or(&from->overrides, "task", NULL), task_names[task]))
            return task;
    }

    const struct pooler_options *options = from->options;
    const enum head_kind head = from->architecture.head;
    const char *type = pooling_type(&from->overrides);
    const bool per_token = head == HEAD_TOKEN_LABELS || (type && strcasecmp(type, "ALL") == 0);
    const bool embeds = is(options->convert, "embed") || is(options->task, "embed") ||
                        is(options->task, "embedding");
    const bool classifies = is(options->convert, "classify") || is(options->task, "classify") ||
                            head == HEAD_SEQUENCE_LABELS || head == HEAD_TOKEN_LABELS ||
                            from->files.is_cross_encoder;
    if (classifies && !embeds)
        return per_token ? TASK_TOKEN_CLASSIFY : TASK_CLASSIFY;
    return per_token && head != HEAD_TOKEN_LABELS ? TASK_TOKEN_EMBED : TASK_EMBED;
}

/* No modes are left where the family knows best. */
static void choose_modes(struct pooler *pooler, struct sources *from)
{
    const char *type = pooling_type(&from->overrides);
    if (pooler->has_head) {
        pooler->mode_count = 0;
        pooler->stages.count = 0;
    }
    if (pooler_is_per_token(pooler)) {
        pooler->mode_count = 0;
        if (type && strcasecmp(type, "ALL") != 0)
            config_refuse(&from->overrides, "the task %s takes only the pooling_type ALL",
                          task_names[pooler->task]);
        return;
    }
    if (!type)
        return;

    pooler->mode_count = 0;
    for (enum pooling_mode mode = 0; mode < POOLING_MODES; mode++) {
        if (strcasecmp(type, mode_names[mode]) == 0)
            pooler->modes[pooler->mode_count++] = mode;
    }
    if (pooler->mode_count == 0)
        config_refuse(&from->overrides,
                      "the pooling_type '%.100s' is not supported for the task %s (only CLS, MEAN, "
                      "LAST, MAX, MEAN_SQRT_LEN and WEIGHTED_MEAN)",
                      type, task_names[pooler->task]);
}

static enum finishing named_finishing(struct config *config, const char *key)
{
    const struct str name = str_from(config_text_or(config, key, ""));
    if (str_ends_with(name, STR(".Sigmoid")))
        return FINISHING_SIGMOID;
    if (str_ends_with(name, STR(".Softmax")))
        return FINISHING_SOFTMAX;
    if (!str_ends_with(name, STR(".Identity")))
        config_refuse(config, "%s '%.200s' is not supported (only Identity, Sigmoid and Softmax)",
                      key, name.data);
    return FINISHING_NONE;
}

/* The activation that sentence-transformers has recorded, or else that of the training's loss. */
static enum finishing choose_label_finishing(const struct pooler *pooler, struct sources *from)
{
    struct config *model = &from->model;
    struct config recorded = config_section(model, "sentence_transformers");
    if (config_has(&from->files.settings, "activation_fn"))
        return named_finishing(&from->files.settings, "activation_fn");
    if (config_has(&recorded, "activation_fn"))
        return named_finishing(&recorded, "activation_fn");
    if (config_has(model, "sbert_ce_default_activation_function"))
        return named_finishing(model, "sbert_ce_default_activation_function");

    const char *problem = config_text_or(model, "problem_type", NULL);
    if (is(problem, "regression"))
        return FINISHING_NONE;
    return is(problem, "multi_label_classification") || pooler->label_count == 1
               ? FINISHING_SIGMOID
               : FINISHING_SOFTMAX;
}

static void read_labels(struct pooler *pooler, struct sources *from)
{
    pooler->labels = config_section(&from->model, "id2label").json;
    const int named = (int)json_object_size(pooler->labels);
    pooler->label_count = config_size_or(&from->model, "num_labels", named ? named : 2);
    pooler->finishing = choose_label_finishing(pooler, from);
    pooler->dimensions = 0;

    const json_t *mean = json_object_get(from->overrides.json, "logit_mean");
    if (config_has(&from->overrides, "logit_mean") && !json_is_number(mean))
        config_refuse(&from->overrides, "logit_mean must be a number");
    pooler->logit_mean = json_number_value(mean);
    pooler->logit_sigma = config_factor_or(&from->overrides, "logit_sigma", 1);

    const enum head_kind other =
        pooler->task == TASK_CLASSIFY ? HEAD_TOKEN_LABELS : HEAD_SEQUENCE_LABELS;
    if (from->architecture.head == other)
        config_refuse(&from->model, "%s has no head for the task %s", from->architecture.name,
                      task_names[pooler->task]);
}

static void read_embedding(struct pooler *pooler, struct sources *from)
{
    pooler->finishing = FINISHING_UNIT_LENGTH;
    pooler->use_activation = from->files.normalizes || !from->files.has_pooling;
    pooler->dimensions = config_count_or(&from->overrides, "dimensions", pooler->dimensions);
    const json_t *listed = json_object_get(from->model.json, "matryoshka_dimensions");
    pooler->matryoshka = json_array_size(listed) > 0 ? listed : NULL;
}

/* Older versions of vLLM have a key for each kind of task, and their users set those of both kinds.
 * A later key wins. */
static void read_use_activation(struct pooler *pooler, struct config *overrides)
{
    bool wanted = pooler->use_activation;
    if (pooler_classifies(pooler)) {
        wanted = config_bool_or(overrides, "softmax", wanted);
        wanted = config_bool_or(overrides, "activation", wanted);
    } else {
        wanted = config_bool_or(overrides, "normalize", wanted);
    }
    pooler->use_activation = config_bool_or(overrides, "use_activation", wanted);
}

static void check_override_keys(const struct pooler *pooler, struct config *overrides)
{
    const struct str common = STR("task|pooling_type|seq_pooling_type|tok_pooling_type|"
                                  "enable_flash_late_interaction|"
                                  "use_activation|activation|softmax|normalize");
    const char *key;
    json_t *value;
    json_object_foreach (overrides->json, key, value) {
        bool known = pooler_classifies(pooler) ? is(key, "logit_mean") || is(key, "logit_sigma")
                                               : is(key, "dimensions");
        known |= str_is_among(str_from(key), common);
        known |= is(key, "enable_chunked_processing") && json_is_false(value);
        if (!known && !json_is_null(value))
            config_refuse(overrides, "%.100s is not supported for the task %s", key,
                          task_names[pooler->task]);
    }
}

bool pooler_load(struct pooler *pooler, struct checkpoint *checkpoint,
                 const struct pooler_options *options, struct error *error)
{
    struct sources from = {options,
                           checkpoint_config(checkpoint, error),
                           {options->overrides, "--pooler-config", error}};
    from.architecture = architecture_of(&from.model);
    if (!pools(&from, checkpoint))
        return error->kind == ERROR_NONE;

    from.files = sentence_files_read(pooler, checkpoint, error);
    pooler->task = choose_task(&from);
    pooler->has_head =
        pooler_classifies(pooler) && !(from.files.is_cross_encoder && from.files.has_pooling);
    pooler->use_activation = true;
    if (pooler_classifies(pooler))
        read_labels(pooler, &from);
    else
        read_embedding(pooler, &from);
    choose_modes(pooler, &from);
    read_use_activation(pooler, &from.overrides);
    check_override_keys(pooler, &from.overrides);
    return error->kind == ERROR_NONE;
}

void pooler_free(struct pooler *pooler)
{
    for (size_t i = 0; i < pooler->files.count; i++)
        json_decref(pooler->files.items[i]);
    array_free(&pooler->files);
    array_free(&pooler->stages);
    arena_free(&pooler->arena);
}

void pooler_describe(const struct pooler *pooler, struct buffer *text)
{
    static const char *const finishings[] = {[FINISHING_UNIT_LENGTH] = "unit length",
                                             [FINISHING_SIGMOID] = "sigmoid",
                                             [FINISHING_SOFTMAX] = "softmax"};
    buffer_format(text, "task %s: pooling %s", task_names[pooler->task],
                  pooler->mode_count ? "" : "ALL");
    for (int i = 0; i < pooler->mode_count; i++)
        buffer_format(text, "%s%s", i ? " + " : "", mode_names[pooler->modes[i]]);
    for (size_t i = 0; i < pooler->stages.count; i++)
        buffer_format(text, ", %s", pooler->stages.items[i].folder);
    if (pooler->use_activation && pooler->finishing != FINISHING_NONE)
        buffer_format(text, ", %s", finishings[pooler->finishing]);
    if (pooler->default_prompt)
        buffer_format(text, "; inputs follow the prompt '%s'", pooler->default_prompt);
}
