/* What transformers reads beside tokenizer.json: tokenizer_config.json, and the older files that it
 * took over. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Holds the list of further special tokens that tokenizer_config.json itself has, if any. */
#define SETTINGS_OWN_EXTRA_TOKENS "own_extra_tokens"

/* tokenizer_config.json as one object, completed from special_tokens_map.json and, for the
 * tokenizer's class, from config.json. Any of the files may be missing. The caller owns it. */
json_t *settings_read(const char *folder, struct error *error);

/* Adds config.json's model_type, also where the settings name their class. */
bool settings_add_model_type(json_t *settings, const char *folder, struct error *error);

/* The added and special tokens that the settings declare, as entries of tokenizer.json's
 * added_tokens, in the order in which transformers numbers them. The caller owns the list. */
json_t *settings_tokens(json_t *settings);

/* An object whose keys are the tokens that the settings name or list as special. The caller owns
 * it. */
json_t *settings_special_tokens(json_t *settings);

/* The spelling of the token that `key` names, or NULL. */
json_t *settings_token(const json_t *settings, const char *key);

/* An object of the tokens that the settings give an id, and those ids. The caller owns it. */
json_t *settings_token_ids(const json_t *settings);

bool settings_cut_left(const json_t *settings);

/* Whether the model is handed type ids; `otherwise` if the settings leave that to the class. */
bool settings_give_types(const json_t *settings, bool otherwise);
