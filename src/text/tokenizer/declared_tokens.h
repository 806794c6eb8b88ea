/* The tokens that tokenizer_config.json declares. transformers adds those that tokenizer.json
 * lacks, and some fine-tuned models rely on it. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Entries as in tokenizer.json's added_tokens, in the order in which transformers numbers them. The
 * caller owns the list, which is empty if the folder has no such file. */
json_t *declared_tokens_read(const char *folder, struct error *error);
