/* The dot product of a block's codes with those of one row, for each instruction set. A lane holds
 * one quad of one column. With DOT_PRODUCTS, the CPU has an instruction for four products. */
#pragma once

#include "backend/cpu/kernels/integers.h"
#include "backend/cpu/kernels/vector.h"

typedef int32_t int_vector __attribute__((vector_size(4 * LANES)));

/* What `dot_block` needs added to each 8-bit weight: VNNI takes them unsigned. */
#if defined(DOT_PRODUCTS) && !defined(TIER_neon)
#define BYTE_OFFSET 128
#else
#define BYTE_OFFSET 0
#endif

#if !defined(EMULATED) && !defined(TIER_neon)

INLINE native_vector broadcast_quad(const int8_t *quad)
{
    int32_t word;
    memcpy(&word, quad, sizeof word);
    return X86(set1_epi32)(word);
}

#endif

#if defined(EMULATED)

static int_vector dot_block(const bit_vector *weights, const struct rounded_block *x,
                            enum coding coding)
{
    int_vector sums = {0};
    for (int quad = 0; quad < BLOCK_QUADS; quad++) {
        for (int i = 0; i < 4; i++) {
            const bit_vector top = weights[quad] << (24 - 8 * i);
            sums +=
                (BYTE_OFFSET ? (int_vector)(top >> 24) : (int_vector)top >> 24) * x->codes[quad][i];
        }
    }
    return sums;
}

#elif defined(TIER_neon) && defined(DOT_PRODUCTS)

INLINE int_vector dot_block(const bit_vector *weights, const struct rounded_block *x,
                            enum coding coding)
{
    int32x4_t sums = {0};
    UNROLL
    for (int quad = 0; quad < BLOCK_QUADS; quad += 4) {
        const int8x16_t quads = vld1q_s8(x->codes[quad]);
        sums = vdotq_laneq_s32(sums, (int8x16_t)weights[quad], quads, 0);
        sums = vdotq_laneq_s32(sums, (int8x16_t)weights[quad + 1], quads, 1);
        sums = vdotq_laneq_s32(sums, (int8x16_t)weights[quad + 2], quads, 2);
        sums = vdotq_laneq_s32(sums, (int8x16_t)weights[quad + 3], quads, 3);
    }
    return (int_vector)sums;
}

#elif defined(TIER_neon)

/* Sixteen bits hold the sum of two products of bytes, or of all eight with 4-bit weights. */
INLINE int_vector dot_block(const bit_vector *weights, const struct rounded_block *x,
                            enum coding coding)
{
    const int run = coding == CODING_INT4 ? BLOCK_QUADS : 2;
    int32x4_t low = {0}, high = {0};
    UNROLL
    for (int first = 0; first < BLOCK_QUADS; first += run) {
        int16x8_t short_low = {0}, short_high = {0};
        UNROLL
        for (int quad = first; quad < first + run; quad++) {
            int32_t word;
            memcpy(&word, x->codes[quad], sizeof word);
            const int8x16_t w = (int8x16_t)weights[quad], inputs = (int8x16_t)vdupq_n_s32(word);
            short_low = vmlal_s8(short_low, vget_low_s8(w), vget_low_s8(inputs));
            short_high = vmlal_high_s8(short_high, w, inputs);
        }
        low = vpadalq_s16(low, short_low);
        high = vpadalq_s16(high, short_high);
    }
    return (int_vector)vpaddq_s32(low, high);
}

#elif defined(DOT_PRODUCTS)

#define HAS_DOT_FOUR

/* Adds the products of one quad. Given the intrinsic, compilers copy the sums around. */
INLINE int_vector dot_four(int_vector sums, bit_vector weights, native_vector inputs)
{
#if LANES == 16
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(inputs));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(inputs));
#endif
    return sums;
}

INLINE int_vector dot_block(const bit_vector *weights, const struct rounded_block *x,
                            enum coding coding)
{
    int_vector sums = {0};
    UNROLL
    for (int quad = 0; quad < BLOCK_QUADS; quad++)
        sums = dot_four(sums, weights[quad], broadcast_quad(x->codes[quad]));
    return sums;
}

#else

#define HAS_DOT_QUAD

/* Only for 4 bits, with which sixteen hold half a block's sum: 16 * 15 * 127 is 30,480. */
INLINE int_vector dot_block(const bit_vector *weights, const struct rounded_block *x,
                            enum coding coding)
{
    native_vector sums = X86(maddubs_epi16)((native_vector)weights[0], broadcast_quad(x->codes[0]));
    UNROLL
    for (int quad = 1; quad < BLOCK_QUADS; quad++) {
        const native_vector inputs = broadcast_quad(x->codes[quad]);
        sums = X86(add_epi16)(sums, X86(maddubs_epi16)((native_vector)weights[quad], inputs));

        /* Stops the compiler from putting off the additions: no register is free. */
        __asm__("" : "+v"(sums));
    }
    return (int_vector)X86(madd_epi16)(sums, X86(set1_epi16)(1));
}

/* Adds one quad of 8-bit weights, in all of a panel's columns. The instruction wants one side
 * unsigned, so an input's sign moves to the weight, as an inversion of its bits. That gives -w - 1,
 * which fits even for -128, and nothing saturates. The sums must start with the block's
 * `negatives`, which is what the -1 takes from them. */
INLINE void dot_quad(int_vector *sums, const char *block, const struct rounded_block *x, int quad)
{
    typedef int8_t signed_bytes __attribute__((vector_size(4 * LANES)));
    const native_vector inputs = broadcast_quad(x->codes[quad]);
    const native_vector sizes = X86(abs_epi8)(inputs);
    const native_vector signs = (native_vector)((signed_bytes)inputs < 0);
    UNROLL
    for (int v = 0; v < 2 * CELL_VECTORS; v++) {
        const char *half = block + v / CELL_VECTORS * block_bytes_of(CODING_INT8);
        const vector w = vector_load(half + quad * LINE + v % CELL_VECTORS * sizeof(vector));
        const native_vector pairs = X86(maddubs_epi16)(sizes, (native_vector)w ^ signs);
        sums[v] += (int_vector)X86(madd_epi16)(pairs, X86(set1_epi16)(1));
        __asm__("" : "+v"(sums[v]));
    }
}

#endif

static double probe_arithmetic(int rounds)
{
    enum {
        CHAINS = 12
    };
    /* The compiler must neither know the inputs nor drop the result. */
    volatile int unknown = 1;
    int_vector sums[CHAINS];
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        sums[i] = (int_vector){0} + unknown;

#if defined(HAS_DOT_FOUR)
    const int_vector input = sums[0];
    for (int round = 0; round < rounds * 2; round++) {
        UNROLL
        for (int i = 0; i < CHAINS; i++)
            sums[i] = dot_four(sums[i], (bit_vector)input, (native_vector)input);
    }
#else
    struct rounded_block x = {0};
    for (int round = 0; round < rounds * 2 * CHAINS / BLOCK_QUADS; round++) {
        __asm__ volatile("" : "+m"(x));
        sums[BLOCK_QUADS] ^= dot_block((const bit_vector *)sums, &x, CODING_INT4);
    }
#endif
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        unknown ^= sums[i][0];
    return 2.0 * rounds * CHAINS * LANES * 8;
}
