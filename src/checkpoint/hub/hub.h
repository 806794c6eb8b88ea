/* Finds a model's files: in a folder, in the Hugging Face cache, or on the Hub. */
#pragma once

#include "base/error.h"
#include "base/str.h"

struct hub_request {
    const char *model; /* a folder, or an id such as "openai-community/gpt2" */
    bool skip_weights; /* fetch the configs and the tokenizer only */
};

/* Appends the path of a folder that holds the model, downloading what the cache lacks. */
bool hub_resolve(struct hub_request request, struct buffer *folder, struct error *error);
