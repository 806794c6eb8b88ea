/* What a checkpoint says about generating: its sampling defaults and its end-of-text tokens. */
#pragma once

#include "base/array.h"
#include "base/error.h"

struct defaults {
    double temperature, top_p, top_k;
    double max_new_tokens; /* caps a chat that names no limit; infinite if the model has none */
    int_array eos_tokens;  /* all of them end an answer; the first is the primary one */
};

struct defaults_source {
    const char *folder;
    int vocab_size;
    int32_t tokenizer_eos; /* the id of the tokenizer's eos_token, or -1 */
};

/* Reads generation_config.json or, without one, config.json. Logs a warning for each default that
 * cannot be applied. Call defaults_free afterwards, even on failure. */
bool defaults_load(struct defaults *defaults, struct defaults_source source, struct error *error);

void defaults_free(struct defaults *defaults);
