/* Typed, checked reads from config.json. */
#include "checkpoint/config.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/str.h"

void config_refuse(struct config *config, const char *format, ...)
{
    if (config->error->kind != ERROR_NONE)
        return;
    char cause[sizeof config->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_set(config->error, ERROR_UNSUPPORTED, "%s: %s", config->path, cause);
}

bool config_is_null(const struct config *config, const char *key)
{
    return json_is_null(json_object_get(config->json, key));
}

bool config_has(const struct config *config, const char *key)
{
    return json_object_get(config->json, key) && !config_is_null(config, key);
}

static void refuse_value(struct config *config, const char *key, const char *expected)
{
    if (config_has(config, key))
        config_refuse(config, "%s must be %s", key, expected);
    else
        config_refuse(config, "%s is missing", key);
}

static int read_whole(struct config *config, const char *key, int least)
{
    json_t *json = json_object_get(config->json, key);
    double number = json_number_value(json);
    if (json_is_number(json) && number >= least && number <= MAX_CONFIG_SIZE &&
        number == floor(number))
        return (int)number;
    refuse_value(config, key,
                 least ? "a whole number from 1 to 2^24" : "a whole number from 0 to 2^24");
    return 1;
}

int config_size(struct config *config, const char *key)
{
    return read_whole(config, key, 1);
}

int config_size_or(struct config *config, const char *key, int fallback)
{
    if (config_has(config, key))
        return config_size(config, key);
    if (fallback >= 1 && fallback <= MAX_CONFIG_SIZE)
        return fallback;
    config_refuse(config, "%s is missing, and the other sizes imply %d", key, fallback);
    return 1;
}

int config_count_or(struct config *config, const char *key, int fallback)
{
    return config_has(config, key) ? read_whole(config, key, 0) : fallback;
}

int config_layers(struct config *config, const char *key)
{
    int layers = config_size(config, key);
    if (layers <= MAX_LAYERS)
        return layers;
    config_refuse(config, "%s must be at most %d, not %d", key, MAX_LAYERS, layers);
    return 1;
}

int config_layers_or(struct config *config, const char *key, int fallback)
{
    return config_has(config, key) ? config_layers(config, key) : fallback;
}

int config_index_or(struct config *config, const char *key, int count, int fallback)
{
    const json_t *json = json_object_get(config->json, key);
    const double index = config_has(config, key) ? json_number_value(json) : fallback;
    if ((json_is_number(json) || !config_has(config, key)) && index == floor(index) &&
        index >= -count && index < count)
        return (int)(index < 0 ? index + count : index);
    config_refuse(config, "%s must be one whole number from %d to %d", key, -count, count - 1);
    return 0;
}

bool config_lists(struct config *config, const char *key, int number, bool fallback)
{
    if (!config_has(config, key))
        return fallback;
    const json_t *list = json_object_get(config->json, key);
    bool is_list = json_is_array(list), found = false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        is_list &= json_is_number(json_array_get(list, i));
        found |= json_number_value(json_array_get(list, i)) == number;
    }
    if (!is_list)
        refuse_value(config, key, "a list of whole numbers");
    return found;
}

double config_float(struct config *config, const char *key)
{
    json_t *json = json_object_get(config->json, key);
    double number = json_number_value(json);
    if (json_is_number(json) && number >= 0 && number <= FLT_MAX)
        return number;
    refuse_value(config, key, "a number that is not negative");
    return 1;
}

double config_float_or(struct config *config, const char *key, double fallback)
{
    return config_has(config, key) ? config_float(config, key) : fallback;
}

static bool is_factor(const json_t *json)
{
    return json_number_value(json) >= 1e-9 && json_number_value(json) <= 1e9;
}

float config_factor_or(struct config *config, const char *key, float fallback)
{
    json_t *json = json_object_get(config->json, key);
    if (is_factor(json))
        return (float)json_number_value(json);
    if (!config_has(config, key))
        return fallback;
    refuse_value(config, key, "a number from 1e-9 to 1e9");
    return 1;
}

void config_factors(struct config *config, const char *key, float *factors, int count)
{
    json_t *list = json_object_get(config->json, key);
    bool ok = json_array_size(list) == (size_t)count;
    for (int i = 0; i < count; i++) {
        json_t *item = json_array_get(list, i);
        ok &= is_factor(item);
        factors[i] = ok ? (float)json_number_value(item) : 1;
    }
    if (!ok)
        config_refuse(config, "%s must be a list of %d numbers from 1e-9 to 1e9", key, count);
}

bool config_bool_or(struct config *config, const char *key, bool fallback)
{
    json_t *json = json_object_get(config->json, key);
    if (json_is_boolean(json))
        return json_is_true(json);
    if (config_has(config, key))
        refuse_value(config, key, "true or false");
    return fallback;
}

const char *config_text_or(struct config *config, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(config->json, key));
    if (!text && config_has(config, key))
        refuse_value(config, key, "a string");
    return text ? text : fallback;
}

const char *config_text_at(struct config *config, const char *key, int index)
{
    const char *text = json_string_value(json_array_get(json_object_get(config->json, key), index));
    if (!text)
        config_refuse(config, "%s must be a list with a string at index %d", key, index);
    return text ? text : "";
}

int config_window(struct config *config)
{
    const char *key = "sliding_window";
    return config_is_null(config, key) ? 0 : config_size_or(config, key, 4096);
}

bool config_layer_slides(struct config *config, int layer, bool fallback)
{
    if (!config_has(config, "layer_types"))
        return fallback;
    const char *type = config_text_at(config, "layer_types", layer);
    bool slides = strcmp(type, "sliding_attention") == 0;
    if (!slides && strcmp(type, "full_attention") != 0)
        config_refuse(config, "the layer type '%s' is not supported", type);
    return slides;
}

struct config config_section(struct config *config, const char *key)
{
    struct config section = *config;
    section.json = json_object_get(config->json, key);
    if (config_has(config, key) && !json_is_object(section.json))
        refuse_value(config, key, "an object");
    return section;
}

const char *config_key(const struct config *config, const char *key, const char *alias)
{
    return config_has(config, key) || !config_has(config, alias) ? key : alias;
}

bool config_is_text(const struct config *config, const char *key)
{
    return json_is_string(json_object_get(config->json, key));
}

void config_require(struct config *config, const char *key, const char *choices)
{
    const char *text = config_text_or(config, key, NULL);
    if (text && !str_is_among(str_from(text), str_from(choices)))
        config_refuse(config, "%s '%s' is not supported (only %s)", key, text, choices);
}

void config_forbid(struct config *config, const char *key)
{
    const json_t *json = json_object_get(config->json, key);
    const bool is_off = json_is_number(json) ? json_number_value(json) <= 0 : json_is_false(json);
    if (config_has(config, key) && !is_off)
        config_refuse(config, "%s is not supported", key);
}
