/* Follows modules.json through the config of each module. */
#include "checkpoint/sentence_files.h"

#include "base/file.h"
#include "checkpoint/modules.h"

struct reader {
    struct pooler *pooler;
    struct checkpoint *checkpoint;
    struct error *error;
    struct sentence_files found;
};

static const struct {
    const char *name, *old_key;
} mode_names[POOLING_MODES] = {
    [POOL_FIRST] = {"cls", "pooling_mode_cls_token"},
    [POOL_MAX] = {"max", "pooling_mode_max_tokens"},
    [POOL_MEAN] = {"mean", "pooling_mode_mean_tokens"},
    [POOL_ROOT_MEAN] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    [POOL_WEIGHTED_MEAN] = {"weightedmean", "pooling_mode_weightedmean_tokens"},
    [POOL_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
};

static const char *path_in(struct reader *reader, const char *folder, const char *name)
{
    return arena_format(&reader->pooler->arena, "%s/%s%s%s", checkpoint_folder(reader->checkpoint),
                        folder, *folder ? "/" : "", name);
}

static struct config read_required(struct reader *reader, const char *path)
{
    json_t *json = file_read_json(path, reader->error);
    array_push(&reader->pooler->files, json);
    return (struct config){json, path, reader->error};
}

/* An absent file has no keys. */
static struct config read_optional(struct reader *reader, const char *path)
{
    return file_may_exist(path) ? read_required(reader, path)
                                : (struct config){NULL, path, reader->error};
}

/* Releases before 0.4 named the file after the family. */
static struct config read_transformer_config(struct reader *reader, const char *folder)
{
    static const char *const families[] = {"bert", "roberta", "distilbert", "xlm-roberta"};
    struct config config;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const char *name =
            arena_format(&reader->pooler->arena, "sentence_%s_config.json", families[i]);
        config = read_optional(reader, path_in(reader, folder, name));
        if (config.json)
            break;
    }
    return config;
}

static void read_transformer(struct reader *reader, const char *folder)
{
    static const char *const lacking[] = {
        "processing_kwargs", "query_length",          "document_length", "query_expansion",
        "tokenizer_args",    "config_args",           "model_args",      "processor_kwargs",
        "config_kwargs",     "tokenizer_name_or_path"};
    struct config config = read_transformer_config(reader, folder);
    for (size_t i = 0; i < COUNT_OF(lacking); i++) {
        const json_t *value = json_object_get(config.json, lacking[i]);
        if (config_has(&config, lacking[i]) && (!json_is_object(value) || json_object_size(value)))
            config_refuse(&config, "%s is not supported", lacking[i]);
    }
    config_require(&config, "transformer_task", "feature-extraction|sequence-classification");
    const struct config modalities = config_section(&config, "modality_config");
    if (config_has(&modalities, "message"))
        config_refuse(&config, "modality_config: message, which puts each input into the chat "
                               "template, is not supported");
    reader->pooler->lower_case = config_bool_or(&config, "do_lower_case", false);

    /* From 5.4 on, the length is the tokenizer's. */
    if (config_has(&config, "max_seq_length")) {
        reader->pooler->max_length = config_size(&config, "max_seq_length");
        return;
    }
    struct config tokenizer =
        read_optional(reader, path_in(reader, folder, "tokenizer_config.json"));
    const double length = config_float_or(&tokenizer, "model_max_length", 0);
    reader->pooler->max_length = length <= MAX_CONFIG_SIZE ? (int)length : 0;
}

static void add_mode(struct pooler *pooler, struct config *config, const char *name)
{
    enum pooling_mode mode = 0;
    while (mode < POOLING_MODES && strcmp(name, mode_names[mode].name) != 0)
        mode++;
    if (mode == POOLING_MODES)
        config_refuse(config, "the pooling_mode '%.100s' is not supported", name);
    else if (pooler->mode_count == POOLING_MODES)
        config_refuse(config, "pooling_mode has more than %d entries", POOLING_MODES);
    else
        pooler->modes[pooler->mode_count++] = mode;
}

static void read_pooling(struct reader *reader, const char *folder)
{
    struct pooler *pooler = reader->pooler;
    struct config config = read_required(reader, path_in(reader, folder, "config.json"));
    const json_t *named = json_object_get(config.json, "pooling_mode");
    if (json_array_size(named) > 0) {
        for (int i = 0; i < (int)MIN_OF(json_array_size(named), POOLING_MODES + 1); i++)
            add_mode(pooler, &config, config_text_at(&config, "pooling_mode", i));
    } else if (config_has(&config, "pooling_mode")) {
        add_mode(pooler, &config, config_text_or(&config, "pooling_mode", ""));
    } else {
        for (enum pooling_mode mode = 0; mode < POOLING_MODES; mode++) {
            if (config_bool_or(&config, mode_names[mode].old_key, false))
                pooler->modes[pooler->mode_count++] = mode;
        }
    }
    if (pooler->mode_count == 0)
        pooler->modes[pooler->mode_count++] = POOL_MEAN;
    pooler->skips_prompt = !config_bool_or(&config, "include_prompt", true);
    reader->found.has_pooling = true;
}

static void read_stage(struct reader *reader, struct pooler_stage stage)
{
    const char *path = path_in(reader, stage.folder, "config.json");
    if (stage.kind == STAGE_NORMALIZE) {
        /* Without a folder of its own, the config there would be the model's. */
        stage.config = *stage.folder ? read_optional(reader, path)
                                     : (struct config){NULL, path, reader->error};
    } else {
        stage.config = read_required(reader, path);
        if (reader->error->kind == ERROR_NONE)
            checkpoint_add_folder(reader->checkpoint, stage.folder, reader->error);
    }
    config_require(&stage.config, "module_input_name", "sentence_embedding");
    config_require(&stage.config, "module_output_name",
                   reader->found.is_cross_encoder ? "sentence_embedding|scores"
                                                  : "sentence_embedding");
    array_push(&reader->pooler->stages, stage);
}

/* Returns false for a module that has no place there. */
static bool read_module(struct reader *reader, struct module module, int index)
{
    static const char *const stage_types[] = {
        [STAGE_DENSE] = "Dense", [STAGE_LAYER_NORM] = "LayerNorm", [STAGE_NORMALIZE] = "Normalize"};
    if (index == 0) {
        read_transformer(reader, module.folder);
        return strcmp(module.type, "Transformer") == 0;
    }
    if (strcmp(module.type, "Dropout") == 0)
        return true;
    if (!reader->found.has_pooling) {
        if (strcmp(module.type, "Pooling") == 0)
            read_pooling(reader, module.folder);
        return reader->found.has_pooling;
    }
    for (size_t kind = 0; kind < COUNT_OF(stage_types); kind++) {
        if (strcmp(module.type, stage_types[kind]) == 0) {
            read_stage(reader, (struct pooler_stage){kind, module.folder});
            return true;
        }
    }
    return false;
}

static void read_settings(struct reader *reader)
{
    struct pooler *pooler = reader->pooler;
    struct config *config = &reader->found.settings;
    *config = read_optional(reader, path_in(reader, "", "config_sentence_transformers.json"));
    config_require(config, "model_type", "SentenceTransformer|CrossEncoder");
    reader->found.is_cross_encoder =
        strcmp(config_text_or(config, "model_type", ""), "CrossEncoder") == 0;
    pooler->dimensions = config_count_or(config, "truncate_dim", 0);

    struct config prompts = config_section(config, "prompts");
    const char *name;
    json_t *prompt;
    json_object_foreach (prompts.json, name, prompt)
        config_text_or(&prompts, name, "");
    pooler->prompts = prompts.json;
    pooler->default_prompt = config_text_or(config, "default_prompt_name", NULL);
    if (pooler->default_prompt && !json_object_get(prompts.json, pooler->default_prompt))
        config_refuse(config, "default_prompt_name is not among the prompts");
}

bool sentence_files_exist(const struct checkpoint *checkpoint, struct error *error)
{
    struct buffer path = {0}, text = {0};
    buffer_format(&path, "%s/" MODULES_FILE, checkpoint_folder(checkpoint));
    const bool exists = file_may_exist(path.data) && file_read_text(path.data, &text, error);
    buffer_free(&text);
    buffer_free(&path);
    return exists;
}

struct sentence_files sentence_files_read(struct pooler *pooler, struct checkpoint *checkpoint,
                                          struct error *error)
{
    struct reader reader = {pooler, checkpoint, error, .found.settings.error = error};
    const char *path = path_in(&reader, "", MODULES_FILE);
    struct modules modules;
    if (!modules_read(&modules, path, &pooler->arena, error) || modules.count == 0)
        return reader.found;

    read_settings(&reader);
    for (int i = 0; i < modules.count; i++) {
        if (!read_module(&reader, modules.items[i], i))
            error_set(error, ERROR_UNSUPPORTED,
                      "%s: the module %.200s is not supported in place %d (only Transformer, then "
                      "Pooling, then any of Dense, LayerNorm, Normalize and Dropout)",
                      path, modules.items[i].type, i);
    }

    reader.found.normalizes = !reader.found.is_cross_encoder && pooler->stages.count > 0 &&
                              array_last(&pooler->stages).kind == STAGE_NORMALIZE;
    pooler->stages.count -= reader.found.normalizes;
    return reader.found;
}
