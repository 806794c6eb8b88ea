/* BERT's model: walks the vocabulary's tree from its root for a word's first token, and from the
 * node of "##" for the others. */
#include "text/tokenizer/model.h"
#include "text/tokenizer/trie.h"
#include "text/tokenizer/unicode.h"

struct wordpiece {
    struct trie trie;
    int32_t inner_root; /* where the prefix of a word's later tokens leads, or TRIE_NONE */
    int32_t unknown_id;
    size_t max_characters; /* a longer word is unknown */
};

static void wordpiece_free(void *model)
{
    struct wordpiece *wordpiece = model;
    trie_free(&wordpiece->trie);
    free(wordpiece);
}

static void *wordpiece_load(const struct document *document, const struct vocabulary *vocabulary,
                            struct error *error)
{
    const struct component model = {json_object_get(document->root, "model"), error};
    const struct str unknown = component_string(model, "unk_token");
    const struct str prefix = component_string(model, "continuing_subword_prefix");
    const char *limit = "max_input_chars_per_word";

    struct wordpiece *wordpiece = memory_alloc(1, sizeof *wordpiece);
    wordpiece->max_characters = component_number(json_object_get(model.json, limit), limit, error);
    wordpiece->unknown_id = vocabulary_find(vocabulary, unknown);
    if (wordpiece->unknown_id < 0)
        error_set(error, ERROR_INVALID, "the unknown token \"%.*s\" is not in the vocabulary",
                  STR_ARGS(unknown));
    if (error->kind || !trie_build(&wordpiece->trie, vocabulary, error)) {
        wordpiece_free(wordpiece);
        return NULL;
    }

    wordpiece->inner_root = TRIE_ROOT;
    for (size_t i = 0; i < prefix.size && wordpiece->inner_root != TRIE_NONE; i++)
        wordpiece->inner_root = trie_step(&wordpiece->trie, wordpiece->inner_root, prefix.data[i]);
    return wordpiece;
}

static bool is_too_long(const struct wordpiece *wordpiece, struct str word)
{
    if (word.size <= wordpiece->max_characters)
        return false;
    size_t characters = 0;
    for (size_t i = 0; i < word.size; i++)
        characters += !unicode_is_continuation(word.data[i]);
    return characters > wordpiece->max_characters;
}

/* The id of the longest token below `node` at `*offset`, which moves past it; or -1. */
static int32_t take_longest(const struct trie *trie, int32_t node, struct str word, size_t *offset)
{
    int32_t id = -1;
    for (size_t at = *offset; at < word.size && node != TRIE_NONE;) {
        node = trie_step(trie, node, word.data[at++]);
        if (node != TRIE_NONE && trie->nodes.items[node].id >= 0) {
            id = trie->nodes.items[node].id;
            *offset = at;
        }
    }
    return id;
}

/* Whether tokens cover the whole word. */
static bool cut_word(const struct wordpiece *wordpiece, struct str word, int_array *ids)
{
    for (size_t at = 0; at < word.size;) {
        const int32_t root = at == 0 ? TRIE_ROOT : wordpiece->inner_root;
        const int32_t id = take_longest(&wordpiece->trie, root, word, &at);
        if (id < 0)
            return false;
        array_push(ids, id);
    }
    return true;
}

static bool wordpiece_encode(const void *model, const struct words *words, int_array *ids,
                             struct error *error)
{
    (void)error;
    const struct wordpiece *wordpiece = model;
    for (size_t i = 0; i < words->ends.count; i++) {
        const struct str word = words_at(words, i);
        const size_t count_before = ids->count;
        if (is_too_long(wordpiece, word) || !cut_word(wordpiece, word, ids)) {
            ids->count = count_before;
            array_push(ids, wordpiece->unknown_id);
        }
    }
    return true;
}

const struct model_kind wordpiece_kind = {"WordPiece", wordpiece_load, wordpiece_free,
                                          wordpiece_encode};
