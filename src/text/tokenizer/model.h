/* The model: the stage that turns words into ids. Each kind is a file of its own. */
#pragma once

#include "text/tokenizer/component.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/words.h"

struct model_kind {
    const char *name;

    /* NULL on failure. `vocabulary` must outlive the result; the document need not. */
    void *(*load)(const struct document *document, const struct vocabulary *vocabulary,
                  struct error *error);
    void (*free)(void *model);

    /* Appends the ids of the words. */
    bool (*encode)(const void *model, const struct words *words, int_array *ids,
                   struct error *error);
};

/* A word starts as its characters, and neighbours merge in the order of the file's list of merges.
 * A word of n bytes takes n log n time. */
extern const struct model_kind bpe_kind;

/* A word is cut from the left into the longest tokens that fit, or else is unknown as a whole. */
extern const struct model_kind wordpiece_kind;

/* A word is cut into the tokens whose scores have the greatest sum. */
extern const struct model_kind unigram_kind;

/* A word is a whole text, which is normalized and cut as by the sentencepiece library. */
extern const struct model_kind sentencepiece_kind;
