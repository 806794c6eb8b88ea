/* transformers' tokenizer classes for encoders. Such a class takes only the vocabulary from the
 * folder, and builds the stages itself from the settings, whatever tokenizer.json says of them. */
#pragma once

#include <jansson.h>

#include "text/tokenizer/added_tokens.h"

struct tokenizer_class {
    const char *name, *model_type;
    const char *model; /* the kind that it builds */
    bool gives_types;

    json_t *(*stages)(const json_t *root, const json_t *settings);
    const char *post_processor;
    const char *opening, *closing; /* the settings that name the tokens around a text */
    bool mask_strips;              /* the spaces before it */
};

/* The class that AutoTokenizer picks, or NULL if it is not one of these. */
const struct tokenizer_class *class_find(const json_t *settings);

/* Gives the settings the class's special tokens where they name none, and replaces the stages of
 * `root`, a tokenizer.json, except for the post-processor. */
void class_build_stages(const struct tokenizer_class *class, json_t *settings, json_t *root);

/* Replaces the post-processor, once the tokens have their ids. */
void class_build_post_processor(const struct tokenizer_class *class, const json_t *settings,
                                const struct added_tokens *added, json_t *root);
