/* The inside of a lexicon.
 *
 * Most tokens are short runs of ordinary characters, and within a string nearly all of those are
 * permitted. So they are set apart in slices, by nested alphabets: small letters, all letters, with
 * the space, with the world's scripts, and with digits and punctuation. Where a grammar takes any
 * text of a slice's alphabet, a ready mask stands for its tokens. The other tokens are the rest. */
#pragma once

#include "text/grammar/lexicon.h"
#include "text/grammar/phrase.h"
#include "text/grammar/symbols.h"

enum {
    SLICES = 5,
    SLICE_WITH_SCRIPTS = 3, /* the first slice with characters beyond ASCII */
    SLICE_LONGEST = 32,     /* the bytes of a slice's longest token */
};

/* The characters beyond ASCII that slices have: all but white space, which patterns single out. */
extern const struct character_range script_ranges[9];

/* Nodes lie in depth-first order. A second token with the same bytes is a further sibling. */
struct trie_node {
    int32_t token;
    uint32_t end;   /* the index after its descendants */
    uint16_t depth; /* how many bytes come before its own */
    uint8_t byte;
    bool has_token;
};

struct trie {
    ARRAY(struct trie_node) nodes;
    uint32_t starts[BYTES + 1]; /* of the nodes under each first byte */
};

struct slice {
    struct symbols ascii;  /* its alphabet within ASCII */
    struct symbols starts; /* the first bytes of all its characters */
    uint32_t *masks;       /* [SLICE_LONGEST][mask words]: its tokens of at most i + 1 characters */
};

struct lexicon {
    int size;
    size_t longest; /* in bytes */

    struct buffer bytes; /* of all tokens, with special ones as they are spelled */
    size_t *starts;      /* [size + 1] */
    bool *is_special;    /* [size] */
    int_array specials;

    struct slice slices[SLICES];
    struct trie tries[SLICES + 1]; /* the last is the rest */
};

static inline struct str lexicon_bytes(const struct lexicon *lexicon, int32_t token)
{
    const size_t start = lexicon->starts[token];
    return (struct str){lexicon->bytes.data + start, lexicon->starts[token + 1] - start};
}

static inline void mask_add(uint32_t *mask, int32_t token)
{
    mask[token / 32] |= 1u << (token % 32);
}
