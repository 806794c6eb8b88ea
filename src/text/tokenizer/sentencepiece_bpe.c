/* SentencePiece's BPE has no list of merges: any two neighbours that spell a piece may merge, and
 * the piece with the highest score goes first. */
#include "text/tokenizer/sentencepiece.h"

#include "base/random.h"
#include "text/tokenizer/candidates.h"
#include "text/tokenizer/unicode.h"

enum {
    NONE = -1,
    WORD_BITS = 64,
};

static size_t pair_bit(const struct sentencepiece *model, int32_t first, int32_t second)
{
    return random_mix((uint64_t)first << 32 | (uint32_t)second) & model->pair_mask;
}

void sentencepiece_prepare_bpe(struct sentencepiece *model)
{
    size_t bits = WORD_BITS;
    while (bits < 2 * model->vocabulary->spellings.size)
        bits *= 2;
    model->pair_bits = memory_alloc(bits / WORD_BITS, sizeof *model->pair_bits);
    model->pair_mask = bits - 1;

    for (int32_t id = 0; (size_t)id < model->vocabulary->by_id.count; id++) {
        const struct str piece = vocabulary_spelling(model->vocabulary, id);
        size_t at = 0;
        for (int32_t previous = unicode_next(piece, &at), code; at < piece.size; previous = code) {
            code = unicode_next(piece, &at);
            const size_t bit = pair_bit(model, previous, code);
            model->pair_bits[bit / WORD_BITS] |= (uint64_t)1 << bit % WORD_BITS;
        }
    }
}

/* False only if no piece has these characters side by side. */
static bool may_join(const struct sentencepiece *model, int32_t first, int32_t second)
{
    const size_t bit = pair_bit(model, first, second);
    return model->pair_bits[bit / WORD_BITS] >> bit % WORD_BITS & 1;
}

struct symbol {
    int32_t start, end;     /* in the text; equal once it has merged into the one before it */
    int32_t id;             /* or NONE */
    int32_t previous, next; /* indices, or NONE */
    uint32_t rank;          /* of its merge with the next symbol; 0 for none */
    int32_t merged;         /* the id that this merge gives */
};

/* A merge that gave an unused piece, with what it takes to undo it. */
struct unused_merge {
    int32_t left, right; /* indices */
    int32_t left_id, middle, end;
};

/* A stretch of the text that no merge leaves. A candidate is stale once its symbol's rank has
 * changed. */
struct stretch {
    const struct sentencepiece *model;
    struct str text; /* all of it */
    ARRAY(struct symbol) symbols;
    candidate_heap candidates;
    ARRAY(struct unused_merge) unused_merges;
};

/* Falls as the score rises, and is never 0. As in the library, -0 is a lower score than 0. */
static uint32_t rank_of(float score)
{
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits >> 31 ? bits : INT32_MAX - bits;
}

/* The id of the piece that bytes [start, end) spell, if text can make it. */
static int32_t find_piece(const struct stretch *stretch, int32_t start, int32_t end)
{
    const struct sentencepiece *model = stretch->model;
    const int32_t id = vocabulary_find(model->vocabulary, str_slice(stretch->text, start, end));
    const enum piece_type type = id != NONE ? model->pieces[id].type : PIECE_UNKNOWN;
    return type == PIECE_NORMAL || type == PIECE_USER_DEFINED || type == PIECE_UNUSED ? id : NONE;
}

/* Looks up the merge of a symbol with its next. */
static void propose(struct stretch *stretch, int32_t index)
{
    struct symbol *symbol = &stretch->symbols.items[index];
    symbol->rank = 0;
    if (symbol->next == NONE)
        return;

    symbol->merged = find_piece(stretch, symbol->start, stretch->symbols.items[symbol->next].end);
    if (symbol->merged == NONE)
        return;
    symbol->rank = rank_of(stretch->model->pieces[symbol->merged].score);
    candidates_push(&stretch->candidates, symbol->rank, index);
}

static void merge_with_next(struct stretch *stretch, int32_t index)
{
    struct symbol *symbols = stretch->symbols.items;
    struct symbol *left = &symbols[index], *right = &symbols[left->next];
    if (stretch->model->pieces[left->merged].type == PIECE_UNUSED)
        array_push(&stretch->unused_merges,
                   (struct unused_merge){index, left->next, left->id, left->end, right->end});

    left->id = left->merged;
    left->end = right->end;
    left->next = right->next;
    right->end = right->start;
    right->rank = 0;
    if (left->next != NONE)
        symbols[left->next].previous = index;

    if (left->previous != NONE)
        propose(stretch, left->previous);
    propose(stretch, index);
}

/* An unused piece may be a step towards another, but falls apart again if it is left over. */
static void undo_unused_merges(struct stretch *stretch)
{
    while (stretch->unused_merges.count > 0) {
        const struct unused_merge merge = array_last(&stretch->unused_merges);
        struct symbol *left = &stretch->symbols.items[merge.left];
        struct symbol *right = &stretch->symbols.items[merge.right];
        stretch->unused_merges.count--;
        if (left->end != merge.end)
            continue;
        right->end = merge.end;
        right->next = left->next;
        left->id = merge.left_id;
        left->end = merge.middle;
        left->next = merge.right;
    }
}

/* Merges the symbols, gives out their ids, and leaves the stretch empty. */
static void finish_stretch(struct stretch *stretch, struct piece_output *output)
{
    if (stretch->symbols.count == 0)
        return;
    const struct symbol *symbols = stretch->symbols.items;
    array_last(&stretch->symbols).next = NONE;
    for (size_t i = 0; i < stretch->symbols.count; i++)
        propose(stretch, (int32_t)i);
    while (stretch->candidates.count > 0) {
        const struct candidate best = candidates_pop(&stretch->candidates);
        if (symbols[best.index].rank == best.rank)
            merge_with_next(stretch, best.index);
    }
    undo_unused_merges(stretch);

    for (int32_t i = 0; i != NONE; i = symbols[i].next) {
        const int32_t id = symbols[i].id;
        const bool usable = id != NONE && stretch->model->pieces[id].type != PIECE_UNUSED;
        sentencepiece_output(stretch->model, usable ? id : NONE,
                             str_slice(stretch->text, symbols[i].start, symbols[i].end), output);
    }
    stretch->symbols.count = 0;
}

void sentencepiece_cut_bpe(const struct sentencepiece *model, struct str text,
                           struct piece_output *output)
{
    struct stretch stretch = {model, text};
    int32_t previous = 0;
    for (int32_t start = 0, end; (size_t)start < text.size; start = end) {
        const size_t fixed = sentencepiece_user_defined(model, str_slice(text, start, text.size));
        end = start + (int32_t)(fixed > 0 ? fixed : unicode_width(text.data[start]));

        /* Short stretches keep the heap small. */
        const int32_t code = unicode_next(text, &(size_t){start});
        if (fixed > 0 || !may_join(model, previous, code))
            finish_stretch(&stretch, output);
        previous = code;

        const int32_t index = (int32_t)stretch.symbols.count;
        const int32_t id = find_piece(&stretch, start, end);
        array_push(&stretch.symbols, (struct symbol){start, end, id, index - 1, index + 1});
        if (fixed > 0)
            finish_stretch(&stretch, output);
    }
    finish_stretch(&stretch, output);
    array_free(&stretch.symbols);
    array_free(&stretch.candidates);
    array_free(&stretch.unused_merges);
}
