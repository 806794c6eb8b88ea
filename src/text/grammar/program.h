/* A grammar as matchers read it: the phrases that its root needs, as nodes over bytes. Rules and
 * characters are gone, and a node comes after every node that it can begin with. */
#pragma once

#include "text/grammar/automaton.h"
#include "text/grammar/interner.h"
#include "text/grammar/tries.h"

enum node_kind {
    NODE_CHOICE,
    NODE_SEQUENCE,
    NODE_REPEAT,
    NODE_STATE,  /* of an automaton, whose states are neighbouring nodes */
    NODE_SYMBOL, /* one of its `first` */
};

struct node {
    uint8_t kind;
    bool is_nullable; /* for a state: whether it accepts, once it has counted to `least` */

    /* Facts that let a mask take whole slices. They may err toward false and 0. */
    bool is_single;   /* a text of it that begins with a slice's character is just that character */
    bool has_scripts; /* each of script_ranges is a text of it */
    uint8_t sweep;    /* its texts can begin with any token of so many slices, if counts allow */

    int32_t first; /* in `sets`: it can begin with no other symbols */
    int32_t least, most;
    union {
        struct {
            int32_t start, count; /* in `parts` */
        } choice;
        struct {
            int32_t head, tail;
        } sequence;
        struct {
            int32_t part;
        } repeat;
        struct {
            int32_t machine, number;
        } state;
    };
};

/* An automaton whose labels are nodes. */
struct machine {
    struct automaton automaton;
    int32_t longest_distance; /* of any state from an end, of those that have one */
    int32_t worst_excess;     /* the same over all rows of `excess`; may be NEVER */
};

struct marker {
    int32_t token, symbol;
};

struct program {
    ARRAY(struct node) nodes; /* node 0 matches nothing */
    int32_t root;
    int_array parts;
    struct interner sets; /* of symbols */
    ARRAY(struct machine) machines;
    ARRAY(struct marker) markers;
};

/* Fills a `{0}` program, which must be freed even on failure. The cause is in the book. */
bool program_compile(struct program *program, struct phrasebook *book, phrase root,
                     const struct lexicon *lexicon);

size_t program_bytes(const struct program *program);
void program_free(struct program *program);

static inline const struct symbols *program_set(const struct program *program, size_t set)
{
    return (const struct symbols *)(program->sets.words.items + set * SYMBOL_WORDS);
}

static inline const struct symbols *program_first(const struct program *program, int32_t node)
{
    return program_set(program, program->nodes.items[node].first);
}

/* From here on, a repeat or a state has counted to `count`. For other nodes it is 0. */
static inline bool node_can_end(const struct node *node, int32_t count)
{
    return node->kind == NODE_REPEAT ? count >= node->least
                                     : node->is_nullable && count >= node->least;
}

/* How much further it can surely count, whatever it reads. */
int32_t program_room(const struct program *program, const struct node *node, int32_t count);

static inline int program_sweep(const struct program *program, const struct node *node,
                                int32_t count)
{
    return node->sweep > 0 && program_room(program, node, count) >= SLICE_LONGEST ? node->sweep : 0;
}
