/* SentencePiece's convention, shared by a pre-tokenizer and a decoder: a marker, usually "▁",
 * stands for each space, and one more may open the text. */
#pragma once

#include "text/tokenizer/component.h"

enum prepend_scheme {
    PREPEND_ALWAYS, /* also after an added token */
    PREPEND_FIRST,
    PREPEND_NEVER,
};

struct metaspace {
    struct str marker;
    enum prepend_scheme scheme;
};

struct metaspace metaspace_read(struct component component);

/* Appends `text` with every `old`, which is not empty, replaced by `new`. */
void metaspace_replace(struct str text, struct str old, struct str new, struct buffer *output);
