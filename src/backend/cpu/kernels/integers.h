/* The table of kernels for weights that are integer codes. It has tiers of its own, since CPUs have
 * their dot products apart from their other features. All give the same bits: the products of a
 * run of 32 to 128 inputs are summed exactly, and the runs' sums are scaled and added in order.
 *
 * A panel is a list of groups, and a group is its header and then its blocks. Each of these has one
 * half for either column of cells. Quad j of a block is its inputs j, j + 8, j + 16 and j + 24.
 *
 *     8 bits     [8 quads][16 columns][4] signed codes
 *     4 bits     [4][16 columns][4] bytes, each with an even quad's code under the next one's
 *     header     [16 columns] float32 scales, with the zero in place of the lowest byte
 *     compact    [16 columns] 16 bits: 6 of an exponent, 6 of a fraction and 4 of the zero, which
 *                for 8 bits is signed and counts in eights
 *
 * A checkpoint's 16-bit scales fit a header exactly. Compact ones are for those that we choose. */
#pragma once

#include "backend/cpu/kernels/kernels.h"

enum {
    BLOCK = 2 * CELL,
    BLOCK_QUADS = BLOCK / 4,
    MAX_RUN_BLOCKS = 4,
    INTEGER_TILE_ROWS = 32,
    COMPACT_EXPONENT_BIAS = 80, /* so a compact scale lies between 2^-47 and 2^17 */
};

/* These two are of one half. FP8 has the same arrangement, except that a block is two chunks
 * of ordinary cells, and a header only the scales of a product. */
static inline size_t block_bytes_of(enum coding coding)
{
    return BLOCK * CELL / (coding == CODING_INT4 ? 2 : 1);
}

static inline size_t header_bytes_of(bool compact)
{
    return CELL * (compact ? sizeof(uint16_t) : sizeof(float));
}

/* A block of one row of the left-hand side, rounded to 8 bits. */
struct rounded_block {
    int8_t codes[BLOCK_QUADS][4]; /* never -128 */
    float scale, sum;             /* of the run and its codes, in its last block */
    int32_t negatives; /* the sum of the magnitudes of those below zero, if it is needed */
};

static inline size_t packed_block_bytes(bool round)
{
    return round ? sizeof(struct rounded_block) : BLOCK * sizeof(float);
}

/* Half of a block, and of its group's header. */
struct block_place {
    char *header, *codes;
};

/* One row of a tile. Its input i is values[order[i]] or, without an order, values[i]. */
struct packing {
    float *tile; /* [blocks][rows], as `packed_block_bytes` says */
    int row, rows;
    const float *values;
    const int32_t *order;
    int count;
};

struct integer_kernels {
    const char *name;

    /* As their namesakes for floats, with a block for a chunk. The panel starts at `columns[0]`,
     * and `chunk_stride` is not used. Unless the format says to `round` the left-hand side, it
     * stays in float32, and each weight is widened. */
    void (*pack)(const struct packing *packing, struct format format);
    void (*multiply)(const struct product *product);

    /* Chooses the codes and the compact header that best stand for a run's
     * weights[inputs][CELL], which it overwrites. `to` is the run's first block. */
    void (*quantize)(struct block_place to, struct format format, float *weights);

    /* Stores one column of a block, from BLOCK unsigned codes. */
    void (*place)(char *codes, enum coding coding, int column, const uint8_t *from);

    /* Runs the fastest instructions from registers, and returns the operations done. */
    double (*probe_arithmetic)(int rounds);
};

/* One column of a header, for an unsigned zero. */
static inline uint32_t header_word(enum coding coding, float scale, uint8_t zero)
{
    const uint32_t rounded = (float_to_bits(scale) + 0x80) & ~0xffu;
    return rounded | (coding == CODING_INT8 ? zero ^ 0x80 : zero);
}

static inline int block_fp8_index(int input, int column)
{
    return (input / CELL * PANEL + input % CELL) * CELL + column;
}

/* What the code of an input and a column stands for. */
static inline float block_get(struct block_place place, struct format format, int input, int column)
{
    if (format.coding == CODING_FP8)
        return float_from_fp8(place.codes[block_fp8_index(input, column)]) *
               (((const float *)place.header)[column] / FP8_TO_HALF);

    const bool is_byte = format.coding == CODING_INT8;
    const int quad = input % BLOCK_QUADS;
    const uint8_t byte =
        place.codes[((is_byte ? quad : quad / 2) * CELL + column) * 4 + input / BLOCK_QUADS];
    const int code = is_byte ? (int8_t)byte : byte >> quad % 2 * 4 & 15;
    if (!format.compact) {
        const uint32_t word = ((const uint32_t *)place.header)[column];
        return (float)(code - (int8_t)word) * float_from_bits(word & ~0xffu);
    }
    const uint32_t word = ((const uint16_t *)place.header)[column];
    const int zero = is_byte ? (int8_t)(word << 4) / 2 : (int)(word & 15);
    return (float)(code - zero) *
           float_from_bits(((word & ~15u) << 13) + (COMPACT_EXPONENT_BIAS << 23));
}

/* With H the Hadamard matrix of a group's size n, turned codes stand for Hw / n and meet Hx. That
 * spreads one huge input over its group, whose other inputs would be lost in rounding. It cuts the
 * divergence of 8 bits to a third; with 4, the weights' own error is all that counts. */
static inline bool is_turned(struct format format)
{
    return format.compact && format.coding == CODING_INT8;
}

/* So many blocks of the left-hand side share a scale. Scaling a sum costs as much as three of a
 * block's eight dot products, and turned inputs are so even that they lose little in a longer run.
 */
static inline int run_blocks_of(struct format format)
{
    return is_turned(format) ? format.group_blocks : 1;
}

/* The codes of a run's later block. */
static inline struct block_place run_block(struct block_place first, enum coding coding, int block)
{
    return (struct block_place){first.header, first.codes + block * 2 * block_bytes_of(coding)};
}

/* Multiplies each column of values[inputs][columns] by H, in place. */
static inline void run_turn(float *values, int inputs, int columns)
{
    for (int apart = columns; apart < inputs * columns; apart *= 2) {
        for (float *first = values; first < values + inputs * columns; first += 2 * apart) {
            for (int i = 0; i < apart; i++) {
                const float a = first[i], b = first[i + apart];
                first[i] = a + b;
                first[i + apart] = a - b;
            }
        }
    }
}

/* A column's weights in the run that starts at `place`. */
static inline void run_read(struct block_place place, struct format format, int column, float *to)
{
    const int inputs = run_blocks_of(format) * BLOCK;
    for (int i = 0; i < inputs; i++)
        to[i] = block_get(run_block(place, format.coding, i / BLOCK), format, i % BLOCK, column);
    if (is_turned(format))
        run_turn(to, inputs, 1);
}
