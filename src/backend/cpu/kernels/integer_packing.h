/* Rounds the left-hand side of a product with integer weights, for one tier. */
#pragma once

#include "backend/cpu/kernels/dots.h"
#include "backend/cpu/kernels/prefetch.h"
#include "base/memory.h"

enum {
    BLOCK_VECTORS = BLOCK / LANES,
#if defined(HAS_DOT_QUAD)
    NEEDS_NEGATIVES = true,
#else
    NEEDS_NEGATIVES = false,
#endif
};

struct input_block {
    vector parts[BLOCK_VECTORS];
};

/* With the next, as `run_turn`, to the bit. */
INLINE void turn_block(struct input_block *x)
{
    UNROLL
    for (int apart = 1; apart < LANES; apart *= 2) {
        const vector signs =
            vector_select((lane_numbers() & apart) != 0, vector_splat(-1), vector_splat(1));
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++)
            x->parts[v] = vector_fma(x->parts[v], signs, vector_swap(x->parts[v], apart));
    }
    UNROLL
    for (int apart = 1; apart < BLOCK_VECTORS; apart *= 2) {
        const struct input_block before = *x;
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++)
            x->parts[v] = v & apart ? before.parts[v ^ apart] - before.parts[v]
                                    : before.parts[v] + before.parts[v ^ apart];
    }
}

INLINE void turn_across_blocks(struct input_block *blocks, int count, int run)
{
    for (int apart = 1; apart < run; apart *= 2) {
        for (int i = 0; i < count; i++) {
            if (i & apart)
                continue;
            UNROLL
            for (int v = 0; v < BLOCK_VECTORS; v++) {
                const vector a = blocks[i].parts[v], b = blocks[i + apart].parts[v];
                blocks[i].parts[v] = a + b;
                blocks[i + apart].parts[v] = a - b;
            }
        }
    }
}

INLINE int_vector larger_of(int_vector a, int_vector b)
{
#if !defined(EMULATED) && !defined(TIER_neon)
    return (int_vector)X86(max_epi32)((native_vector)a, (native_vector)b);
#else
    return (int_vector)vector_select(a > b, a, b);
#endif
}

/* The magnitudes are compared as bits, so that a NaN wins, and spoils the row through its scale. */
INLINE float largest_magnitude(const struct input_block *x, int run)
{
    int_vector largest = (int_vector)vector_splat(0x1p-100f);
    for (int i = 0; i < run; i++) {
        UNROLL
        for (int v = 0; v < BLOCK_VECTORS; v++)
            largest = larger_of(largest, (int_vector)x[i].parts[v] & INT32_MAX);
    }
    UNROLL
    for (int apart = LANES / 2; apart > 0; apart /= 2)
        largest = larger_of(largest, (int_vector)vector_swap((vector)largest, apart));
    return float_from_bits(largest[0]);
}

INLINE int total_of(bit_vector x)
{
    UNROLL
    for (int apart = LANES / 2; apart > 0; apart /= 2)
        x += (bit_vector)vector_swap((vector)x, apart);
    return (int)x[0];
}

/* Returns the codes, summed in lanes. */
INLINE bit_vector round_block(struct rounded_block *to, const struct input_block *x, float inverse)
{
    enum {
        WORD_VECTORS = DIVIDE_UP(BLOCK_QUADS, LANES)
    };
    const float shifter = 0x1.8p23f; /* leaves the nearest whole number in a sum's low bits */
    bit_vector sums = {0}, negatives = {0}, words[WORD_VECTORS] = {0};
    UNROLL
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        const bit_vector codes =
            (bit_vector)(x->parts[v] * inverse + shifter) - float_to_bits(shifter);
        words[v % WORD_VECTORS] |= (codes & 0xff) << (lane_numbers() + v * LANES) / BLOCK_QUADS * 8;
        sums += codes;
        negatives -= codes & (bit_vector)((int_vector)codes < 0);
    }
    if (LANES > BLOCK_QUADS)
        words[0] |= (bit_vector)vector_swap((vector)words[0], LANES / 2);
    memcpy(to->codes, words, sizeof to->codes);
    if (NEEDS_NEGATIVES)
        to->negatives = total_of(negatives);
    return sums;
}

/* The blocks of a row lie `rows` apart. */
INLINE void round_run(struct rounded_block *to, int rows, const struct input_block *x, int run,
                      float largest)
{
    bit_vector sums = {0};
    for (int i = 0; i < run; i++)
        sums += round_block(to + i * rows, x + i, 127 / largest);
    to[(run - 1) * rows].scale = largest * (1.0f / 127);
    to[(run - 1) * rows].sum = (float)total_of(sums);
}

INLINE struct input_block read_block(const struct packing *p, int first, bool turns)
{
    const float *values = p->values + first;
    prefetch_to_l1((uintptr_t)values + PACKING_DISTANCE);
    prefetch_to_l1((uintptr_t)values + PACKING_DISTANCE + LINE);
    float gathered[BLOCK];
    if (p->order || p->count - first < BLOCK) {
        memset(gathered, 0, sizeof gathered);
        for (int i = first; i < MIN_OF(first + BLOCK, p->count); i++)
            gathered[i - first] = p->values[p->order ? p->order[i] : i];
        values = gathered;
    }
    struct input_block x;
    UNROLL
    for (int v = 0; v < BLOCK_VECTORS; v++)
        x.parts[v] = vector_load(values + v * LANES);
    if (turns)
        turn_block(&x);
    return x;
}

/* A block's steps form one long chain, so each is taken for several blocks before the next. */
INLINE void pack_runs(const struct packing *packing, struct format format, int run)
{
    enum {
        BATCH = 2 * MAX_RUN_BLOCKS
    };
    const struct packing p = *packing;
    const int blocks = DIVIDE_UP(p.count, BLOCK);
    for (int done = 0; done < blocks; done += BATCH) {
        const int count = MIN_OF(blocks - done, BATCH);
        const size_t first = (size_t)done * p.rows + p.row;
        struct input_block batch[BATCH];
        for (int i = 0; i < count; i++)
            batch[i] = read_block(&p, (done + i) * BLOCK, is_turned(format));
        turn_across_blocks(batch, count, run);
        if (!format.round) {
            for (int i = 0; i < count; i++)
                memcpy(p.tile + (first + (size_t)i * p.rows) * BLOCK, &batch[i], sizeof batch[i]);
            continue;
        }

        float largest[BATCH];
        for (int i = 0; i < count; i += run)
            largest[i] = largest_magnitude(&batch[i], run);
        for (int i = 0; i < count; i += run)
            round_run((struct rounded_block *)p.tile + first + (size_t)i * p.rows, p.rows,
                      &batch[i], run, largest[i]);
    }
}

static void pack(const struct packing *packing, struct format format)
{
    const int run = run_blocks_of(format);
    if (run == 1)
        pack_runs(packing, format, 1);
    else if (run == 2)
        pack_runs(packing, format, 2);
    else
        pack_runs(packing, format, MAX_RUN_BLOCKS);
}
