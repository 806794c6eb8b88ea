/* A vocabulary, arranged for making masks. It never changes, so any thread may use it. */
#pragma once

#include "text/tokenizer/tokenizer.h"

struct lexicon;

/* `size` is the model's, which may be padded beyond the tokenizer's, or fall short of it. The
 * tokenizer is not needed afterwards. */
struct lexicon *lexicon_create(const struct tokenizer *tokenizer, int size);
void lexicon_free(struct lexicon *lexicon);

/* Token t is bit t % 32 of word t / 32. A mask has an even number of words. */
static inline size_t mask_words(int tokens)
{
    return 2 * (size_t)DIVIDE_UP(tokens, 64);
}
