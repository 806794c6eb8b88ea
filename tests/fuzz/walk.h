/* Follows a grammar as a model would, and checks its masks on the way. */
#pragma once

#include "fuzz/fuzz.h"
#include "text/grammar/book.h"
#include "text/grammar/grammar.h"

enum {
    WALK_STEPS = 40,
    WALK_MAX_TOKENS = 512,
};

/* With a part of the real budget, all of which takes seconds to spend under the sanitizers. */
static inline struct phrasebook *walk_open_book(struct error *error)
{
    struct phrasebook *book = phrasebook_create(error);
    book->budget /= 16;
    return book;
}

static inline const struct tokenizer *walk_tokenizer(void)
{
    static struct tokenizer *tokenizer;
    if (!tokenizer)
        tokenizer = tokenizer_load(fuzz_fixture("."), &(struct error){0});
    assert(tokenizer && tokenizer_size(tokenizer) <= WALK_MAX_TOKENS);
    return tokenizer;
}

static inline bool walk_allows(const uint32_t *mask, int32_t token)
{
    return mask[token / 32] >> token % 32 & 1;
}

/* Returns the token that it took, or -1. The mask and the matcher must agree on it, and on one
 * other; and no token leads to where a text can neither go on nor end. */
static inline int32_t walk_step(struct matcher *matcher, struct random *dice)
{
    uint32_t mask[WALK_MAX_TOKENS / 32];
    if (!matcher_mask(matcher, mask))
        return -1;
    const int32_t other = random_below(dice, WALK_MAX_TOKENS);
    assert(walk_allows(mask, other) || !matcher_advance(matcher, other));

    /* The first from a random place on, which favours those that are alone, as closing marks are.
     */
    for (int32_t i = 0; i < WALK_MAX_TOKENS; i++) {
        const int32_t token = (other + i) % WALK_MAX_TOKENS;
        if (!walk_allows(mask, token))
            continue;
        const bool is_taken = matcher_advance(matcher, token);
        assert(is_taken);
        return token;
    }
    assert(matcher_can_end(matcher));
    return -1;
}

/* Takes over the book. True if `text` has become one of the grammar's. */
static inline bool walk(struct phrasebook *book, phrase root, struct random dice,
                        struct buffer *text)
{
    static struct lexicon *lexicon;
    if (!lexicon)
        lexicon = lexicon_create(walk_tokenizer(), WALK_MAX_TOKENS);
    struct error *error = phrasebook_error(book);
    struct grammar *grammar = grammar_compile(book, root, lexicon);
    if (!fuzz_outcome(grammar != NULL, error))
        return false;

    struct matcher *matcher = matcher_create(grammar);
    for (int step = 0; step < WALK_STEPS; step++) {
        const int32_t token = walk_step(matcher, &dice);
        if (token < 0)
            break;
        if (random_below(&dice, 8) == 0)
            matcher_retreat(matcher, 1);
        else
            tokenizer_token_bytes(walk_tokenizer(), token, text);
        if (matcher_can_end(matcher) && random_below(&dice, 4) == 0)
            break;
    }
    const bool is_whole = matcher_can_end(matcher);
    matcher_free(matcher);
    grammar_release(grammar);
    return is_whole;
}
