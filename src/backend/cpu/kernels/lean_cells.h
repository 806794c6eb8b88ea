/* Makes lean panels, and turns them back into plain cells, for one tier. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector.h"
#include "base/memory.h"

enum {
    LEAN_WINDOW = 8, /* high bytes in the table, for either sign */

    /* In a chunk, on average. Each costs a mispredicted branch, so a panel with more stays plain.
     */
    MOST_PATCHES = 2,
};

/* Writes the share of both plain cells that a vector of a pair's line has. */
INLINE void restore_vector(char *cells, const char *chunk, byte_vector table, int pair, int at)
{
    const bit_vector codes = (bit_vector)vector_load(chunk + lean_codes_at(pair) + at);
    const byte_vector high =
        bytes_look_up(table, (byte_vector)(codes >> pair % 2 * 4 & 0x0f0f0f0f));
    const byte_vector low = (byte_vector)vector_load(chunk + lean_low_bytes_at(pair) + at);
    float *to = (float *)(cells + pair * LINE + at);
    vector_store(to, (vector)bytes_zip_low(low, high));
    vector_store(to + PLAIN_CELL_BYTES / sizeof(float), (vector)bytes_zip_high(low, high));
}

INLINE void restore_pair(char *cells, const char *chunk, const struct lean_panel *panel, int pair)
{
    const byte_vector table = bytes_table(panel->high_bytes);
    UNROLL
    for (int at = 0; at < LINE; at += sizeof(vector))
        restore_vector(cells, chunk, table, pair, at);
}

INLINE const uint32_t *first_patch_from(const struct lean_panel *panel, int chunk)
{
    size_t low = 0;
    for (size_t high = (panel->header_bytes - sizeof *panel) / sizeof(uint32_t) - 1; low < high;) {
        const size_t middle = (low + high) / 2;
        if (lean_chunk_of_patch(panel->patches[middle]) < chunk)
            low = middle + 1;
        else
            high = middle;
    }
    return panel->patches + low;
}

static void restore(char *cells, const struct lean_panel *panel, int chunk)
{
    UNROLL
    for (int pair = 0; pair < CELL / 2; pair++)
        restore_pair(cells, lean_chunk(panel, chunk), panel, pair);

    lean_patch(cells, chunk, first_patch_from(panel, chunk));
}

/* Its place in the window from `base` on, if that is below LEAN_WINDOW. */
INLINE uint16_t step_of(uint16_t weight, int base)
{
    return (uint16_t)((weight >> 8 & 0x7f) - base);
}

INLINE int count_misfits(const uint16_t *weights, int chunks, int base)
{
    int all = 0;
    for (int chunk = 0; chunk < chunks; chunk++, weights += CELL * PANEL) {
        uint16_t some = 0;
        for (int i = 0; i < CELL * PANEL; i++)
            some += step_of(weights[i], base) >= LEAN_WINDOW;
        all += some;
    }
    return all;
}

/* Starts near the usual size, with more room below it, and slides while that leaves out fewer. */
INLINE int choose_window(const uint16_t *weights, int chunks, int *misfits)
{
    int sum = 0;
    for (int i = 0; i < chunks * CELL * PANEL; i++)
        sum += step_of(weights[i], 0);
    const int highest = 0x80 - LEAN_WINDOW;
    const int start = MIN_OF(MAX_OF(sum / (chunks * CELL * PANEL) - 5, 0), highest);

    int base = start;
    *misfits = count_misfits(weights, chunks, base);
    for (int way = 1; way >= -1 && base == start; way -= 2) {
        for (; base + way >= 0 && base + way <= highest; base += way) {
            const int there = count_misfits(weights, chunks, base + way);
            if (there >= *misfits)
                break;
            *misfits = there;
        }
    }
    return base;
}

INLINE void split_chunk(uint8_t *restrict to, const uint16_t *restrict cells, int base)
{
    uint16_t lines[CELL / 2][LINE];
    for (int pair = 0; pair < CELL / 2; pair++) {
        for (int i = 0; i < LINE / 8; i++)
            memcpy(&lines[pair][8 * i], cells + (i % 2 * CELL + 2 * pair) * CELL + i / 2 * 8, 16);
    }
    for (int pair = 0; pair < CELL / 2; pair += 2, to += 3 * LINE) {
        for (int i = 0; i < LINE; i++) {
            const uint16_t a = lines[pair][i], b = lines[pair + 1][i];
            to[i] = (uint8_t)a;
            to[LINE + i] = (uint8_t)b;
            to[2 * LINE + i] = (uint8_t)((step_of(a, base) & 7) | (a >> 12 & 8) |
                                         (step_of(b, base) & 7) << 4 | (b >> 8 & 0x80));
        }
    }
}

static size_t make_lean(struct lean_panel *panel, const char *cells, int chunks)
{
    const uint16_t *weights = (const uint16_t *)cells;
    int misfits;
    const int base = choose_window(weights, chunks, &misfits);
    if (misfits > MOST_PATCHES * chunks)
        return 0;

    for (int code = 0; code < 2 * LEAN_WINDOW; code++)
        panel->high_bytes[code] = (uint8_t)(base + code % LEAN_WINDOW + code / LEAN_WINDOW * 0x80);
    panel->header_bytes = ROUND_UP(sizeof *panel + (misfits + 1) * sizeof(uint32_t), LINE);
    uint32_t *patch = panel->patches;
    for (int chunk = 0; chunk < chunks; chunk++, weights += CELL * PANEL) {
        split_chunk((uint8_t *)lean_chunk(panel, chunk), weights, base);
        for (int i = 0, left = count_misfits(weights, 1, base); left > 0; i++) {
            if (step_of(weights[i], base) >= LEAN_WINDOW) {
                *patch++ = (uint32_t)(chunk * CELL * PANEL + i) << 8 | weights[i] >> 8;
                left--;
            }
        }
    }
    memset(patch, 0xff, lean_chunk(panel, 0) - (const char *)patch);
    return lean_chunk(panel, chunks) - (const char *)panel;
}
