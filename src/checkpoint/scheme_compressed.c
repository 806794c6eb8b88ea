/* Reads the config of compressed-tensors: groups of modules, each with its own scheme. */
#include "base/str.h"
#include "checkpoint/scheme.h"

static bool is(struct config *config, const char *key, const char *fallback, const char *text)
{
    return strcmp(config_text_or(config, key, fallback), text) == 0;
}

static void read_strategy(struct scheme *scheme, struct config *weights)
{
    const double group = json_number_value(json_object_get(weights->json, "group_size"));
    const char *implied = group > 0 ? "group" : group < 0 ? "channel" : "tensor";
    config_require(weights, "strategy", "tensor|channel|group|block");
    scheme->rows = is(weights, "strategy", implied, "tensor") ? ROWS_AS_STORED : 1;
    scheme->group = WHOLE_AXIS;
    if (is(weights, "strategy", implied, "block"))
        scheme_read_block(scheme, weights, "block_structure");
    if (is(weights, "strategy", implied, "group"))
        scheme->group = scheme_group_or(weights, "group_size", config_size(weights, "group_size"));
}

/* The order "weight" leaves no trace in the tensors. */
static bool is_reordered(struct config *weights)
{
    if (!config_is_text(weights, "actorder"))
        return config_bool_or(weights, "actorder", false);
    config_require(weights, "actorder", "group|dynamic|weight|static");
    return is(weights, "actorder", "", "group") || is(weights, "actorder", "", "dynamic");
}

static struct scheme read_group(struct config *group, struct config *whole)
{
    struct config inputs = config_section(group, "input_activations");
    struct config weights = config_section(group, "weights");
    struct config *formatted = config_has(group, "format") ? group : whole;
    if (!config_has(group, "weights"))
        return (struct scheme){LAYOUT_NONE};
    config_require(formatted, "format",
                   "pack-quantized|int-quantized|float-quantized|naive-quantized");
    config_require(&weights, "type", "int|float");
    config_forbid(&weights, "dynamic");
    if (config_size_or(&inputs, "num_bits", 8) < 8)
        config_refuse(group, "input_activations of under 8 bits are not supported");

    const bool packed = is(formatted, "format", "", "pack-quantized");
    struct scheme scheme = {packed ? LAYOUT_WORDS : LAYOUT_BYTES};
    scheme.coding = scheme_integer_coding(&weights, "num_bits");
    scheme.symmetric = config_bool_or(&weights, "symmetric", true);
    scheme.reordered = is_reordered(&weights);
    read_strategy(&scheme, &weights);

    if (is(&weights, "type", "int", "float")) {
        if (scheme.coding != CODING_INT8 || packed || !scheme.symmetric)
            config_refuse(group, "weights of type float must be FP8, symmetric and not packed");
        scheme.coding = CODING_FP8;
    } else if (scheme.coding == CODING_INT4 && !packed) {
        config_refuse(group, "weights of 4 bits are supported only as pack-quantized");
    }
    return scheme;
}

static void add_modules(struct schemes *schemes, struct config *config, const char *key,
                        struct scheme scheme)
{
    const json_t *list = json_object_get(config->json, key);
    if (config_has(config, key) && !json_is_array(list))
        config_refuse(config, "%s must be a list", key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = config_text_at(config, key, (int)i);
        if (strncmp(name, "re:", 3) == 0)
            schemes_add_pattern(schemes, config, name + 3, scheme, scheme.layout == LAYOUT_NONE);
        else
            schemes_add_name(schemes, name, scheme);
    }
}

static void check_cache(struct config *config)
{
    struct config cache = config_section(config, "kv_cache_scheme");
    if (config_has(config, "kv_cache_scheme") &&
        (!is(&cache, "type", "int", "float") || config_size_or(&cache, "num_bits", 8) != 8 ||
         !is(&cache, "strategy", "tensor", "tensor") || !config_bool_or(&cache, "symmetric", true)))
        config_refuse(config, "this kv_cache_scheme is not supported (only symmetric FP8 with the "
                              "strategy 'tensor')");
}

void schemes_read_compressed_tensors(struct schemes *schemes, struct config *config)
{
    struct config sparsity = config_section(config, "sparsity_config");
    if (!is(&sparsity, "format", "dense", "dense"))
        config_refuse(config, "sparsity_config's format '%.100s' is not supported (only dense)",
                      config_text_or(&sparsity, "format", ""));
    if (json_object_size(config_section(config, "transform_config").json) > 0)
        config_refuse(config, "transform_config is not supported");
    if (json_object_size(config_section(config, "moe_sparsity_config").json) > 0)
        config_refuse(config, "moe_sparsity_config is not supported");
    check_cache(config);

    struct config groups = config_section(config, "config_groups");
    int count = 0;
    const char *key;
    json_t *value;
    json_object_foreach (groups.json, key, value) {
        struct config group = config_section(&groups, key);
        const struct scheme scheme = read_group(&group, config);
        if (scheme.layout == LAYOUT_NONE)
            continue;
        add_modules(schemes, &group, "targets", scheme);

        /* transformers renames some modules as it saves, so a lone group stands for any name. */
        schemes->fallback = ++count == 1 ? scheme : (struct scheme){LAYOUT_NONE};
    }
    add_modules(schemes, config, "ignore", (struct scheme){LAYOUT_NONE});
}
