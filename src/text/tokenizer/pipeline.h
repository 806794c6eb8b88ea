/* What a loaded tokenizer holds. Private to this folder. */
#pragma once

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer.h"

/* The stages, in the order in which text meets them. */
struct tokenizer {
    json_t *json; /* owns the strings that the stages point to */
    struct added_tokens added;
    struct normalizer normalizer;
    struct pre_tokenizer pre_tokenizer;
    struct vocabulary vocabulary;
    const struct model_kind *model_kind;
    void *model;
    struct post_processor post_processor;
    struct decoder decoder;

    bool cuts_left;
    bool gives_types;
};
