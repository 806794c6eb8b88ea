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

#if LANES == 16
#define X86(name) _mm512_##name
typedef __m512i native_vector;
#else
#define X86(name) _mm256_##name
typedef __m256i native_vector;
#endif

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

INLINE int_vector dot_block(const bit_vector *weights, const struct rounded_block *x,
                            enum coding coding)
{
    native_vector sums = {0};
    UNROLL
    for (int quad = 0; quad < BLOCK_QUADS; quad++) {
        const native_vector w = (native_vector)weights[quad];
#if LANES == 16
        sums = _mm512_dpbusd_epi32(sums, w, broadcast_quad(x->codes[quad]));
#else
        sums = _mm256_dpbusd_avx_epi32(sums, w, broadcast_quad(x->codes[quad]));
#endif
    }
    return (int_vector)sums;
}

#else

/* Sums neighbouring products of signed bytes. The instruction wants one side unsigned, so the
 * weight's sign moves to the input; it then never saturates. */
INLINE native_vector multiply_signed(native_vector weights, native_vector inputs)
{
#if LANES == 16
    inputs = _mm512_mask_sub_epi8(inputs, _mm512_movepi8_mask(weights), (__m512i){0}, inputs);
#else
    inputs = _mm256_sign_epi8(inputs, weights);
#endif
    return X86(maddubs_epi16)(X86(abs_epi8)(weights), inputs);
}

/* With 4-bit weights, sixteen bits hold half a block's sum: 16 * 15 * 127 is 30,480. */
INLINE int_vector dot_block(const bit_vector *weights, const struct rounded_block *x,
                            enum coding coding)
{
    const native_vector ones = X86(set1_epi16)(1);
    native_vector sums = {0};
    UNROLL
    for (int quad = 0; quad < BLOCK_QUADS; quad++) {
        const native_vector w = (native_vector)weights[quad];
        const native_vector inputs = broadcast_quad(x->codes[quad]);
        if (coding == CODING_INT4)
            sums = X86(add_epi16)(sums, X86(maddubs_epi16)(w, inputs));
        else
            sums = X86(add_epi32)(sums, X86(madd_epi16)(multiply_signed(w, inputs), ones));

        /* Stops the compiler from putting off the additions: no register is free. */
        if (quad > 0)
            __asm__("" : "+v"(sums));
    }
    return (int_vector)(coding == CODING_INT4 ? X86(madd_epi16)(sums, ones) : sums);
}

#endif
