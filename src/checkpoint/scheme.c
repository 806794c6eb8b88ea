/* Reads the configs of GPTQ, AWQ and FP8, and matches modules with their schemes. */
#include "checkpoint/scheme.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <strings.h>

#include "base/str.h"
#include "checkpoint/quantized.h"

enum {
    MAX_RULES = 1 << 16
};

struct scheme_rule {
    pcre2_code *pattern;
    struct scheme scheme;
    bool overrules;
};

void schemes_add_pattern(struct schemes *schemes, struct config *config, const char *pattern,
                         struct scheme scheme, bool overrules)
{
    if (schemes->rules.count == MAX_RULES) {
        config_refuse(config, "the quantization has over %d patterns", MAX_RULES);
        return;
    }

    /* A module's name is matched in under a thousand steps. */
    struct buffer limited = {0};
    buffer_format(&limited, "(*LIMIT_MATCH=100000)(?:%s)", pattern);
    int cause;
    PCRE2_SIZE offset;
    struct scheme_rule rule = {.scheme = scheme, .overrules = overrules};
    rule.pattern = pcre2_compile((PCRE2_SPTR)limited.data, limited.size, PCRE2_ANCHORED, &cause,
                                 &offset, NULL);
    buffer_free(&limited);
    if (rule.pattern)
        array_push(&schemes->rules, memory_copy(&rule, sizeof rule));
    else
        config_refuse(config, "%.200s is not a regular expression", pattern);
}

void schemes_add_name(struct schemes *schemes, const char *name, struct scheme scheme)
{
    if (!schemes->names)
        schemes->names = json_object();
    json_object_set_new(schemes->names, name, json_integer((json_int_t)schemes->list.count));
    array_push(&schemes->list, scheme);
}

static const struct scheme *find_name(const struct schemes *schemes, const char *name)
{
    const json_t *index = json_object_get(schemes->names, name);
    return index ? &schemes->list.items[json_integer_value(index)] : NULL;
}

static const struct scheme *find_pattern(const struct schemes *schemes, const char *module,
                                         bool overruling, struct error *error)
{
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    if (!match)
        memory_exhausted();
    const struct scheme *found = NULL;
    for (size_t i = 0; !found && !error->kind && i < schemes->rules.count; i++) {
        const struct scheme_rule *rule = schemes->rules.items[i];
        if (rule->overrules != overruling)
            continue;
        const int result = pcre2_match(rule->pattern, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0,
                                       0, match, NULL);
        if (result >= 0)
            found = &rule->scheme;
        else if (result != PCRE2_ERROR_NOMATCH)
            error_set(error, ERROR_UNSUPPORTED,
                      "%s: a regular expression takes too long to match %s", schemes->path, module);
    }
    pcre2_match_data_free(match);
    return found;
}

static const char *class_of(const char *module)
{
    const char *dot = strrchr(module, '.');
    const struct str name = str_from(dot ? dot + 1 : module);
    const bool is_table =
        str_is_among(name, STR("embed_tokens|wte|wpe")) || str_ends_with(name, STR("_embeddings"));
    return is_table ? "Embedding" : "Linear";
}

struct scheme schemes_find(const struct schemes *schemes, const char *module, struct error *error)
{
    const struct scheme *found = find_pattern(schemes, module, true, error);
    if (!found)
        found = find_name(schemes, module);
    if (!found)
        found = find_pattern(schemes, module, false, error);
    if (!found)
        found = find_name(schemes, class_of(module));
    return found ? *found : schemes->fallback;
}

enum coding schemes_first_coding(const struct schemes *schemes)
{
    struct scheme found = schemes->fallback;
    for (size_t i = 0; found.layout == LAYOUT_NONE && i < schemes->list.count; i++)
        found = schemes->list.items[i];
    for (size_t i = 0; found.layout == LAYOUT_NONE && i < schemes->rules.count; i++)
        found = schemes->rules.items[i]->scheme;
    return found.layout == LAYOUT_NONE ? CODING_NONE : found.coding;
}

void schemes_free(struct schemes *schemes)
{
    for (size_t i = 0; i < schemes->rules.count; i++) {
        pcre2_code_free(schemes->rules.items[i]->pattern);
        free(schemes->rules.items[i]);
    }
    array_free(&schemes->rules);
    array_free(&schemes->list);
    json_decref(schemes->names);
}

int scheme_group_or(struct config *config, const char *key, int fallback)
{
    if (json_number_value(json_object_get(config->json, key)) == -1)
        return WHOLE_AXIS;
    const int group = config_size_or(config, key, fallback);
    if (group % GROUP_UNIT != 0)
        config_refuse(config, "%s %d is not supported (only -1 and multiples of %d)", key, group,
                      GROUP_UNIT);
    return group;
}

void scheme_read_block(struct scheme *scheme, struct config *config, const char *key)
{
    float sizes[2];
    config_factors(config, key, sizes, 2);
    scheme->rows = (int)sizes[0];
    scheme->group = (int)sizes[1];
    if ((float)scheme->rows != sizes[0] || (float)scheme->group != sizes[1] ||
        scheme->group % GROUP_UNIT != 0)
        config_refuse(config, "%s [%g, %g] is not supported (only whole rows by a multiple of %d)",
                      key, sizes[0], sizes[1], GROUP_UNIT);
}

enum coding scheme_integer_coding(struct config *config, const char *key)
{
    const int bits = config_size(config, key);
    if (bits != 4 && bits != 8)
        config_refuse(config, "quantization to %d bits is not supported (only 4 and 8)", bits);
    return bits == 4 ? CODING_INT4 : CODING_INT8;
}

/* The settings that GPTQModel lets a pattern change. */
static struct scheme vary_gptq(struct scheme scheme, struct config *config)
{
    if (scheme.coding == CODING_NONE || config_has(config, "bits"))
        scheme.coding = scheme_integer_coding(config, "bits");
    scheme.group = scheme_group_or(config, "group_size", scheme.group);
    scheme.symmetric = config_bool_or(config, "sym", scheme.symmetric);
    scheme.reordered = config_bool_or(config, "desc_act", scheme.reordered);
    return scheme;
}

/* GPTQModel writes these for AWQ too. */
static void read_dynamic(struct schemes *schemes, struct config *config)
{
    struct config meta = config_section(config, "meta");
    config_require(config, "pack_dtype", "int32");
    config_forbid(config, "adapter");
    config_forbid(config, "rotation");
    config_forbid(&meta, "rotation");

    struct config dynamic = config_section(config, "dynamic");
    const char *key;
    json_t *value;
    json_object_foreach (dynamic.json, key, value) {
        const bool skips = strncmp(key, "-:", 2) == 0;
        struct scheme scheme = {LAYOUT_NONE};
        if (!skips) {
            struct config changes = config_section(&dynamic, key);
            scheme = vary_gptq(schemes->fallback, &changes);
        }
        if (scheme.layout == LAYOUT_AWQ && scheme.coding != CODING_INT4)
            config_refuse(config, "AWQ with 8 bits is not supported (only 4)");
        schemes_add_pattern(schemes, config, skips || strncmp(key, "+:", 2) == 0 ? key + 2 : key,
                            scheme, false);
    }
}

static void read_gptq(struct schemes *schemes, struct config *config)
{
    const char *format = config_key(config, "checkpoint_format", "format");
    config_require(config, format, "gptq|gptq_v2");
    config_forbid(config, "is_marlin_format");
    struct scheme scheme = {LAYOUT_GPTQ, .rows = 1, .group = WHOLE_AXIS};
    scheme.zeros_less_one = strcmp(config_text_or(config, format, "gptq"), "gptq") == 0;
    schemes->fallback = vary_gptq(scheme, config);
    read_dynamic(schemes, config);
}

static void read_awq(struct schemes *schemes, struct config *config)
{
    config_require(config, "version", "gemm|GEMM");
    config_require(config, config_key(config, "checkpoint_format", "format"), "gemm|GEMM");
    if (strcmp(config_text_or(config, "backend", ""), "llm-awq") == 0)
        config_refuse(config, "AWQ's backend 'llm-awq' is not supported");
    if (!config_bool_or(config, "zero_point", true) && !config_has(config, "sym"))
        config_refuse(config, "AWQ with zero_point: false is not supported");
    const int bits = config_size_or(config, config_key(config, "bits", "w_bit"), 4);
    if (bits != 4)
        config_refuse(config, "AWQ with %d bits is not supported (only 4)", bits);
    const int group =
        scheme_group_or(config, config_key(config, "group_size", "q_group_size"), 128);
    schemes->fallback = (struct scheme){LAYOUT_AWQ, CODING_INT4, .rows = 1, .group = group};
    read_dynamic(schemes, config);
}

static void read_fp8(struct schemes *schemes, struct config *config)
{
    config_require(config, "fmt", "e4m3");
    config_require(config, "activation_scheme", "dynamic|static");
    config_require(config, "expert_dtype", "fp8");
    schemes->fallback =
        (struct scheme){LAYOUT_BYTES, CODING_FP8, ROWS_AS_STORED, WHOLE_AXIS, .symmetric = true};
    if (config_has(config, "weight_block_size"))
        scheme_read_block(&schemes->fallback, config, "weight_block_size");
}

static void read_method(struct schemes *schemes, struct config *config, const char *name)
{
    static const struct {
        const char *name;
        void (*read)(struct schemes *schemes, struct config *config);
    } methods[] = {
        {"gptq", read_gptq},
        {"awq", read_awq},
        {"fp8", read_fp8},
        {"compressed-tensors", schemes_read_compressed_tensors},
    };
    schemes->path = config->path;
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcasecmp(name, methods[i].name) == 0) {
            schemes->method = methods[i].name;
            methods[i].read(schemes, config);
            return;
        }
    }
    config_refuse(config,
                  "quant_method '%.100s' is not supported (only gptq|awq|fp8|compressed-tensors)",
                  name);
}

struct config schemes_section(struct config *model)
{
    struct config text = config_section(model, "text_config");
    if (json_object_get(model->json, "quantization_config"))
        return config_section(model, "quantization_config");
    if (config_has(&text, "quantization_config"))
        return config_section(&text, "quantization_config");
    return config_section(model, "compression_config");
}

void schemes_read(struct schemes *schemes, struct config *section)
{
    const bool is_bitsandbytes =
        config_has(section, "load_in_4bit") || config_has(section, "load_in_8bit");
    const char *name =
        config_text_or(section, "quant_method", is_bitsandbytes ? "bitsandbytes" : NULL);
    if (name)
        read_method(schemes, section, name);
    else if (json_object_size(section->json) > 0)
        config_refuse(section, "quantization_config has no quant_method");
}

void schemes_read_legacy(struct schemes *schemes, struct config *file)
{
    const char *implied = config_has(file, "w_bit") ? "awq" : "gptq";
    read_method(schemes, file, config_text_or(file, "quant_method", implied));
}
