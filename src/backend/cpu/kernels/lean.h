/* A lean panel holds bfloat16 weights exactly, in 12 bits each, so decoding reads a quarter less.
 *
 * A weight's high byte is its sign and all but the last bit of its exponent. Nearly all the weights
 * of a panel lie within 16 powers of two, so four bits choose that byte from a table. The others
 * are patched. The header is followed by the chunks, each of four groups of three lines:
 *
 *     two lines   the low bytes of one pair of inputs each, as [4][2 cells][4 columns][2 inputs]
 *     one line    their codes, with those of the first line in the low halves of the bytes
 *
 * Interleaving a line with its high bytes, within each 16, gives that pair in both plain cells. */
#pragma once

#include "backend/cpu/kernels/cells.h"

enum {
    PLAIN_CELL_BYTES = 2 * CELL * CELL,
    PLAIN_CHUNK_BYTES = 2 * PLAIN_CELL_BYTES,
    LEAN_CHUNK_BYTES = PLAIN_CHUNK_BYTES * 3 / 4,
    MAX_LEAN_CHUNKS = (1 << 24) / (CELL * PANEL) - 2,
};

struct lean_panel {
    uint8_t high_bytes[16];
    uint32_t header_bytes; /* whole lines */

    /* Each has a weight's index in the plain panel above its high byte. They rise, and at least
     * one that is past the panel fills the header. */
    uint32_t patches[];
};

static inline const char *lean_chunk(const struct lean_panel *panel, int chunk)
{
    return (const char *)panel + panel->header_bytes + (size_t)chunk * LEAN_CHUNK_BYTES;
}

/* These two give the offset in a chunk of a pair's line. */
static inline int lean_low_bytes_at(int pair)
{
    return (pair / 2 * 3 + pair % 2) * LINE;
}

static inline int lean_codes_at(int pair)
{
    return (pair / 2 * 3 + 2) * LINE;
}

static inline int lean_chunk_of_patch(uint32_t patch)
{
    return (int)((patch >> 8) / (CELL * PANEL));
}

/* Applies a chunk's patches, which start at `patch`, to its plain cells. Returns the next. */
static inline const uint32_t *lean_patch(char *cells, int chunk, const uint32_t *patch)
{
    for (; __builtin_expect(lean_chunk_of_patch(*patch) == chunk, 0); patch++)
        cells[(*patch >> 8) % (CELL * PANEL) * 2 + 1] = (char)*patch;
    return patch;
}
