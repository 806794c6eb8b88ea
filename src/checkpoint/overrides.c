/* Applies --hf-overrides to config.json. */
#include "checkpoint/overrides.h"

#include "base/log.h"
#include "base/str.h"
#include "checkpoint/rope.h"

static void unify(struct config config)
{
    struct config text = config_section(&config, "text_config");
    struct config thinker = config_section(&config, "thinker_config");
    rope_unify(&config);
    rope_unify(&text);
    if (thinker.json)
        unify(thinker);
}

/* By transformers' naming. It keeps quantization_config as a plain dictionary. */
static bool is_nested_model(const char *key)
{
    return str_ends_with(str_from(key), STR("_config")) && strcmp(key, "quantization_config") != 0;
}

void overrides_apply(struct config *config, const json_t *overrides)
{
    struct config patch = {json_deep_copy(overrides), "--hf-overrides", config->error};
    if (overrides && !json_is_object(overrides))
        config_refuse(&patch, "expected a JSON object");
    unify(*config);
    unify(patch);

    const char *key;
    json_t *value;
    json_object_foreach (patch.json, key, value) {
        json_t *old = json_object_get(config->json, key);
        if (!old && (config_has(config, "text_config") || config_has(config, "thinker_config")))
            log_warning("--hf-overrides: config.json has no %s at its top level, and the language "
                        "model reads only what is inside text_config",
                        key);
        if (is_nested_model(key) && json_is_object(old) && json_is_object(value))
            json_object_update_recursive(old, value);
        else
            json_object_set(config->json, key, value);
    }
    json_decref(patch.json);
}
