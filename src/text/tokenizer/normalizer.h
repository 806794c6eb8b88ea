/* The normalizer: rewrites text before it is cut into words. */
#pragma once

#include "text/tokenizer/pattern.h"

/* Starts as `{0}`, which changes nothing. */
struct normalizer {
    ARRAY(struct normalizer_step) steps;
    bool has_lowercase; /* as a component of its own */
};

/* `root` must outlive the normalizer. */
bool normalizer_load(struct normalizer *normalizer, const json_t *root, struct error *error);
void normalizer_free(struct normalizer *normalizer);

/* A stretch of the user's text, between added tokens. */
struct passage {
    struct buffer text;
    bool at_start; /* it begins with the first character of the user's text */
};

bool normalizer_apply(const struct normalizer *normalizer, struct passage *passage,
                      struct search *search, struct error *error);

/* What sentence-transformers' do_lower_case puts before `normalizer_apply`: a Lowercase step,
 * unless the normalizer has one of its own. */
void normalizer_lower_case(const struct normalizer *normalizer, struct passage *passage);
