/* Grammars and their matchers: who holds them, what one call may spend, and when to forget. */
#include "text/grammar/grammar.h"

#include <assert.h>
#include <stdatomic.h>

#include "text/grammar/masks.h"

enum {
    ALLOWANCE = 3000000,    /* for one mask or one advance: about 30 ms */
    MAX_FRAMES = 500000,    /* that one output may need */
    MAX_LEARNED = 16 << 20, /* bytes, beyond twice what the matchers needed when it last forgot */
    HISTORY = MAX_RETREAT + 1,
};

struct place {
    stack stack;
    size_t frames; /* no fewer than the stack needs; unlike the true number, it is cheap to know */
};

struct grammar {
    atomic_size_t holders;
    atomic_size_t learned_bytes;
    size_t program_bytes;
    struct program program;
    const struct lexicon *lexicon;

    /* The matchers' thread's. */
    struct stacks stacks;
    size_t needed_bytes;
    ARRAY(struct matcher *) matchers;
};

struct matcher {
    struct grammar *grammar;
    size_t seat;                   /* in the grammar's `matchers` */
    size_t tokens, furthest;       /* how many it has taken, and the most that it ever had */
    struct place history[HISTORY]; /* a ring: the place after so many tokens */
};

struct grammar *grammar_compile(struct phrasebook *book, phrase root, const struct lexicon *lexicon)
{
    struct grammar *grammar = memory_alloc(1, sizeof *grammar);
    const bool is_compiled = program_compile(&grammar->program, book, root, lexicon);
    phrasebook_free(book);
    if (!is_compiled) {
        program_free(&grammar->program);
        free(grammar);
        return NULL;
    }
    grammar->lexicon = lexicon;
    grammar->program_bytes = sizeof *grammar + program_bytes(&grammar->program);
    stacks_init(&grammar->stacks, &grammar->program);
    atomic_init(&grammar->holders, 1);
    atomic_init(&grammar->learned_bytes, stacks_bytes(&grammar->stacks));
    return grammar;
}

void grammar_hold(struct grammar *grammar)
{
    atomic_fetch_add(&grammar->holders, 1);
}

void grammar_release(struct grammar *grammar)
{
    if (!grammar || atomic_fetch_sub(&grammar->holders, 1) > 1)
        return;
    stacks_free(&grammar->stacks);
    program_free(&grammar->program);
    array_free(&grammar->matchers);
    free(grammar);
}

size_t grammar_bytes(const struct grammar *grammar)
{
    return grammar->program_bytes + atomic_load(&grammar->learned_bytes);
}

static void forget(struct grammar *grammar)
{
    ARRAY(stack *) kept = {0};
    for (size_t i = 0; i < grammar->matchers.count; i++) {
        for (int j = 0; j < HISTORY; j++)
            array_push(&kept, &grammar->matchers.items[i]->history[j].stack);
    }
    stacks_forget(&grammar->stacks, kept.items, kept.count);
    array_free(&kept);
    grammar->needed_bytes = stacks_bytes(&grammar->stacks);
}

/* Ends every call that may have added stacks. */
static void tidy(struct grammar *grammar)
{
    if (stacks_bytes(&grammar->stacks) > MAX_LEARNED + 2 * grammar->needed_bytes)
        forget(grammar);
    atomic_store_explicit(&grammar->learned_bytes, stacks_bytes(&grammar->stacks),
                          memory_order_relaxed);
}

struct matcher *matcher_create(struct grammar *grammar)
{
    struct matcher *matcher = memory_alloc(1, sizeof *matcher);
    grammar_hold(grammar);
    matcher->grammar = grammar;
    matcher->seat = grammar->matchers.count;
    matcher->history[0].stack = stacks_start(&grammar->stacks);
    array_push(&grammar->matchers, matcher);
    return matcher;
}

void matcher_free(struct matcher *matcher)
{
    if (!matcher)
        return;
    struct grammar *grammar = matcher->grammar;
    struct matcher *last = grammar->matchers.items[--grammar->matchers.count];
    last->seat = matcher->seat;
    grammar->matchers.items[last->seat] = last;
    free(matcher);
    if (grammar->matchers.count == 0) {
        grammar->needed_bytes = 0;
        tidy(grammar);
    }
    grammar_release(grammar);
}

static struct place present(const struct matcher *matcher)
{
    return matcher->history[matcher->tokens % HISTORY];
}

bool matcher_mask(struct matcher *matcher, uint32_t *mask)
{
    struct grammar *grammar = matcher->grammar;
    const struct place place = present(matcher);
    if (place.frames > MAX_FRAMES)
        return false;
    const stack from = stacks_blur(&grammar->stacks, place.stack, grammar->lexicon->longest);
    grammar->stacks.allowance = ALLOWANCE;
    const bool is_made = masks_make(&grammar->stacks, grammar->lexicon, from, mask);
    tidy(grammar);
    return is_made;
}

bool matcher_can_end(const struct matcher *matcher)
{
    return matcher->grammar->stacks.facts.items[present(matcher).stack].can_end;
}

static stack after_token(struct grammar *grammar, stack from, int32_t token)
{
    struct symbols alike;
    if (grammar->lexicon->is_special[token]) {
        for (size_t i = 0; i < grammar->program.markers.count; i++) {
            const struct marker marker = grammar->program.markers.items[i];
            if (marker.token == token)
                return stacks_step(&grammar->stacks, from, marker.symbol, &alike);
        }
        return NO_STACK;
    }
    const struct str bytes = lexicon_bytes(grammar->lexicon, token);
    for (size_t i = 0; i < bytes.size && from != NO_STACK; i++)
        from = stacks_step(&grammar->stacks, from, (uint8_t)bytes.data[i], &alike);
    return bytes.size > 0 ? from : NO_STACK;
}

bool matcher_advance(struct matcher *matcher, int32_t token)
{
    struct grammar *grammar = matcher->grammar;
    if (token < 0 || token >= grammar->lexicon->size)
        return false;
    struct stacks *stacks = &grammar->stacks;
    const struct place from = present(matcher);
    stacks->allowance = ALLOWANCE;
    stacks->frames_made = 0;
    const stack next = after_token(grammar, from.stack, token);
    if (next != NO_STACK) {
        const size_t size = stacks->facts.items[next].size;
        matcher->history[++matcher->tokens % HISTORY] =
            (struct place){next, MIN_OF(size, from.frames + stacks->frames_made)};
        matcher->furthest = MAX_OF(matcher->furthest, matcher->tokens);
    }
    tidy(grammar);
    return next != NO_STACK;
}

void matcher_retreat(struct matcher *matcher, int tokens)
{
    assert(tokens >= 0 && (size_t)tokens <= matcher->tokens);
    matcher->tokens -= tokens;
    assert(matcher->furthest - matcher->tokens <= MAX_RETREAT);
}
