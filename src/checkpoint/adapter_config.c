/* Checks an adapter's options, and matches modules against them by PEFT's rules. */
#include "checkpoint/adapter_config.h"

#include <math.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <strings.h>

#include "base/array.h"
#include "base/file.h"

enum {
    /* EVA writes one for each linear, and the largest dense models have about a thousand. */
    MAX_ENTRIES = 8192,
    MAX_MATCH_STEPS = 100000, /* a module's name is matched in under a thousand */
};

struct rule {
    pcre2_code *pattern;
    const char *key;
};

/* The overrides of one setting, in the file's order. */
struct rules {
    struct config values;
    ARRAY(struct rule) list;
};

struct adapter_config {
    struct config file;
    struct module_settings common;
    double alpha;
    bool rslora;
    struct rules ranks, alphas;
    pcre2_code *targets, *exclusions; /* if the option is a regular expression, and not a list */
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

static bool is_among(const char *word, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(word, words[i]) == 0)
            return true;
    }
    return false;
}

static bool is_off(const json_t *value)
{
    if (json_is_object(value) || json_is_array(value))
        return json_object_size(value) + json_array_size(value) == 0;
    return json_is_null(value) || json_is_false(value);
}

/* PEFT writes every option that it has, and a new one is off unless the user turned it on. */
static void check_options(struct config *file)
{
    static const char *const applied[] = {"peft_type",
                                          "r",
                                          "lora_alpha",
                                          "use_rslora",
                                          "rank_pattern",
                                          "alpha_pattern",
                                          "use_dora",
                                          "bias",
                                          "lora_bias",
                                          "target_modules",
                                          "target_parameters",
                                          "exclude_modules",
                                          "layers_to_transform",
                                          "init_lora_weights",
                                          "modules_to_save",
                                          "trainable_token_indices"};

    /* These describe the training, or decided which tensors were saved. */
    static const char *const without_effect[] = {
        "astra_config",   "auto_mapping",      "base_model_name_or_path",
        "corda_config",   "enable_lora",       "ensure_weight_tying",
        "eva_config",     "fan_in_fan_out",    "inference_mode",
        "layers_pattern", "loftq_config",      "lora_dropout",
        "lora_ga_config", "megatron_core",     "merge_weights",
        "peft_version",   "qalora_group_size", "revision",
        "runtime_config", "task_type",         "unsloth_training_method"};

    if (!config_has(file, "peft_type"))
        config_refuse(file, "peft_type is missing, so PEFT did not write this file");
    config_require(file, "peft_type", "LORA");
    config_require(file, "bias", "none|all|lora_only");

    const char *key;
    json_t *value;
    json_object_foreach (file->json, key, value) {
        if (!is_off(value) && !is_among(key, applied, COUNT_OF(applied)) &&
            !is_among(key, without_effect, COUNT_OF(without_effect)))
            config_refuse(file, "the option %.100s is not supported", key);
    }
}

static void check_initialization(struct config *file)
{
    static const char *const keep_the_base[] = {"eva", "orthogonal", "mica", "nora"};
    const char *method = json_string_value(json_object_get(file->json, "init_lora_weights"));
    if (!method)
        config_bool_or(file, "init_lora_weights", true);
    else if (strcasecmp(method, "gaussian") != 0 &&
             !is_among(method, keep_the_base, COUNT_OF(keep_the_base)))
        config_refuse(file,
                      "init_lora_weights: %.100s is not supported, as the adapter may be for "
                      "altered base weights; PEFT's path_initial_model_for_weight_conversion "
                      "saves it as a plain one",
                      method);
}

static void check_names(struct config *file, const char *key)
{
    const json_t *list = json_object_get(file->json, key);
    bool ok = !config_has(file, key) || json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        ok &= json_is_string(json_array_get(list, i));
    if (!ok || json_array_size(list) > MAX_ENTRIES)
        config_refuse(file, "%s must be a list of up to %d names", key, MAX_ENTRIES);
}

/* The pattern matches a whole name, of which `before` may take the start. */
static pcre2_code *compile(struct config *file, const char *key, const char *before,
                           const char *source)
{
    struct buffer whole = {0};
    buffer_format(&whole, "%s(?:%s)", before, source);
    int cause;
    PCRE2_SIZE offset;
    pcre2_code *pattern = pcre2_compile((PCRE2_SPTR)whole.data, whole.size,
                                        PCRE2_ANCHORED | PCRE2_ENDANCHORED, &cause, &offset, NULL);
    buffer_free(&whole);
    if (!pattern) {
        PCRE2_UCHAR text[128];
        pcre2_get_error_message(cause, text, sizeof text);
        config_refuse(file, "%s: %.200s is not a regular expression: %s", key, source, text);
    }
    return pattern;
}

static void read_rules(struct rules *rules, struct config *file, const char *option)
{
    rules->values = config_section(file, option);
    if (json_object_size(rules->values.json) > MAX_ENTRIES)
        config_refuse(file, "%s has over %d entries", option, MAX_ENTRIES);

    const char *key;
    json_t *value;
    json_object_foreach (rules->values.json, key, value) {
        if (!json_is_number(value) || json_number_value(value) < 0)
            config_refuse(file, "%s: %.200s must have a number that is not negative", option, key);
        if (file->error->kind == ERROR_NONE)
            array_push(&rules->list, (struct rule){compile(file, option, "(?:.*\\.)?", key), key});
    }
}

/* NULL unless the option is a regular expression. */
static pcre2_code *read_choice(struct config *file, const char *key)
{
    const char *source = json_string_value(json_object_get(file->json, key));
    if (!source)
        check_names(file, key);
    return source && strcmp(source, "all-linear") != 0 ? compile(file, key, "", source) : NULL;
}

static void read_options(struct adapter_config *config)
{
    struct config *file = &config->file;
    check_options(file);
    check_initialization(file);
    config->common.rank = config_size_or(file, "r", 8);
    config->common.dora = config_bool_or(file, "use_dora", false);
    config->common.lora_bias = config_bool_or(file, "lora_bias", false);
    config->alpha = config_float_or(file, "lora_alpha", 8);
    config->rslora = config_bool_or(file, "use_rslora", false);
    if (config->common.dora && config->common.lora_bias)
        config_refuse(file, "use_dora and lora_bias cannot be combined");

    read_rules(&config->ranks, file, "rank_pattern");
    read_rules(&config->alphas, file, "alpha_pattern");
    check_names(file, "modules_to_save");
    check_names(file, "target_parameters");
    config->targets = read_choice(file, "target_modules");
    config->exclusions = read_choice(file, "exclude_modules");
}

struct adapter_config *adapter_config_read(const char *path, struct error *error)
{
    json_t *json = file_read_json(path, error);
    if (!json)
        return NULL;

    struct adapter_config *config = memory_alloc(1, sizeof *config);
    config->file = (struct config){json, path, error};
    config->match = pcre2_match_data_create(1, NULL);
    config->limits = pcre2_match_context_create(NULL);
    if (!config->match || !config->limits)
        memory_exhausted();
    pcre2_set_match_limit(config->limits, MAX_MATCH_STEPS);
    read_options(config);
    if (error->kind == ERROR_NONE)
        return config;
    adapter_config_free(config);
    return NULL;
}

static void free_rules(struct rules *rules)
{
    for (size_t i = 0; i < rules->list.count; i++)
        pcre2_code_free(rules->list.items[i].pattern);
    array_free(&rules->list);
}

void adapter_config_free(struct adapter_config *config)
{
    free_rules(&config->ranks);
    free_rules(&config->alphas);
    pcre2_code_free(config->targets);
    pcre2_code_free(config->exclusions);
    pcre2_match_data_free(config->match);
    pcre2_match_context_free(config->limits);
    json_decref(config->file.json);
    free(config);
}

static bool matches(struct adapter_config *config, const pcre2_code *pattern, const char *module)
{
    if (config->file.error->kind != ERROR_NONE)
        return false;
    int result = pcre2_match(pattern, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0,
                             config->match, config->limits);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        config_refuse(&config->file, "a regular expression takes too long to match %s", module);
    return result >= 0;
}

static const char *first_match(struct adapter_config *config, const struct rules *rules,
                               const char *module)
{
    for (size_t i = 0; i < rules->list.count; i++) {
        if (matches(config, rules->list.items[i].pattern, module))
            return rules->list.items[i].key;
    }
    return NULL;
}

static bool ends_with(const char *module, const char *end)
{
    return str_ends_with(str_from(module), str_from(end));
}

/* The first entry of a list that is the module's path, or its last few names. */
static const char *listed(const struct adapter_config *config, const char *key, const char *module)
{
    const json_t *list = json_object_get(config->file.json, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *entry = json_string_value(json_array_get(list, i));
        const size_t lead = strlen(module) - strlen(entry);
        if (ends_with(module, entry) && (lead == 0 || module[lead - 1] == '.'))
            return entry;
    }
    return NULL;
}

/* A module's layer is the first number in its path. */
static bool is_in_chosen_layer(const struct adapter_config *config, const char *module)
{
    const json_t *layers = json_object_get(config->file.json, "layers_to_transform");
    const char *dot = strchr(module, '.');
    while (dot && (dot[1] < '0' || dot[1] > '9'))
        dot = strchr(dot + 1, '.');
    if (!layers || is_off(layers) || !dot)
        return true;

    const double layer = (double)strtol(dot + 1, NULL, 10);
    bool chosen = json_is_number(layers) && json_number_value(layers) == layer;
    for (size_t i = 0; i < json_array_size(layers); i++)
        chosen |= json_number_value(json_array_get(layers, i)) == layer;
    return chosen;
}

bool adapter_config_targets_parameter(const struct adapter_config *config, const char *parameter)
{
    return listed(config, "target_parameters", parameter) != NULL;
}

/* The option that keeps LoRA off the module, or NULL. */
static const char *find_objection(struct adapter_config *config, const char *module)
{
    if (adapter_config_targets_parameter(config, module))
        return NULL;
    if (listed(config, "exclude_modules", module) ||
        (config->exclusions && matches(config, config->exclusions, module)))
        return "exclude_modules";
    if (!json_is_array(json_object_get(config->file.json, "target_modules")))
        return !config->targets || matches(config, config->targets, module) ? NULL
                                                                            : "target_modules";

    const char *entry = listed(config, "target_modules", module);
    if (!entry)
        return "target_modules";
    return strcmp(entry, module) == 0 || is_in_chosen_layer(config, module) ? NULL
                                                                            : "layers_to_transform";
}

bool adapter_config_saves(const struct adapter_config *config, const char *module)
{
    return listed(config, "modules_to_save", module) != NULL;
}

bool adapter_config_trains_tokens(const struct adapter_config *config)
{
    const json_t *indices = json_object_get(config->file.json, "trainable_token_indices");
    return indices && !is_off(indices);
}

/* A plain list is for the embedding, and for a head that is tied to it. */
static const json_t *tokens_of(const struct adapter_config *config, const char *module)
{
    json_t *indices = json_object_get(config->file.json, "trainable_token_indices");
    const char *key;
    json_t *list;
    json_object_foreach (indices, key, list) {
        if (ends_with(module, key))
            return list;
    }
    return json_is_array(indices) ? indices : NULL;
}

struct module_settings adapter_config_settings(struct adapter_config *config, const char *module,
                                               struct error *error)
{
    config->file.error = config->ranks.values.error = config->alphas.values.error = error;
    struct buffer weight = {0};
    buffer_format(&weight, "%s.weight", module);
    const char *target =
        adapter_config_targets_parameter(config, weight.data) ? weight.data : module;

    struct module_settings settings = config->common;
    const char *rank_key = first_match(config, &config->ranks, target);
    if (rank_key)
        settings.rank = config_size(&config->ranks.values, rank_key);
    const char *alpha_key = first_match(config, &config->alphas, target);
    const double alpha =
        alpha_key ? config_float(&config->alphas.values, alpha_key) : config->alpha;

    settings.scale = (float)(alpha / (config->rslora ? sqrt(settings.rank) : settings.rank));
    settings.objection = find_objection(config, target);
    settings.tokens = tokens_of(config, module);
    buffer_free(&weight);
    return settings;
}

bool adapter_config_has_task(const struct adapter_config *config, const char *task_type)
{
    const char *own = json_string_value(json_object_get(config->file.json, "task_type"));
    return own && strcmp(own, task_type) == 0;
}

bool adapter_config_ties_ends(const struct adapter_config *config)
{
    return json_is_true(json_object_get(config->file.json, "ensure_weight_tying"));
}
