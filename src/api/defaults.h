/* What a checkpoint, or the operator, says about generating: the sampling defaults and the
 * end-of-text tokens. */
#pragma once

#include "api/settings.h"
#include "base/array.h"
#include "base/error.h"

struct defaults {
    double temperature, top_p, top_k, min_p;
    double repetition_penalty, presence_penalty, frequency_penalty;
    double max_new_tokens; /* for a chat that names no limit; infinite if there is none */
    bool caps_tokens;      /* the operator set it, so it caps every request */
    int_array eos_tokens;  /* all of them end an answer; the first is the primary one */
};

struct defaults_source {
    const char *folder; /* NULL for a model that does not generate */
    const struct api_settings *settings;
    json_t *hf_overrides; /* or NULL */
    int vocab_size;
    int32_t tokenizer_eos; /* the id of the tokenizer's eos_token, or -1 */
};

/* Reads generation_config.json or, without one, config.json. Logs the defaults that are not
 * neutral, and warns of those that cannot be applied. Call defaults_free, even on failure. */
bool defaults_load(struct defaults *defaults, struct defaults_source source, struct error *error);

void defaults_free(struct defaults *defaults);
