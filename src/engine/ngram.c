/* Hash chains over a sequence's tokens, as in a compressor. */
#include "engine/ngram.h"

enum {
    HASH_BITS = 13,
    MOST_CANDIDATES = 32, /* in one chain */
};

/* The chain of a common token is too long to search, and that of three misses a fresh start. */
static const int orders[NGRAM_ORDERS] = {3, 1};

static int32_t *chain_before(const struct ngrams *ngrams, int order, const int32_t *tokens,
                             int place)
{
    uint32_t hash = 0;
    for (int i = MAX_OF(place - orders[order], 0); i < place; i++)
        hash = (hash + (uint32_t)tokens[i] + 1) * 0x9E3779B1U;
    return &ngrams->latest[order << HASH_BITS | hash >> (32 - HASH_BITS)];
}

static void index_places(struct ngrams *ngrams, const int32_t *tokens, int count)
{
    if (!ngrams->latest)
        ngrams->latest = memory_alloc(NGRAM_ORDERS << HASH_BITS, sizeof *ngrams->latest);
    array_reserve(&ngrams->earlier, count);
    for (int place = (int)ngrams->earlier.count; place < count; place++) {
        for (int order = 0; order < NGRAM_ORDERS; order++) {
            int32_t *latest = chain_before(ngrams, order, tokens, place);
            ngrams->earlier.items[place].of[order] = *latest;
            *latest = place;
        }
    }
    ngrams->earlier.count = count;
}

static void consider(struct ngram_match *best, const int32_t *tokens, int count, int place,
                     int longest)
{
    int length = 0;
    while (length < MIN_OF(place, longest) &&
           tokens[place - 1 - length] == tokens[count - 1 - length])
        length++;
    if (length > best->length)
        *best = (struct ngram_match){length, place};
}

struct ngram_match ngrams_find(struct ngrams *ngrams, const int32_t *tokens, int count, int longest)
{
    index_places(ngrams, tokens, count);
    struct ngram_match best = {0};
    if (ngrams->distance > 0)
        consider(&best, tokens, count, count - ngrams->distance, longest);
    for (int order = 0; order < NGRAM_ORDERS; order++) {
        int place = *chain_before(ngrams, order, tokens, count);
        for (int i = 0; i < MOST_CANDIDATES && place > 0 && best.length < longest; i++) {
            consider(&best, tokens, count, place, longest);
            place = ngrams->earlier.items[place].of[order];
        }
    }
    if (best.length > 0)
        ngrams->distance = count - best.next;
    return best;
}

void ngrams_free(struct ngrams *ngrams)
{
    free(ngrams->latest);
    array_free(&ngrams->earlier);
}
