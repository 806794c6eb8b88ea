/* The pre-tokenizer: cuts normalized text into words, which no token crosses. */
#pragma once

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/words.h"

/* Starts as `{0}`, which changes nothing. */
struct pre_tokenizer {
    ARRAY(struct pre_tokenizer_step) steps;
};

/* `root` must outlive the pre-tokenizer. */
bool pre_tokenizer_load(struct pre_tokenizer *pre_tokenizer, const json_t *root,
                        struct error *error);
void pre_tokenizer_free(struct pre_tokenizer *pre_tokenizer);

/* Cuts the words further, and spells them as the vocabulary does. */
bool pre_tokenizer_apply(const struct pre_tokenizer *pre_tokenizer, struct words *words,
                         struct search *search, struct error *error);
