/* The spellings of a vocabulary as a tree of bytes, to find every token that a text begins with. */
#pragma once

#include "text/tokenizer/vocabulary.h"

enum {
    TRIE_ROOT = 0,
    TRIE_NONE = -1,
};

struct trie_node {
    int32_t id;       /* of the token that ends here, or -1 */
    int32_t children; /* the index of the first; they end where the next node's begin */
};

/* Starts as `{0}`. */
struct trie {
    ARRAY(struct trie_node) nodes; /* level by level, and one more to close the last */
    ARRAY(uint8_t) bytes;          /* the byte that leads to each node */
};

/* Refuses tokens so long that a walk from each position of a text would not count as linear. */
bool trie_build(struct trie *trie, const struct vocabulary *vocabulary, struct error *error);
void trie_free(struct trie *trie);

/* The child of `node` that `byte` leads to, or TRIE_NONE. */
static inline int32_t trie_step(const struct trie *trie, int32_t node, char byte)
{
    const int32_t first = trie->nodes.items[node].children;
    const int32_t count = trie->nodes.items[node + 1].children - first;
    const uint8_t *found = memchr(trie->bytes.items + first, (uint8_t)byte, count);
    return found ? (int32_t)(found - trie->bytes.items) : TRIE_NONE;
}
