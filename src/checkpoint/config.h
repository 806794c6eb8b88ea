/* Reads a model's config.json. The first error sticks, and a value that cannot be used reads as 1,
 * so callers need no error paths. A key that is null counts as absent. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum {
    MAX_CONFIG_SIZE = 1 << 24,
    MAX_LAYERS = 1024,
};

/* A view of one JSON object; it owns nothing. */
struct config {
    json_t *json;
    const char *path;
    struct error *error;
    int max_model_len; /* as the user set it, or 0; it picks LongRoPE's factors */
};

bool config_has(const struct config *config, const char *key);

bool config_is_text(const struct config *config, const char *key);

/* For a setting that has two names: the one that the file has, and `key` if it has both or none. */
const char *config_key(const struct config *config, const char *key, const char *alias);

/* For the few keys where null means something other than the default. */
bool config_is_null(const struct config *config, const char *key);

/* A whole number in [1, MAX_CONFIG_SIZE]. */
int config_size(struct config *config, const char *key);
int config_size_or(struct config *config, const char *key, int fallback);

/* The same, but may be 0. */
int config_count_or(struct config *config, const char *key, int fallback);

/* A whole number in [1, MAX_LAYERS]. */
int config_layers(struct config *config, const char *key);
int config_layers_or(struct config *config, const char *key, int fallback);

/* One of `count` items, which may be counted from the end as in Python. Returns it from 0. */
int config_index_or(struct config *config, const char *key, int count, int fallback);

/* Whether a list of whole numbers has `number`; or `fallback` if there is no list. */
bool config_lists(struct config *config, const char *key, int number, bool fallback);

/* A number that is not negative. */
double config_float(struct config *config, const char *key);
double config_float_or(struct config *config, const char *key, double fallback);

/* A number from 1e-9 to 1e9, so that products and quotients of a few of them stay finite. The
 * fallback may be any. */
float config_factor_or(struct config *config, const char *key, float fallback);

/* A list of exactly `count` such numbers. */
void config_factors(struct config *config, const char *key, float *factors, int count);

bool config_bool_or(struct config *config, const char *key, bool fallback);
const char *config_text_or(struct config *config, const char *key, const char *fallback);

/* An item of a list of strings. */
const char *config_text_at(struct config *config, const char *key, int index);

/* sliding_window: 4096 if it is absent, and 0 if it is null. */
int config_window(struct config *config);

/* Whether layer_types gives this layer a sliding window. */
bool config_layer_slides(struct config *config, int layer, bool fallback);

/* A nested object; an absent one has no keys. */
struct config config_section(struct config *config, const char *key);

/* Refuses a text setting unless it is absent or among `choices`, given as "silu|swish". */
void config_require(struct config *config, const char *key, const char *choices);

/* Refuses a feature unless its key is absent, false, 0 or negative. */
void config_forbid(struct config *config, const char *key);

/* Records an error that begins with the file's path. */
void config_refuse(struct config *config, const char *format, ...) PRINTF_LIKE(2, 3);
