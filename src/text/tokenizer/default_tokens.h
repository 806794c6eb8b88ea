/* The special tokens that a class of transformers has where the settings name none. */
#pragma once

#include <jansson.h>

/* An object such as {"eos_token": "</s>"}, which the caller owns. It is empty for other classes. */
json_t *default_tokens_of(const char *class);

/* Those of the class that the settings name, or else of their model_type's. */
json_t *default_tokens_for(const json_t *settings);
