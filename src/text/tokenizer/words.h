/* A text cut into words, as the pre-tokenizer hands it to the model. Starts as `{0}`. */
#pragma once

#include "base/array.h"
#include "base/str.h"

struct words {
    struct buffer text; /* the words, joined */
    ARRAY(size_t) ends;
    bool at_start; /* the first word begins where the user's text does */
};

static inline struct str words_at(const struct words *words, size_t index)
{
    const size_t start = index > 0 ? words->ends.items[index - 1] : 0;
    return (struct str){words->text.data + start, words->ends.items[index] - start};
}

/* Makes a word of what was appended to `text` since the last one, unless that is nothing. */
static inline void words_cut(struct words *words)
{
    if (words->text.size > (words->ends.count > 0 ? array_last(&words->ends) : 0))
        array_push(&words->ends, words->text.size);
}

static inline void words_clear(struct words *words)
{
    buffer_truncate(&words->text, 0);
    words->ends.count = 0;
}

static inline void words_free(struct words *words)
{
    buffer_free(&words->text);
    array_free(&words->ends);
}
