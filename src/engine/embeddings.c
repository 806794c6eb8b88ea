/* A tree of entries, and a list of those that may be evicted. */
#include "engine/embeddings.h"

#define OPENSSL_SUPPRESS_DEPRECATED /* as in paging.c */
#include <openssl/sha.h>
#include <search.h>

#include "engine/adapter.h"

/* An entry begins with its key. */
static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, ITEM_DIGEST_SIZE);
}

static size_t bytes_of(const struct embedding *embedding)
{
    return sizeof *embedding + sizeof(float) * embedding->tokens * embedding->width;
}

static void destroy(struct embeddings *embeddings, struct embedding *embedding)
{
    tdelete(embedding, &embeddings->tree, compare_keys);
    free(embedding->rows);
    free(embedding);
}

static void unlist(struct embeddings *embeddings, struct embedding *embedding)
{
    TAILQ_REMOVE(&embeddings->unheld, embedding, in_unheld);
    embeddings->bytes -= bytes_of(embedding);
}

static void shrink_to(struct embeddings *embeddings, size_t bytes)
{
    for (struct embedding *oldest = TAILQ_FIRST(&embeddings->unheld), *next;
         oldest && embeddings->bytes > bytes; oldest = next) {
        next = TAILQ_NEXT(oldest, in_unheld);
        unlist(embeddings, oldest);
        destroy(embeddings, oldest);
    }
}

void embeddings_init(struct embeddings *embeddings)
{
    TAILQ_INIT(&embeddings->unheld);
}

void embeddings_forget(struct embeddings *embeddings)
{
    shrink_to(embeddings, 0);
}

static void make_key(const struct engine_request *request, const struct media_item *item,
                     uint8_t *key)
{
    const struct adapter *adapter = request->adapter;
    const bool is_adapted = adapter && adapter->tower_weights[media_tower_of(item->kind)];
    SHA256_CTX sha;
    SHA256_Init(&sha);
    SHA256_Update(&sha, item->digest, ITEM_DIGEST_SIZE);
    SHA256_Update(&sha, adapter_key(is_adapted ? adapter : NULL), ADAPTER_DIGEST_SIZE);
    SHA256_Update(&sha, request->cache_salt.data, request->cache_salt.size);
    SHA256_Final(key, &sha);
}

struct embedding *embeddings_hold(struct embeddings *embeddings,
                                  const struct engine_request *request, int item)
{
    const struct media_item *content = &request->media->items.items[item];
    struct embedding *fresh = memory_alloc(1, sizeof *fresh);
    *fresh = (struct embedding){.tokens = content->tokens, .width = embeddings->width};
    make_key(request, content, fresh->key);
    struct embedding **node = tsearch(fresh, &embeddings->tree, compare_keys);
    if (!node)
        memory_exhausted();

    struct embedding *embedding = *node;
    if (embedding != fresh) {
        free(fresh);
        if (embedding->holders == 0)
            unlist(embeddings, embedding);
    }
    embedding->holders++;
    return embedding;
}

void embeddings_release(struct embeddings *embeddings, struct embedding *embedding)
{
    if (--embedding->holders > 0)
        return;
    if (embedding->tokens_done == 0 || bytes_of(embedding) > embeddings->max_bytes) {
        destroy(embeddings, embedding);
        return;
    }
    TAILQ_INSERT_TAIL(&embeddings->unheld, embedding, in_unheld);
    embeddings->bytes += bytes_of(embedding);
    shrink_to(embeddings, embeddings->max_bytes);
}
