/* The byte-pair encoding model: a word starts as its characters, and neighbours merge in the order
 * of the file's list of merges. */
#pragma once

#include "text/tokenizer/component.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/words.h"

struct bpe;

/* `vocabulary` must outlive the result; the document need not. */
struct bpe *bpe_load(const struct document *document, const struct vocabulary *vocabulary,
                     struct error *error);
void bpe_free(struct bpe *bpe);

/* Appends the ids of the words. A word of n bytes takes n log n time. */
bool bpe_encode(const struct bpe *bpe, const struct words *words, int_array *ids,
                struct error *error);
