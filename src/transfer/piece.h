/* What ports say to each other. A question is a piece's header and the names of its tiles. The
 * answer repeats it and adds the tiles, or is the header alone with no tiles if it is refused. So
 * the owner checks every tile against the lease, and neither side remembers a question. */
#pragma once

#include "transfer/store.h"

enum {
    PIECE_BYTES = 256 << 10, /* of tiles, so that each copy finds the piece in a core's cache */
    PIECE_TILES = 256,
};

struct piece {
    uint64_t pull; /* these two mean something only to the asker */
    uint32_t source;
    uint32_t count;
    struct ticket ticket;
};

/* The most bytes in a question or an answer. */
size_t piece_limit(const struct store *store);

/* Fills `answer` from the holding, which is NULL if the ticket has none, and returns its size. */
size_t piece_answer(const struct store *store, const struct holding *holding, struct str question,
                    char *answer);

/* Writes an answer's tiles into the holding's blocks. Returns their bytes, or 0 if it is refused or
 * unsound. */
size_t piece_accept(const struct store *store, const struct holding *holding, struct str answer);
