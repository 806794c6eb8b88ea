/* Merges the symbols of a word, kept as a linked list, in the order of a heap of candidates. */
#include "base/random.h"
#include "text/tokenizer/candidates.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/unicode.h"

enum {
    NONE = -1,
    COMMON_CHARACTERS = 0x180, /* covers the byte-level alphabet */
};

struct merge {
    int32_t left, right, merged;
    uint32_t rank; /* from 1; 0 in an empty slot */
};

struct bpe {
    const struct vocabulary *vocabulary;
    struct merge *merges; /* by the hash of left and right, with open addressing */
    size_t slot_count;    /* a power of two */
    int32_t character_ids[COMMON_CHARACTERS];
    int32_t byte_ids[256]; /* of "<0x00>" and on; all NONE without byte fallback */
    int32_t unknown_id;    /* without one, unknown characters are dropped */
    bool lacks_unknown;    /* the file names one that is not in the vocabulary */
    bool fuse_unknown;
    bool ignore_merges; /* a word that is in the vocabulary is taken whole */
};

/* The pair's merge, or else the empty slot where it belongs. */
static struct merge *slot_of(const struct bpe *bpe, int32_t left, int32_t right)
{
    for (uint64_t i = random_mix((uint64_t)left << 32 | (uint32_t)right);; i++) {
        struct merge *slot = &bpe->merges[i & (bpe->slot_count - 1)];
        if (slot->rank == 0 || (slot->left == left && slot->right == right))
            return slot;
    }
}

static int32_t require_token(const struct bpe *bpe, struct str spelling, struct error *error)
{
    const int32_t id = vocabulary_find(bpe->vocabulary, spelling);
    if (id < 0)
        error_set(error, ERROR_INVALID, "\"%.*s\" is not in the vocabulary", STR_ARGS(spelling));
    return id;
}

static bool load_merges(struct bpe *bpe, const struct document *document, struct error *error)
{
    const size_t count = document->merge_ends.count / 2;
    for (bpe->slot_count = 1; 2 * bpe->slot_count <= 3 * count;)
        bpe->slot_count *= 2;
    bpe->merges = memory_alloc(bpe->slot_count, sizeof *bpe->merges);

    const struct str text = buffer_str(&document->merge_text);
    size_t start = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t middle = document->merge_ends.items[2 * i];
        const size_t end = document->merge_ends.items[2 * i + 1];
        struct merge merge = {.rank = i + 1};
        merge.left = require_token(bpe, str_slice(text, start, middle), error);
        merge.right = require_token(bpe, str_slice(text, middle, end), error);
        merge.merged = require_token(bpe, str_slice(text, start, end), error);
        if (error->kind) {
            error_prefix(error, "merge %u", merge.rank);
            return false;
        }
        *slot_of(bpe, merge.left, merge.right) = merge;
        start = end;
    }
    return true;
}

static void load_alphabet(struct bpe *bpe, bool byte_fallback)
{
    struct buffer spelling = {0};
    for (int32_t code = 0; code < COMMON_CHARACTERS; code++) {
        buffer_truncate(&spelling, 0);
        unicode_append(&spelling, code);
        bpe->character_ids[code] = vocabulary_find(bpe->vocabulary, buffer_str(&spelling));
    }
    for (int byte = 0; byte < 256; byte++)
        bpe->byte_ids[byte] = byte_fallback ? vocabulary_find_byte(bpe->vocabulary, byte) : NONE;
    buffer_free(&spelling);
}

static void check_fields(struct component model)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        if (component_has(model, affixes[i]) && component_string(model, affixes[i]).size > 0)
            error_set(model.error, ERROR_UNSUPPORTED, "\"%s\" is not supported", affixes[i]);
    }
    if (json_number_value(json_object_get(model.json, "dropout")) != 0)
        error_set(model.error, ERROR_UNSUPPORTED, "\"dropout\" is not supported");
    if (!component_has(model, "merges"))
        error_set(model.error, ERROR_MALFORMED, "\"merges\" is missing");
}

static void bpe_free(void *model)
{
    struct bpe *bpe = model;
    free(bpe->merges);
    free(bpe);
}

static void *bpe_load(const struct document *document, const struct vocabulary *vocabulary,
                      struct error *error)
{
    const struct component model = {json_object_get(document->root, "model"), error};
    check_fields(model);
    if (vocabulary->entries.count == 0 || document->scores.count > 0)
        error_set(error, ERROR_MALFORMED, "\"vocab\" must be an object of tokens and their ids");

    struct bpe *bpe = memory_alloc(1, sizeof *bpe);
    bpe->vocabulary = vocabulary;
    bpe->fuse_unknown = component_flag(model, "fuse_unk", false);
    bpe->ignore_merges = component_flag(model, "ignore_merges", false);
    bpe->unknown_id = NONE;
    load_alphabet(bpe, component_flag(model, "byte_fallback", false));

    /* Some byte-level models name an unknown token that they neither have nor need. */
    if (component_has(model, "unk_token"))
        bpe->unknown_id = vocabulary_find(vocabulary, component_string(model, "unk_token"));
    bpe->lacks_unknown = component_has(model, "unk_token") && bpe->unknown_id == NONE;

    if (error->kind || !load_merges(bpe, document, error)) {
        bpe_free(bpe);
        return NULL;
    }
    return bpe;
}

struct symbol {
    int32_t id;
    int32_t previous, next; /* indices, or NONE */
    uint32_t rank;          /* of its merge with the next symbol; 0 for none */
    int32_t merged;         /* the id that this merge gives */
};

/* A word while it is merged. A candidate is stale once its symbol's rank has changed. */
struct word {
    ARRAY(struct symbol) symbols;
    candidate_heap candidates;
};

/* Looks up the merge of a symbol with its next. */
static void propose(const struct bpe *bpe, struct word *word, int32_t index)
{
    struct symbol *symbol = &word->symbols.items[index];
    symbol->rank = 0;
    if (symbol->next == NONE)
        return;

    const struct merge *merge = slot_of(bpe, symbol->id, word->symbols.items[symbol->next].id);
    symbol->rank = merge->rank;
    symbol->merged = merge->merged;
    if (merge->rank != 0)
        candidates_push(&word->candidates, merge->rank, index);
}

static void merge_symbols(const struct bpe *bpe, struct word *word)
{
    struct symbol *symbols = word->symbols.items;
    array_last(&word->symbols).next = NONE;
    for (size_t i = 0; i < word->symbols.count; i++)
        propose(bpe, word, (int32_t)i);

    while (word->candidates.count > 0) {
        const struct candidate best = candidates_pop(&word->candidates);
        const int32_t index = best.index;
        struct symbol *left = &symbols[index];
        if (left->rank != best.rank)
            continue;

        struct symbol *right = &symbols[left->next];
        right->rank = 0;
        left->id = left->merged;
        left->next = right->next;
        if (left->next != NONE)
            symbols[left->next].previous = index;

        if (left->previous != NONE)
            propose(bpe, word, left->previous);
        propose(bpe, word, index);
    }
}

static void add_symbol(struct word *word, int32_t id)
{
    const int32_t index = (int32_t)word->symbols.count;
    array_push(&word->symbols, (struct symbol){.id = id, .previous = index - 1, .next = index + 1});
}

static bool add_byte_symbols(const struct bpe *bpe, struct word *word, struct str character)
{
    for (size_t i = 0; i < character.size; i++) {
        if (bpe->byte_ids[(uint8_t)character.data[i]] == NONE)
            return false;
    }
    for (size_t i = 0; i < character.size; i++)
        add_symbol(word, bpe->byte_ids[(uint8_t)character.data[i]]);
    return true;
}

/* Starts a word as its characters. As in the reference, an unknown token waits for the next known
 * character, and so comes after any byte tokens in between. */
static bool add_characters(const struct bpe *bpe, struct word *word, struct str text,
                           struct error *error)
{
    bool unknown_waits = false;
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        const int32_t code = unicode_next(text, &end);
        const struct str character = str_slice(text, start, end);
        const int32_t id = code < COMMON_CHARACTERS ? bpe->character_ids[code]
                                                    : vocabulary_find(bpe->vocabulary, character);
        if (id == NONE && add_byte_symbols(bpe, word, character))
            continue;
        if (id == NONE && bpe->lacks_unknown)
            return error_fail(error, ERROR_INVALID,
                              "the vocabulary has neither U+%04X nor its unknown token", code);

        if (unknown_waits && (id != NONE || !bpe->fuse_unknown))
            add_symbol(word, bpe->unknown_id);
        unknown_waits = id == NONE && bpe->unknown_id != NONE;
        if (id != NONE)
            add_symbol(word, id);
    }
    if (unknown_waits)
        add_symbol(word, bpe->unknown_id);
    return true;
}

static bool encode_word(const struct bpe *bpe, struct word *word, struct str text, int_array *ids,
                        struct error *error)
{
    const int32_t whole = bpe->ignore_merges ? vocabulary_find(bpe->vocabulary, text) : NONE;
    if (whole != NONE) {
        array_push(ids, whole);
        return true;
    }

    word->symbols.count = 0;
    if (text.size >= INT32_MAX)
        return error_fail(error, ERROR_TOO_LARGE, "a word is larger than 2 GiB");
    if (!add_characters(bpe, word, text, error))
        return false;
    if (word->symbols.count == 0)
        return true;

    merge_symbols(bpe, word);
    for (int32_t i = 0; i != NONE; i = word->symbols.items[i].next)
        array_push(ids, word->symbols.items[i].id);
    return true;
}

static bool bpe_encode(const void *bpe, const struct words *words, int_array *ids,
                       struct error *error)
{
    struct word word = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < words->ends.count; i++)
        ok = encode_word(bpe, &word, words_at(words, i), ids, error);
    array_free(&word.symbols);
    array_free(&word.candidates);
    return ok;
}

const struct model_kind bpe_kind = {"BPE", bpe_load, bpe_free, bpe_encode};
