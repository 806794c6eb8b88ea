/* Counts references to blocks, and keeps the unheld ones in the order of their reuse. */
#include "engine/blocks.h"

#include <assert.h>
#include <string.h>
#include <sys/queue.h>

#include "base/memory.h"

struct block {
    struct block_hash hash;
    bool cached;
    int holders;
    TAILQ_ENTRY(block) in_unheld;
    LIST_ENTRY(block) in_bucket;
};

LIST_HEAD(bucket, block);

struct blocks {
    struct block *items;
    struct bucket *buckets; /* as many as blocks */
    int count, available;
    int touched;                /* blocks from here on have never been taken */
    TAILQ_HEAD(, block) unheld; /* those that are not cached, and then the oldest first */
};

struct blocks *blocks_create(int count)
{
    struct blocks *blocks = memory_alloc(1, sizeof *blocks);
    blocks->items = memory_alloc(count, sizeof *blocks->items);
    blocks->buckets = memory_alloc(count, sizeof *blocks->buckets);
    blocks->count = blocks->available = count;
    TAILQ_INIT(&blocks->unheld);
    return blocks;
}

void blocks_free(struct blocks *blocks)
{
    free(blocks->items);
    free(blocks->buckets);
    free(blocks);
}

int blocks_available(const struct blocks *blocks)
{
    return blocks->available;
}

int blocks_take(struct blocks *blocks)
{
    assert(blocks->available > 0);
    struct block *block = TAILQ_FIRST(&blocks->unheld);
    if (!block || (block->cached && blocks->touched < blocks->count))
        block = &blocks->items[blocks->touched++];
    else
        TAILQ_REMOVE(&blocks->unheld, block, in_unheld);

    if (block->cached)
        LIST_REMOVE(block, in_bucket);
    block->cached = false;
    block->holders = 1;
    blocks->available--;
    return (int)(block - blocks->items);
}

void blocks_share(struct blocks *blocks, int block)
{
    struct block *shared = &blocks->items[block];
    assert(shared->cached || shared->holders > 0);
    if (shared->holders++ > 0)
        return;
    TAILQ_REMOVE(&blocks->unheld, shared, in_unheld);
    blocks->available--;
}

void blocks_release(struct blocks *blocks, int block)
{
    struct block *released = &blocks->items[block];
    assert(released->holders > 0);
    if (--released->holders > 0)
        return;
    if (released->cached)
        TAILQ_INSERT_TAIL(&blocks->unheld, released, in_unheld);
    else
        TAILQ_INSERT_HEAD(&blocks->unheld, released, in_unheld);
    blocks->available++;
}

static struct bucket *bucket_of(const struct blocks *blocks, const struct block_hash *hash)
{
    uint64_t bits;
    memcpy(&bits, hash->bytes, sizeof bits);
    return &blocks->buckets[bits % (uint64_t)blocks->count];
}

void blocks_publish(struct blocks *blocks, int block, const struct block_hash *hash)
{
    struct block *published = &blocks->items[block];
    if (blocks_find(blocks, hash) != NO_BLOCK)
        return;
    assert(published->holders > 0 && !published->cached);
    published->hash = *hash;
    published->cached = true;
    LIST_INSERT_HEAD(bucket_of(blocks, hash), published, in_bucket);
}

int blocks_find(const struct blocks *blocks, const struct block_hash *hash)
{
    const struct block *block;
    LIST_FOREACH (block, bucket_of(blocks, hash), in_bucket) {
        if (memcmp(&block->hash, hash, sizeof *hash) == 0)
            return (int)(block - blocks->items);
    }
    return NO_BLOCK;
}

void blocks_forget(struct blocks *blocks)
{
    for (struct block *block = blocks->items; block < blocks->items + blocks->touched; block++) {
        if (block->cached)
            LIST_REMOVE(block, in_bucket);
        block->cached = false;
    }
}
