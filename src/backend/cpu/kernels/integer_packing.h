/* Rounds the left-hand side of a product with integer weights, for one tier. */
#pragma once

#include "backend/cpu/kernels/dots.h"
#include "base/memory.h"

enum {
    BLOCK_VECTORS = BLOCK / LANES
};

struct input_block {
    vector parts[BLOCK_VECTORS];
};

/* As `block_turn`, to the bit. */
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

INLINE int_vector larger_of(int_vector a, int_vector b)
{
#if !defined(EMULATED) && !defined(TIER_neon)
    return (int_vector)X86(max_epi32)((native_vector)a, (native_vector)b);
#else
    return (int_vector)vector_select(a > b, a, b);
#endif
}

/* The magnitudes are compared as bits, so that a NaN wins, and spoils the row through its scale. */
INLINE float largest_magnitude(const struct input_block *x)
{
    int_vector largest = (int_vector)vector_splat(0x1p-100f);
    UNROLL
    for (int v = 0; v < BLOCK_VECTORS; v++)
        largest = larger_of(largest, (int_vector)x->parts[v] & INT32_MAX);
    UNROLL
    for (int apart = LANES / 2; apart > 0; apart /= 2)
        largest = larger_of(largest, (int_vector)vector_swap((vector)largest, apart));
    return float_from_bits(largest[0]);
}

INLINE void round_block(struct rounded_block *to, const struct input_block *x, float largest)
{
    enum {
        WORD_VECTORS = DIVIDE_UP(BLOCK_QUADS, LANES)
    };
    /* Its lower half sums the codes, each raised by 128, and its upper half the negatives. */
    bit_vector tally = {0}, words[WORD_VECTORS] = {0};
    const float inverse = 127 / largest;
    UNROLL
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        /* This sum leaves the nearest whole number in the low bits. */
        const bit_vector bytes = (bit_vector)(x->parts[v] * inverse + 0x1.8p23f) & 0xff;
        words[v % WORD_VECTORS] |= bytes << (lane_numbers() + v * LANES) / BLOCK_QUADS * 8;
        tally += bytes ^ 0x80;
#if defined(HAS_DOT_QUAD)
        tally += (0x100 - bytes) << 16 & (bit_vector)((int_vector)bytes > 0x7f);
#endif
    }
    if (LANES > BLOCK_QUADS)
        words[0] |= (bit_vector)vector_swap((vector)words[0], LANES / 2);
    UNROLL
    for (int apart = LANES / 2; apart > 0; apart /= 2)
        tally += (bit_vector)vector_swap((vector)tally, apart);

    memcpy(to->codes, words, sizeof to->codes);
    to->scale = largest * (1.0f / 127);
    to->sum = (float)((int)(tally[0] & 0xffff) - BLOCK * 0x80);
    to->negatives = (int32_t)(tally[0] >> 16);
}

INLINE struct input_block read_block(const struct packing *p, int first, bool turns)
{
    const float *values = p->values + first;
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
static void pack(const struct packing *packing, struct format format)
{
    enum {
        BATCH = 8
    };
    const struct packing p = *packing;
    const int blocks = DIVIDE_UP(p.count, BLOCK);
    for (int done = 0; done < blocks; done += BATCH) {
        const int count = MIN_OF(blocks - done, BATCH);
        struct input_block batch[BATCH];
        float largest[BATCH];
        for (int i = 0; i < count; i++)
            batch[i] = read_block(&p, (done + i) * BLOCK, is_turned(format));
        for (int i = 0; format.round && i < count; i++)
            largest[i] = largest_magnitude(&batch[i]);
        for (int i = 0; i < count; i++) {
            const size_t index = (size_t)(done + i) * p.rows + p.row;
            if (format.round)
                round_block((struct rounded_block *)p.tile + index, &batch[i], largest[i]);
            else
                memcpy(p.tile + index * BLOCK, &batch[i], sizeof batch[i]);
        }
    }
}
