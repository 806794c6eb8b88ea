/* The blocks of one cache group: who holds them, and which are in the prefix cache. Blocks are
 * only numbers here; the back end owns their memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    NO_BLOCK = -1
};

/* Names a full block's tokens, and all the tokens before them. */
struct block_hash {
    uint8_t bytes[32];
};

struct blocks;

struct blocks *blocks_create(int count);
void blocks_free(struct blocks *blocks);

/* How many nobody holds, be they cached or not. */
int blocks_available(const struct blocks *blocks);

/* Holds an available block. One that was used before and is not cached comes first, since its
 * memory is committed; then a new one; then the cached one that was released longest ago. */
int blocks_take(struct blocks *blocks);

/* Holds once more a block that is held, or that blocks_find gave. */
void blocks_share(struct blocks *blocks, int block);
void blocks_release(struct blocks *blocks, int block);

/* Enters a held block into the prefix cache, unless another block has that hash already. */
void blocks_publish(struct blocks *blocks, int block, const struct block_hash *hash);

/* The cached block with that hash, or NO_BLOCK. */
int blocks_find(const struct blocks *blocks, const struct block_hash *hash);

/* Takes every block out of the prefix cache. */
void blocks_forget(struct blocks *blocks);
