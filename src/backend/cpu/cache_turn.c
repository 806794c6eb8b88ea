/* Turns cells of keys into cells of values, for latent attention. */
#include <math.h>

#include "backend/cpu/cache.h"
#include "backend/cpu/cache_lanes.h"

/* Interleaving the two halves of a list rotates each index's bits by one place. Enough rounds of
 * that swap the row's bits with the column's. */
static void turn_codes(char *to, const char *from)
{
    sixteen_bytes rows[CELL], next[CELL];
    memcpy(rows, from, sizeof rows);
    UNROLL
    for (int round = 0; round < 4; round++) {
        UNROLL
        for (int i = 0; i < CELL / 2; i++) {
            const sixteen_bytes a = rows[i], b = rows[CELL / 2 + i];
            next[2 * i] = PICK_LANES(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            next[2 * i + 1] =
                PICK_LANES(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        }
        memcpy(rows, next, sizeof rows);
    }
    memcpy(to, rows, sizeof rows);
}

/* Likewise, a quarter of the cell at a time. */
static void turn_halves(eight_halves *to, const eight_halves *from)
{
    for (int quarter = 0; quarter < 4; quarter++) {
        const int top = quarter / 2, left = quarter % 2;
        eight_halves rows[8], next[8];
        UNROLL
        for (int i = 0; i < 8; i++)
            rows[i] = from[top * CELL + 2 * i + left];
        UNROLL
        for (int round = 0; round < 3; round++) {
            UNROLL
            for (int i = 0; i < 4; i++) {
                next[2 * i] = PICK_LANES(rows[i], rows[4 + i], 0, 8, 1, 9, 2, 10, 3, 11);
                next[2 * i + 1] = PICK_LANES(rows[i], rows[4 + i], 4, 12, 5, 13, 6, 14, 7, 15);
            }
            memcpy(rows, next, sizeof rows);
        }
        UNROLL
        for (int i = 0; i < 8; i++)
            to[left * CELL + 2 * i + top] = rows[i];
    }
}

/* A vector holds a pair of inputs for four columns, so two vectors hold a square of four. */
static void turn_pairs(eight_halves *to, const eight_halves *from)
{
    for (int top = 0; top < 4; top++) {
        UNROLL
        for (int left = 0; left < 4; left++) {
            const four_words a = (four_words)from[8 * top + left];
            const four_words b = (four_words)from[8 * top + 4 + left];
            const eight_halves even = (eight_halves)PICK_LANES(a, b, 0, 4, 2, 6);
            const eight_halves odd = (eight_halves)PICK_LANES(a, b, 1, 5, 3, 7);
            to[8 * left + top] = PICK_LANES(even, odd, 0, 8, 1, 9, 2, 10, 3, 11);
            to[8 * left + 4 + top] = PICK_LANES(even, odd, 4, 12, 5, 13, 6, 14, 7, 15);
        }
    }
}

void cache_turn(const struct cpu *cpu, char *to, const char *keys, int chunk)
{
    const struct format format = cache_format(&cpu->base);
    const char *from = keys + chunk * format_cell_bytes(format);
    if (format.coding == CODING_FP8) {
        turn_codes(to, from);
        return;
    }
    if (format.dtype == DTYPE_BF16)
        turn_pairs((eight_halves *)to, (const eight_halves *)from);
    else if (format.dtype == DTYPE_F16)
        turn_halves((eight_halves *)to, (const eight_halves *)from);
    else
        cpu->kernels->fill_cell(
            to, DTYPE_F32,
            &(struct patch){(const float *)from, CELL, CELL, CELL, .rows_are_columns = true});

    /* The mark of a key that did not fit must not get into a value. */
    for (int token = 0; chunk == 0 && token < CELL; token++) {
        if (isnan(cell_get(from, format.dtype, 0, token)))
            cell_set(to, format.dtype, token, 0, 0);
    }
}
