/* Block tables and the prefix cache. A block's key is the SHA-256 of its parent's key and its
 * tokens, with their media, so no prompt can be made to collide with another user's. */
#include "engine/paging.h"

/* The EVP interface would allocate in every step, and take 2 ms to load its providers. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

void paging_init(struct paging *paging)
{
    for (int group = 0; group < paging->limits.cache_groups; group++)
        paging->groups[group] = blocks_create(paging->limits.blocks[group]);
}

void paging_free(struct paging *paging)
{
    for (int group = 0; group < paging->limits.cache_groups; group++)
        blocks_free(paging->groups[group]);
}

void paging_forget(struct paging *paging)
{
    for (int group = 0; group < paging->limits.cache_groups; group++)
        blocks_forget(paging->groups[group]);
}

int paging_blocks_needed(const struct step_limits *limits, int window, int length)
{
    int all = DIVIDE_UP(length, limits->block_size);
    if (window == 0 || window >= length)
        return all;

    /* The window and one step's tokens, which may start anywhere in a block. */
    return MIN_OF(all, DIVIDE_UP(window - 1 + limits->tokens, limits->block_size) + 1);
}

struct pages pages_create(const struct paging *paging, const int32_t *tokens, int length)
{
    int blocks = DIVIDE_UP(length, paging->limits.block_size);
    struct pages pages = {tokens, .uses_cache = paging->prefix_caching,
                          .hashes = memory_resize(NULL, blocks, sizeof *pages.hashes)};
    for (int group = 0; group < paging->limits.cache_groups; group++)
        pages.tables[group] = memory_resize(NULL, blocks, sizeof(int32_t));
    return pages;
}

void pages_free(struct pages *pages)
{
    free(pages->hashes);
    for (int group = 0; group < MAX_CACHE_GROUPS; group++)
        free(pages->tables[group]);
}

static struct block_hash chain(const struct block_hash *parent, const void *bytes, size_t size)
{
    struct block_hash hash;
    SHA256_CTX sha;
    SHA256_Init(&sha);
    SHA256_Update(&sha, parent, sizeof *parent);
    SHA256_Update(&sha, bytes, size);
    SHA256_Final(hash.bytes, &sha);
    return hash;
}

void pages_salt(struct pages *pages, struct str salt)
{
    /* No block has this parent, so no salt can pose as a block. */
    static const struct block_hash parent_of_salts = {{1}};
    pages->root = chain(&parent_of_salts, salt.data, salt.size);
    pages->uses_cache = true;
}

void pages_bind(struct pages *pages, struct str digest)
{
    /* A block's tokens take more bytes than a digest, so neither can pose as the other. */
    pages->root = chain(&pages->root, digest.data, digest.size);
}

static const struct block_hash *hash_of(const struct paging *paging, struct pages *pages, int entry)
{
    int size = paging->limits.block_size;
    for (; pages->hashed <= entry; pages->hashed++) {
        struct block_hash *hash = &pages->hashes[pages->hashed];
        struct str content = STR_OF_ITEMS(pages->tokens + pages->hashed * size, size);
        struct buffer with_media = {0};
        if (pages->media) {
            buffer_append(&with_media, content);
            layout_describe(pages->media, pages->hashed * size, size, &with_media);
            content = buffer_str(&with_media);
        }
        *hash = chain(pages->hashed > 0 ? hash - 1 : &pages->root, content.data, content.size);
        buffer_free(&with_media);
    }
    return &pages->hashes[entry];
}

bool paging_shares(const struct paging *paging, struct pages *a, struct pages *b, int entry)
{
    return a->uses_cache && b->uses_cache &&
           memcmp(hash_of(paging, a, entry), hash_of(paging, b, entry), sizeof a->root) == 0;
}

int paging_first_seen(const struct paging *paging, int group, int length)
{
    int window = paging->windows[group];
    return window ? MAX_OF(length + 1 - window, 0) : 0;
}

/* The table entry that has that token. */
static int first_visible(const struct paging *paging, int group, int length)
{
    return paging_first_seen(paging, group, length) / paging->limits.block_size;
}

/* A prefix serves if every group has the blocks that the next token sees. Counts in blocks. */
static int longest_cached_prefix(const struct paging *paging, struct pages *pages, int limit)
{
    int longest = 0;
    int first_cached[MAX_CACHE_GROUPS] = {0}; /* of the unbroken run that ends here */
    for (int end = 1; end <= limit; end++) {
        bool serves = true;
        for (int group = 0; group < paging->limits.cache_groups; group++) {
            if (blocks_find(paging->groups[group], hash_of(paging, pages, end - 1)) == NO_BLOCK) {
                if (paging->windows[group] == 0)
                    return longest;
                first_cached[group] = end;
            }
            serves &= first_cached[group] <=
                      first_visible(paging, group, end * paging->limits.block_size);
        }
        if (serves)
            longest = end;
    }
    return longest;
}

int paging_reuse(struct paging *paging, struct pages *pages, int length)
{
    if (!pages->uses_cache)
        return 0;
    int size = paging->limits.block_size;
    pages->end = pages->published = longest_cached_prefix(paging, pages, length / size);

    for (int group = 0; group < paging->limits.cache_groups; group++) {
        int32_t *table = pages->tables[group];
        pages->first[group] = first_visible(paging, group, pages->end * size);
        for (int i = 0; i < pages->first[group]; i++)
            table[i] = NO_BLOCK;
        for (int i = pages->first[group]; i < pages->end; i++) {
            table[i] = blocks_find(paging->groups[group], &pages->hashes[i]);
            blocks_share(paging->groups[group], table[i]);
        }
    }
    return pages->end * size;
}

bool paging_has_room(const struct paging *paging, const struct pages *pages, int length)
{
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        int most = paging_blocks_needed(&paging->limits, paging->windows[group], length);
        int to_take = DIVIDE_UP(length, paging->limits.block_size) - pages->end;
        int held = pages->end - pages->first[group];
        if (MIN_OF(to_take, most - held) > blocks_available(paging->groups[group]))
            return false;
    }
    return true;
}

bool paging_grow(struct paging *paging, struct pages *pages, int length)
{
    int end = DIVIDE_UP(length, paging->limits.block_size);
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        if (end - pages->end > blocks_available(paging->groups[group]))
            return false;
    }
    for (; pages->end < end; pages->end++) {
        for (int group = 0; group < paging->limits.cache_groups; group++)
            pages->tables[group][pages->end] = blocks_take(paging->groups[group]);
    }
    return true;
}

void paging_add_tables(const struct paging *paging, const struct pages *pages, struct step *step,
                       struct step_chunk *chunk)
{
    const int entries = DIVIDE_UP(chunk->past + chunk->token_count, paging->limits.block_size);
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        chunk->tables[group] = step->block_count;
        memcpy(step_blocks(step) + step->block_count, pages->tables[group],
               entries * sizeof(int32_t));
        step->block_count += entries;
    }
}

void paging_commit(struct paging *paging, struct pages *pages, int length)
{
    int full = pages->uses_cache ? length / paging->limits.block_size : 0;
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        int32_t *table = pages->tables[group];
        for (int i = MAX_OF(pages->published, pages->first_whole[group]); i < full; i++)
            blocks_publish(paging->groups[group], table[i], hash_of(paging, pages, i));

        int visible = first_visible(paging, group, length);
        for (; pages->first[group] < visible; pages->first[group]++) {
            blocks_release(paging->groups[group], table[pages->first[group]]);
            table[pages->first[group]] = NO_BLOCK;
        }
    }
    pages->published = full;
}

void paging_release(struct paging *paging, struct pages *pages)
{
    /* The last block is the least likely to be shared, so it is the first to be evicted. */
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        for (int i = pages->end - 1; i >= pages->first[group]; i--)
            blocks_release(paging->groups[group], pages->tables[group][i]);
        pages->first[group] = pages->first_whole[group] = 0;
    }
    pages->end = pages->published = 0;
}

struct pages paging_lend(struct paging *paging, const struct pages *pages, int length)
{
    struct pages lent = {.end = DIVIDE_UP(length, paging->limits.block_size)};
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        lent.tables[group] = memory_copy(pages->tables[group], lent.end * sizeof(int32_t));
        lent.first[group] = first_visible(paging, group, length);
        for (int i = lent.first[group]; i < lent.end; i++)
            blocks_share(paging->groups[group], lent.tables[group][i]);
    }
    return lent;
}

bool paging_leap(struct paging *paging, struct pages *pages, int length)
{
    const int size = paging->limits.block_size, end = DIVIDE_UP(length, size);
    bool fits = true;
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        const int visible = first_visible(paging, group, length);
        for (int *first = &pages->first[group]; *first < visible; ++*first) {
            if (*first < pages->end)
                blocks_release(paging->groups[group], pages->tables[group][*first]);
            pages->tables[group][*first] = NO_BLOCK;
        }
        pages->first_whole[group] = DIVIDE_UP(paging_first_seen(paging, group, length), size);
        fits &= end - MAX_OF(visible, pages->end) <= blocks_available(paging->groups[group]);
    }

    for (int group = 0; fits && group < paging->limits.cache_groups; group++) {
        for (int i = MAX_OF(pages->first[group], pages->end); i < end; i++)
            pages->tables[group][i] = blocks_take(paging->groups[group]);
    }
    pages->end = fits ? end : pages->end;
    return fits;
}
