/* What the towers have made of items, by content. An entry stays while a sequence holds it, and
 * after that for as long as there is room. For the engine's thread. */
#pragma once

#include <sys/queue.h>

#include "engine/engine.h"

struct embedding {
    uint8_t key[ITEM_DIGEST_SIZE];
    int tokens, width;
    float *rows;     /* [tokens][width], as the tower gives them; NULL before its first piece */
    int pieces_done; /* these two are the towers' to count up */
    int tokens_done;
    int holders;
    TAILQ_ENTRY(embedding) in_unheld;
};

struct embeddings {
    int width;
    size_t max_bytes; /* of the entries that nobody holds */
    size_t bytes;
    void *tree;
    TAILQ_HEAD(, embedding) unheld; /* the least recently used comes first */
};

void embeddings_init(struct embeddings *embeddings);

/* Drops the entries that nobody holds. */
void embeddings_forget(struct embeddings *embeddings);

static inline bool embedding_is_whole(const struct embedding *embedding)
{
    return embedding->tokens_done == embedding->tokens;
}

/* Finds the entry for one of a request's items, or else makes an empty one. Requests share entries
 * as they share prefixes, but for adapters that leave the tower as it is. */
struct embedding *embeddings_hold(struct embeddings *embeddings,
                                  const struct engine_request *request, int item);
void embeddings_release(struct embeddings *embeddings, struct embedding *embedding);
