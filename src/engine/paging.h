/* Gives sequences their blocks in every cache group, and finds the prefixes that they share. */
#pragma once

#include "backend/step.h"
#include "base/str.h"
#include "engine/blocks.h"
#include "media/layout.h"

struct paging {
    struct step_limits limits;
    int windows[MAX_CACHE_GROUPS]; /* 0 for none */
    bool prefix_caching;
    struct blocks *groups[MAX_CACHE_GROUPS];
};

/* What one sequence holds. */
struct pages {
    const int32_t *tokens;            /* the sequence's own */
    const struct media_layout *media; /* likewise, or NULL */

    /* Entry i is for the tokens from i * block_size on. Entries [first, end) are held. */
    int32_t *tables[MAX_CACHE_GROUPS];
    int first[MAX_CACHE_GROUPS], end;

    bool uses_cache;
    struct block_hash root; /* stands before the first block */
    struct block_hash *hashes;
    int hashed, published;             /* in blocks */
    int first_whole[MAX_CACHE_GROUPS]; /* a block before it may lack tokens behind the window */
};

/* Completes a struct whose other fields are set. */
void paging_init(struct paging *paging);
void paging_free(struct paging *paging);

/* Empties the prefix cache. */
void paging_forget(struct paging *paging);

/* The most blocks that a sequence of `length` tokens holds in a group with that window. */
int paging_blocks_needed(const struct step_limits *limits, int window, int length);

/* Empty tables for a sequence of up to `length` tokens. Release the blocks before freeing. */
struct pages pages_create(const struct paging *paging, const int32_t *tokens, int length);
void pages_free(struct pages *pages);

/* New pages then use the cache, but share only with those that were given the same salt. */
void pages_salt(struct pages *pages, struct str salt);

/* After any salt: new pages then share only with those whose adapter has the same digest. */
void pages_bind(struct pages *pages, struct str digest);

/* Whether two sequences would share their blocks up to and with `entry`, which both have filled. */
bool paging_shares(const struct paging *paging, struct pages *a, struct pages *b, int entry);

/* Makes empty tables hold the longest cached prefix within `length` tokens. Returns its length. */
int paging_reuse(struct paging *paging, struct pages *pages, int length);

/* Whether the available blocks would take the sequence to `length` tokens, step by step. */
bool paging_has_room(const struct paging *paging, const struct pages *pages, int length);

/* Takes the blocks for `length` tokens in every group, or else none. */
bool paging_grow(struct paging *paging, struct pages *pages, int length);

/* Gives a chunk, whose tokens are set and have their blocks, its tables in the step. */
void paging_add_tables(const struct paging *paging, const struct pages *pages, struct step *step,
                       struct step_chunk *chunk);

/* The first `length` tokens are computed for good: caches their full blocks, and releases the
 * blocks that have fallen behind a window. */
void paging_commit(struct paging *paging, struct pages *pages, int length);

void paging_release(struct paging *paging, struct pages *pages);

/* The first token that the one after `length` others can see. */
int paging_first_seen(const struct paging *paging, int group, int length);

/* New pages that only hold again those blocks of `pages` which the token after `length` others
 * sees. They must not be behind a window yet. */
struct pages paging_lend(struct paging *paging, const struct pages *pages, int length);

/* Leaps to `length` tokens, of which something else will fill in those that the next one sees.
 * After a failure, for lack of blocks, the pages can only be released. */
bool paging_leap(struct paging *paging, struct pages *pages, int length);
