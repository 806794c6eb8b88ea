/* Builds the tree one level at a time, as a radix sort of the tokens. */
#include "text/tokenizer/trie.h"

enum {
    MAX_TOKEN_SIZE = 1024,
    FEW_TOKENS = 24, /* which are sorted faster by insertion than by counting */
};

/* A token on its way down the tree. */
struct token {
    uint32_t next, end; /* its remaining bytes, in the vocabulary's spellings */
    int32_t id;
    int32_t node; /* that its bytes so far lead to */
    uint8_t byte; /* at `next` */
};

static void sort_by_insertion(struct token *tokens, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        const struct token token = tokens[i];
        size_t at = i;
        for (; at > 0 && tokens[at - 1].byte > token.byte; at--)
            tokens[at] = tokens[at - 1];
        tokens[at] = token;
    }
}

static void sort_by_counting(struct token *tokens, size_t count)
{
    uint32_t starts[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++)
        starts[tokens[i].byte + 1]++;
    for (size_t byte = 1; byte <= UINT8_MAX; byte++)
        starts[byte] += starts[byte - 1];

    struct token *unsorted = memory_copy(tokens, count * sizeof *tokens);
    for (size_t i = 0; i < count; i++)
        tokens[starts[unsorted[i].byte]++] = unsorted[i];
    free(unsorted);
}

static void add_node(struct trie *trie, uint8_t byte)
{
    array_push(&trie->nodes, (struct trie_node){.id = -1});
    array_push(&trie->bytes, byte);
}

/* Moves tokens that share a node on to its children, which it makes. */
static void branch(struct trie *trie, struct token *tokens, size_t count)
{
    if (count <= FEW_TOKENS)
        sort_by_insertion(tokens, count);
    else
        sort_by_counting(tokens, count);

    for (size_t i = 0; i < count; i++) {
        if (i == 0 || tokens[i].byte != tokens[i - 1].byte)
            add_node(trie, tokens[i].byte);
        tokens[i].node = (int32_t)trie->nodes.count - 1;
        tokens[i].next++;
    }
}

/* Gives the tokens that have ended to their nodes, and returns how many others are left. */
static size_t settle(struct trie *trie, const char *spellings, struct token *tokens, size_t count)
{
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        struct token token = tokens[i];
        if (token.next == token.end) {
            trie->nodes.items[token.node].id = token.id;
        } else {
            token.byte = (uint8_t)spellings[token.next];
            tokens[left++] = token;
        }
    }
    return left;
}

bool trie_build(struct trie *trie, const struct vocabulary *vocabulary, struct error *error)
{
    if (vocabulary->longest > MAX_TOKEN_SIZE)
        return error_fail(error, ERROR_TOO_LARGE, "a token is longer than %d bytes",
                          MAX_TOKEN_SIZE);

    size_t count = vocabulary->entries.count;
    struct token *tokens = memory_alloc(count, sizeof *tokens);
    for (size_t i = 0; i < count; i++) {
        const struct vocabulary_entry entry = vocabulary->entries.items[i];
        tokens[i] = (struct token){entry.offset, entry.offset + entry.size, entry.id, TRIE_ROOT};
    }

    add_node(trie, 0);
    for (int32_t node = TRIE_ROOT; (size_t)node < trie->nodes.count;) {
        count = settle(trie, vocabulary->spellings.data, tokens, count);
        const int32_t level_end = (int32_t)trie->nodes.count;
        for (size_t end = 0; node < level_end; node++) {
            const size_t start = end;
            while (end < count && tokens[end].node == node)
                end++;
            trie->nodes.items[node].children = (int32_t)trie->nodes.count;
            branch(trie, tokens + start, end - start);
        }
    }
    array_push(&trie->nodes, (struct trie_node){.id = -1, .children = (int32_t)trie->bytes.count});
    free(tokens);
    return true;
}

void trie_free(struct trie *trie)
{
    array_free(&trie->nodes);
    array_free(&trie->bytes);
}
