/* Makes a mask: whole slices where the grammar allows, and a walk of the other tries. The walk
 * builds a table of the stacks that it meets, so nearly every node of a trie costs one look-up. */
#include "text/grammar/masks.h"

#include <assert.h>

enum {
    DEAD = 0, /* the row of NO_STACK */
    UNKNOWN = UINT16_MAX,

    /* Of the allowance, which so also bounds the number of rows. */
    COST_OF_A_ROW = 64,
    COST_OF_FILLING = 8,

    /* A mask is kept if it took more than copying it would: so many nodes and units of work. */
    WORTH_KEEPING = 2000,
};

struct row {
    uint16_t next[BYTES];
};

struct walk {
    struct stacks *stacks;
    const struct lexicon *lexicon;
    ARRAY(struct row) rows;
    int_array row_stacks; /* [rows] */
    uint16_t *path;       /* [longest token + 1]: the row after so many bytes */
    uint32_t *mask;
    size_t nodes_passed;
};

static uint16_t row_of(struct walk *walk, stack of)
{
    struct stack_facts *facts = &walk->stacks->facts.items[of];
    if (facts->walk != walk->stacks->walks) {
        assert(walk->rows.count < UNKNOWN);
        walk->stacks->allowance -= COST_OF_A_ROW;
        facts->walk = walk->stacks->walks;
        facts->row = (uint16_t)walk->rows.count;
        array_reserve(&walk->rows, walk->rows.count + 1);
        memset(&walk->rows.items[walk->rows.count++], 0xFF, sizeof(struct row));
        array_push(&walk->row_stacks, of);
    }
    return facts->row;
}

/* Fills in where a byte leads, and the others that are like it. */
static __attribute__((noinline)) uint16_t learn(struct walk *walk, uint16_t from, uint8_t byte)
{
    struct symbols alike;
    const uint16_t to =
        row_of(walk, stacks_step(walk->stacks, walk->row_stacks.items[from], byte, &alike));
    walk->stacks->allowance -= COST_OF_FILLING;

    for (int word = 0; word < BYTES / 32; word++) {
        uint16_t *next = walk->rows.items[from].next + 32 * word;
        if (alike.words[word] == UINT32_MAX) {
            for (int i = 0; i < 32; i++)
                next[i] = to;
        } else {
            for (uint32_t bits = alike.words[word]; bits; bits &= bits - 1)
                next[__builtin_ctz(bits)] = to;
        }
    }
    return to;
}

static void walk_nodes(struct walk *walk, const struct trie_node *nodes, uint32_t at, uint32_t end)
{
    const struct row *rows = walk->rows.items;
    uint16_t *path = walk->path;
    uint32_t *mask = walk->mask;
    size_t passed = 0;
    while (at < end) {
        const struct trie_node node = nodes[at];
        uint16_t row = rows[path[node.depth]].next[node.byte];
        if (row == UNKNOWN) {
            row = learn(walk, path[node.depth], node.byte);
            rows = walk->rows.items;
        }
        if (row == DEAD) {
            at = node.end;
            continue;
        }
        path[node.depth + 1] = row;
        mask[(uint32_t)node.token / 32] |= (uint32_t)node.has_token << ((uint32_t)node.token % 32);
        at++;
        passed++;
    }
    walk->nodes_passed += passed;
}

static void walk_trie(struct walk *walk, const struct trie *trie, const struct symbols *first)
{
    for (int word = 0; word < BYTES / 32; word++) {
        for (uint32_t bits = first->words[word]; bits; bits &= bits - 1) {
            const int byte = 32 * word + __builtin_ctz(bits);
            walk_nodes(walk, trie->nodes.items, trie->starts[byte], trie->starts[byte + 1]);
        }
    }
}

struct outlook {
    struct symbols first; /* no other symbol can come next */
    int sweep;            /* all tokens of so many slices can */
};

static struct outlook look_ahead(struct stacks *stacks, stack from)
{
    const struct program *program = stacks->program;
    const struct frames tops = stacks_tops(stacks, from);
    struct outlook outlook = {0};
    for (size_t i = 0; i < tops.count; i++) {
        const struct frame top = tops.items[i];
        symbols_add_all(&outlook.first, program_first(program, top.node));
        const int sweep = program_sweep(program, &program->nodes.items[top.node], top.count);
        outlook.sweep = MAX_OF(outlook.sweep, sweep);
    }
    return outlook;
}

/* Near the end of a string's room, a slice's tokens are permitted up to some length and no further.
 * Returns that length in characters, or 0 if it is not as simple as that. */
static int32_t room_for_slice(struct walk *walk, stack from, int slice)
{
    const struct node *nodes = walk->stacks->program->nodes.items;
    const struct frames frames = stacks_frames(walk->stacks, from);
    int32_t room = 0;
    for (size_t i = 0; i < frames.count; i++) {
        const struct frame frame = frames.items[i];
        const struct node *node = &nodes[frame.node];
        if (node->kind != NODE_REPEAT || node->sweep <= slice ||
            !nodes[node->repeat.part].is_single)
            return 0;
        const struct outlook after = look_ahead(walk->stacks, frame.below);
        if (symbols_meet(&after.first, &walk->lexicon->slices[slice].starts))
            return 0;
        room = MAX_OF(room, node->most - frame.count);
    }
    return MIN_OF(room, SLICE_LONGEST);
}

static void add_mask(uint32_t *restrict mask, const uint32_t *restrict more, size_t words)
{
    for (size_t i = 0; i < words; i += 2) {
        mask[i] |= more[i];
        mask[i + 1] |= more[i + 1];
    }
}

static void add_tokens(struct walk *walk, stack from)
{
    const struct lexicon *lexicon = walk->lexicon;
    const size_t words = mask_words(lexicon->size);
    const struct outlook outlook = look_ahead(walk->stacks, from);
    for (int i = 0; i < SLICES; i++) {
        const int32_t room = i < outlook.sweep ? SLICE_LONGEST : room_for_slice(walk, from, i);
        if (room > 0)
            add_mask(walk->mask, lexicon->slices[i].masks + (room - 1) * words, words);
        else
            walk_trie(walk, &lexicon->tries[i], &outlook.first);
    }
    walk_trie(walk, &lexicon->tries[SLICES], &outlook.first);

    const struct program *program = walk->stacks->program;
    for (size_t i = 0; i < program->markers.count; i++) {
        if (symbols_have(&outlook.first, program->markers.items[i].symbol))
            mask_add(walk->mask, program->markers.items[i].token);
    }
}

bool masks_make(struct stacks *stacks, const struct lexicon *lexicon, stack from, uint32_t *mask)
{
    const size_t size = mask_words(lexicon->size) * sizeof *mask;
    if (stacks->facts.items[from].is_too_dear)
        return false;
    if (stacks->facts.items[from].mask) {
        memcpy(mask, stacks->facts.items[from].mask, size);
        return true;
    }

    const int64_t allowance = stacks->allowance;
    struct walk walk = {stacks, lexicon, .mask = memset(mask, 0, size)};
    walk.path = memory_alloc(lexicon->longest + 1, sizeof *walk.path);
    stacks->walks++;
    row_of(&walk, NO_STACK);
    walk.path[0] = row_of(&walk, from);
    add_tokens(&walk, from);
    array_free(&walk.rows);
    array_free(&walk.row_stacks);
    free(walk.path);

    stacks->facts.items[from].is_too_dear = stacks->allowance < 0;
    if (stacks->allowance < 0)
        return false;
    if (walk.nodes_passed + (allowance - stacks->allowance) > WORTH_KEEPING) {
        stacks->facts.items[from].mask = memory_copy(mask, size);
        stacks->mask_bytes += size;
    }
    return true;
}
