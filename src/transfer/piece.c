/* Copies a piece's tiles out of one cache, and into another. */
#include "transfer/piece.h"

size_t piece_limit(const struct store *store)
{
    size_t tiles = PIECE_BYTES;
    for (int group = 0; group < store->groups; group++)
        tiles = MAX_OF(tiles, store->tile_bytes[group]);
    return sizeof(struct piece) + PIECE_TILES * sizeof(struct tile_name) + tiles;
}

struct contents {
    struct piece piece;
    struct cache_tile tiles[PIECE_TILES];
    size_t bytes;
};

/* Moves the header and the names off the front of a message. */
static bool find_tiles(const struct store *store, const struct holding *holding,
                       struct str *message, struct contents *contents)
{
    contents->piece = (struct piece){0};
    contents->bytes = 0;
    if (!protocol_take(message, &contents->piece, sizeof contents->piece) || !holding ||
        contents->piece.count > PIECE_TILES)
        return false;
    for (uint32_t i = 0; i < contents->piece.count; i++) {
        struct tile_name name;
        if (!protocol_take(message, &name, sizeof name) ||
            !store_find(store, holding, name, &contents->tiles[i]))
            return false;
        contents->bytes += store->tile_bytes[contents->tiles[i].group];
    }
    return true;
}

size_t piece_answer(const struct store *store, const struct holding *holding, struct str question,
                    char *answer)
{
    struct contents contents;
    struct str rest = question;
    if (!find_tiles(store, holding, &rest, &contents) || rest.size > 0 ||
        question.size + contents.bytes > piece_limit(store)) {
        contents.piece.count = 0;
        memcpy(answer, &contents.piece, sizeof contents.piece);
        return sizeof contents.piece;
    }

    memcpy(answer, question.data, question.size);
    store->backend->table->read_tiles(store->backend, contents.tiles, contents.piece.count,
                                      answer + question.size);
    return question.size + contents.bytes;
}

size_t piece_accept(const struct store *store, const struct holding *holding, struct str answer)
{
    struct contents contents;
    if (!find_tiles(store, holding, &answer, &contents) || answer.size != contents.bytes)
        return 0;
    store->backend->table->write_tiles(store->backend, contents.tiles, contents.piece.count,
                                       answer.data);
    return contents.bytes;
}
