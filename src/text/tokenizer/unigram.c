/* SentencePiece's model: finds the best path through a word, from each character to those that a
 * token reaches. */
#include <math.h>

#include "text/tokenizer/model.h"
#include "text/tokenizer/trie.h"
#include "text/tokenizer/unicode.h"

enum {
    NONE = -1,
    UNKNOWN_PENALTY = 10, /* below the lowest score, for a character that is no token */
};

struct unigram {
    const struct vocabulary *vocabulary;
    struct trie trie;
    double *scores; /* by id */
    double unknown_score;
    int32_t unknown_id;    /* without one, an unknown character is an error */
    int32_t byte_ids[256]; /* of "<0x00>" and on; all NONE without byte fallback */
};

static void unigram_free(void *model)
{
    struct unigram *unigram = model;
    trie_free(&unigram->trie);
    free(unigram->scores);
    free(unigram);
}

static void *unigram_load(const struct document *document, const struct vocabulary *vocabulary,
                          struct error *error)
{
    const struct component model = {json_object_get(document->root, "model"), error};
    const size_t count = document->scores.count;
    if (count == 0 || count != vocabulary->by_id.count)
        error_set(error, ERROR_MALFORMED, "\"vocab\" must be an array of tokens and their scores");

    struct unigram *unigram = memory_alloc(1, sizeof *unigram);
    unigram->vocabulary = vocabulary;
    unigram->unknown_id = NONE;
    if (component_has(model, "unk_id"))
        unigram->unknown_id =
            component_number(json_object_get(model.json, "unk_id"), "unk_id", error);
    if (unigram->unknown_id >= (int32_t)count)
        error_set(error, ERROR_INVALID, "the unk_id %d is not in the vocabulary",
                  unigram->unknown_id);
    const bool byte_fallback = component_flag(model, "byte_fallback", false);
    for (int byte = 0; byte < 256; byte++)
        unigram->byte_ids[byte] = byte_fallback ? vocabulary_find_byte(vocabulary, byte) : NONE;
    if (error->kind || !trie_build(&unigram->trie, vocabulary, error)) {
        unigram_free(unigram);
        return NULL;
    }

    unigram->scores = memory_copy(document->scores.items, count * sizeof *unigram->scores);
    double lowest = INFINITY;
    for (size_t i = 0; i < count; i++)
        lowest = MIN_OF(lowest, unigram->scores[i]);
    unigram->unknown_score = lowest - UNKNOWN_PENALTY;
    return unigram;
}

/* The best path to one position of a word, and its last token. */
struct path {
    double score;
    int32_t id;
    uint32_t size; /* of that token in bytes; 0 while there is no path */
};

/* Of paths with equal scores, the one found first stays. */
static void offer(struct path *best, struct path path)
{
    if (best->size == 0 || path.score > best->score)
        *best = path;
}

/* Extends `paths[0]` by each token that `rest` begins with. */
static bool extend(const struct unigram *unigram, struct str rest, struct path *paths,
                   struct error *error)
{
    const size_t width = unicode_width(rest.data[0]);
    bool known = false;
    int32_t node = TRIE_ROOT;
    for (size_t size = 1; size <= rest.size; size++) {
        node = trie_step(&unigram->trie, node, rest.data[size - 1]);
        if (node == TRIE_NONE)
            break;
        const int32_t id = unigram->trie.nodes.items[node].id;
        if (id < 0)
            continue;
        offer(&paths[size], (struct path){paths[0].score + unigram->scores[id], id, size});
        known |= size == width;
    }
    if (known)
        return true;

    const double score = paths[0].score + unigram->unknown_score;
    offer(&paths[width], (struct path){score, unigram->unknown_id, width});
    return paths[width].id != NONE ||
           error_fail(error, ERROR_INVALID,
                      "the vocabulary has neither U+%04X nor an unknown token",
                      unicode_next(rest, &(size_t){0}));
}

/* Appends, last first, the ids for a run of unknown tokens: the one that spells the whole run, or
 * else its bytes, or else one unknown token. */
static void add_unknown(const struct unigram *unigram, struct str run, int_array *ids)
{
    const int32_t whole = vocabulary_find(unigram->vocabulary, run);
    bool as_bytes = whole == NONE;
    for (size_t i = 0; as_bytes && i < run.size; i++)
        as_bytes = unigram->byte_ids[(uint8_t)run.data[i]] != NONE;

    if (!as_bytes)
        array_push(ids, whole != NONE ? whole : unigram->unknown_id);
    for (size_t i = run.size; as_bytes && i > 0; i--)
        array_push(ids, unigram->byte_ids[(uint8_t)run.data[i - 1]]);
}

static void add_best_path(const struct unigram *unigram, struct str word, const struct path *paths,
                          int_array *ids)
{
    const size_t first = ids->count;
    for (size_t at = word.size; at > 0;) {
        const size_t end = at;
        while (at > 0 && paths[at].id == unigram->unknown_id)
            at -= paths[at].size;
        if (at < end) {
            add_unknown(unigram, str_slice(word, at, end), ids);
        } else {
            array_push(ids, paths[at].id);
            at -= paths[at].size;
        }
    }

    for (size_t left = first, right = ids->count; left + 1 < right; left++, right--) {
        const int32_t id = ids->items[left];
        ids->items[left] = ids->items[right - 1];
        ids->items[right - 1] = id;
    }
}

static bool unigram_encode(const void *model, const struct words *words, int_array *ids,
                           struct error *error)
{
    ARRAY(struct path) paths = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < words->ends.count; i++) {
        const struct str word = words_at(words, i);
        array_reserve(&paths, word.size + 1);
        memset(paths.items, 0, (word.size + 1) * sizeof *paths.items);
        for (size_t at = 0; ok && at < word.size; at += unicode_width(word.data[at]))
            ok = extend(model, str_slice(word, at, word.size), paths.items + at, error);
        if (ok)
            add_best_path(model, word, paths.items, ids);
    }
    array_free(&paths);
    return ok;
}

const struct model_kind unigram_kind = {"Unigram", unigram_load, unigram_free, unigram_encode};
