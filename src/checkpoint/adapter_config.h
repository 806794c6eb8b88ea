/* PEFT's adapter_config.json, and what it says about each module. One thread at a time. */
#pragma once

#include "checkpoint/config.h"

struct adapter_config;

/* Refuses every option that would change the answers and is not built. `path` must outlive it. */
struct adapter_config *adapter_config_read(const char *path, struct error *error);
void adapter_config_free(struct adapter_config *config);

struct module_settings {
    const char *objection; /* the option by which PEFT would give it no LoRA, or NULL */
    int rank;
    float scale; /* of B(Ax) */
    bool dora, lora_bias;
    const json_t *tokens; /* its list in trainable_token_indices, or NULL; lives with the config */
};

/* `module` is the path that PEFT knew it by, such as "model.layers.0.mlp.up_proj". */
struct module_settings adapter_config_settings(struct adapter_config *config, const char *module,
                                               struct error *error);

/* Whether target_parameters has a parameter, such as "model.layers.0.mlp.experts.down_proj". Its
 * settings are found like a module's. */
bool adapter_config_targets_parameter(const struct adapter_config *config, const char *parameter);

/* Whether modules_to_save gives the module a copy of its own, to which nothing is tied. */
bool adapter_config_saves(const struct adapter_config *config, const char *module);

bool adapter_config_has_task(const struct adapter_config *config, const char *task_type);
bool adapter_config_trains_tokens(const struct adapter_config *config);

/* Whether a tied head follows the embedding's A and B. PEFT then takes it off the targets. */
bool adapter_config_ties_ends(const struct adapter_config *config);
