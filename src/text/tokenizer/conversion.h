/* Makes a document of a tokenizer.model. The file does not say how special tokens are found or
 * added: that is up to the tokenizer's class in transformers, and most classes do not even run the
 * sentencepiece library, but convert the file to stages of `tokenizers`. */
#pragma once

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/document.h"

/* Fills a `{0}` document, which must be freed even after a failure, and points into `file`. Gives
 * the settings their class's special tokens. A class that we do not know is refused. */
bool conversion_parse(struct document *document, struct str file, json_t *settings,
                      struct error *error);

/* Once the added tokens have their ids: checks those against the settings, and gives `root` its
 * post-processor. */
bool conversion_finish(json_t *root, const json_t *settings, const struct added_tokens *added,
                       struct error *error);
