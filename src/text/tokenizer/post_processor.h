/* The post-processor: the special tokens that go around a text, such as BOS. */
#pragma once

#include "base/array.h"
#include "text/tokenizer/component.h"

/* Starts as `{0}`. */
struct post_processor {
    int_array before, after;
};

bool post_processor_load(struct post_processor *post_processor, const json_t *root,
                         struct error *error);
void post_processor_free(struct post_processor *post_processor);
