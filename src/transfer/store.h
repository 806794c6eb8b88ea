/* One rank's KV cache, under names that mean the same in every server. */
#pragma once

#include "transfer/protocol.h"

struct tile_name {
    int32_t head; /* in the whole model, as on a card */
    int32_t tile; /* in the prompt */
};

struct store {
    const struct backend *backend;
    int groups, tiles_per_block;
    size_t tile_bytes[MAX_CACHE_GROUPS];

    int head_count; /* of the whole model */
    struct stored_head {
        bool is_here;
        int group, index;
    } * heads;
};

struct store store_create(const struct backend *backend, const struct step_limits *limits);
void store_free(struct store *store);

/* Appends a card with these heads. */
void store_write_card(const struct store *store, struct str address, struct buffer *card);

/* Moves a holding with its tables off the front of an order. The caller frees it. */
struct holding *store_take_holding(const struct store *store, struct str *order);

/* False unless that tile is on this rank, and part of the holding. */
bool store_find(const struct store *store, const struct holding *holding, struct tile_name name,
                struct cache_tile *tile);
