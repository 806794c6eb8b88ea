/* The thin vector layer under the kernels. The build picks a tier with TIER_*; with EMULATED, that
 * tier's shapes are compiled for any CPU, so that tests can run them anywhere. Only the few
 * operations that C's operators cannot express are written per instruction set. */
#pragma once

#include <math.h>

#include "backend/cpu/kernels/cells.h"

/* A tile's sums, one cell's weights and one broadcast input must fit in the registers. */
#if defined(TIER_avx512) || defined(TIER_avx512_bf16)
#define LANES 16
#define TILE_ROWS 12
#define WHOLE_PANEL_ROWS 12
#elif defined(TIER_avx2)
#define LANES 8
#define TILE_ROWS 6
#define WHOLE_PANEL_ROWS 2
#elif defined(TIER_neon)
#define LANES 4
#define TILE_ROWS 5
#define WHOLE_PANEL_ROWS 2
#else
#define LANES 4
#define TILE_ROWS 3
#define WHOLE_PANEL_ROWS 0
#define EMULATED
#endif

#if defined(TIER_avx512_bf16)
#define HAS_PAIR_PRODUCTS 1
#else
#define HAS_PAIR_PRODUCTS 0
#endif

#if !defined(EMULATED) && defined(TIER_neon)
#include <arm_neon.h>
#elif !defined(EMULATED)
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

/* Unrolling keeps a tile in registers, which only matters where the vectors are real. */
#if defined(EMULATED) || defined(__SANITIZE_ADDRESS__)
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

enum {
    CELL_VECTORS = CELL / LANES
};

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef uint32_t bit_vector __attribute__((vector_size(4 * LANES)));
typedef uint16_t half_vector __attribute__((vector_size(2 * LANES)));
typedef uint8_t byte_vector __attribute__((vector_size(4 * LANES)));

INLINE vector vector_load(const void *from)
{
    vector x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void vector_store(float *to, vector x)
{
    memcpy(to, &x, sizeof x);
}

INLINE vector vector_splat(float x)
{
    return (vector)((bit_vector){0} + float_to_bits(x));
}

/* `mask` is the result of a comparison. */
#define vector_select(mask, yes, no)                                                               \
    ((vector)(((bit_vector)(mask) & (bit_vector)(yes)) | (~(bit_vector)(mask) & (bit_vector)(no))))

/* Lane i is item indices[i] of the two vectors, taken as one list. */
INLINE vector vector_shuffle(vector a, vector b, bit_vector indices)
{
#if defined(__clang__)
    vector picked;
    for (int i = 0; i < LANES; i++)
        picked[i] = indices[i] < LANES ? a[indices[i]] : b[indices[i] - LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, indices);
#endif
}

/* Compilers fold what is computed from this, but not a vector that is filled lane by lane. */
INLINE bit_vector lane_numbers(void)
{
#if LANES == 16
    return (bit_vector){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#elif LANES == 8
    return (bit_vector){0, 1, 2, 3, 4, 5, 6, 7};
#else
    return (bit_vector){0, 1, 2, 3};
#endif
}

/* Lane i is lane i ^ apart of `x`. */
INLINE vector vector_swap(vector x, int apart)
{
    return vector_shuffle(x, x, lane_numbers() ^ apart);
}

/* These work within each 16 bytes. `bytes_table` repeats so many, and `bytes_look_up` picks among
 * them. The zips interleave the first eight of two vectors, or the last. */
#if defined(EMULATED)

INLINE byte_vector bytes_table(const uint8_t *from)
{
    byte_vector table;
    for (int i = 0; i < 4 * LANES; i++)
        table[i] = from[i % 16];
    return table;
}

static __attribute__((noinline, unused)) byte_vector bytes_look_up(byte_vector table,
                                                                   byte_vector indices)
{
    for (int i = 0; i < 4 * LANES; i++)
        indices[i] = table[indices[i]];
    return indices;
}

static __attribute__((noinline, unused)) byte_vector bytes_zip(byte_vector a, byte_vector b,
                                                               int first)
{
    byte_vector zipped = {0};
    for (int i = 0; i < 4 * LANES; i++)
        zipped[i] = (i % 2 ? b : a)[i / 16 * 16 + first + i % 16 / 2];
    return zipped;
}

#define bytes_zip_low(a, b) bytes_zip(a, b, 0)
#define bytes_zip_high(a, b) bytes_zip(a, b, 8)

#elif defined(TIER_neon)
#define bytes_table(from) (byte_vector) vld1q_u8(from)
#define bytes_look_up(a, b) (byte_vector) vqtbl1q_u8((uint8x16_t)(a), (uint8x16_t)(b))
#define bytes_zip_low(a, b) (byte_vector) vzip1q_u8((uint8x16_t)(a), (uint8x16_t)(b))
#define bytes_zip_high(a, b) (byte_vector) vzip2q_u8((uint8x16_t)(a), (uint8x16_t)(b))
#else

#if LANES == 16
#define X86(name) _mm512_##name
#define bytes_table(from)                                                                          \
    (byte_vector) _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)(from)))
typedef __m512i native_vector;
#else
#define X86(name) _mm256_##name
#define bytes_table(from)                                                                          \
    (byte_vector) _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(from)))
typedef __m256i native_vector;
#endif

#define bytes_look_up(a, b) (byte_vector) X86(shuffle_epi8)((native_vector)(a), (native_vector)(b))
#define bytes_zip_low(a, b) (byte_vector) X86(unpacklo_epi8)((native_vector)(a), (native_vector)(b))
#define bytes_zip_high(a, b)                                                                       \
    (byte_vector) X86(unpackhi_epi8)((native_vector)(a), (native_vector)(b))
#endif

/* The two halves of bfloat16 pairs, as floats. */
INLINE vector vector_odd(vector pairs)
{
    return (vector)((bit_vector)pairs & 0xffff0000);
}

INLINE vector vector_even(vector pairs)
{
    return (vector)((bit_vector)pairs << 16);
}

/* LANES values of 16 bits. Compilers split the generic widening in two on x86. */
INLINE bit_vector vector_load_halves(const void *from)
{
#if !defined(EMULATED) && LANES == 16
    return (bit_vector)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
#elif !defined(EMULATED) && LANES == 8
    return (bit_vector)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
#else
    half_vector halves;
    memcpy(&halves, from, sizeof halves);
    return __builtin_convertvector(halves, bit_vector);
#endif
}

/* LANES values in their order. */
INLINE vector vector_load_bf16(const void *from)
{
    return vector_even((vector)vector_load_halves(from));
}

INLINE vector vector_round_to_bf16(vector x)
{
    bit_vector bits = (bit_vector)x;
    vector rounded = (vector)(bits + 0x7fff + (bits >> 16 & 1));
    return vector_odd(vector_select(x <= INFINITY, rounded, vector_splat(NAN)));
}

/* vector_fma(a, b, c) is a * b + c, rounded once. vector_max(a, b) is a > b ? a : b, so a NaN
 * picks b, and vector_min likewise. */
#if defined(EMULATED)

static __attribute__((noinline)) vector vector_fma(vector a, vector b, vector c)
{
    for (int i = 0; i < LANES; i++)
        c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}

static __attribute__((noinline, unused)) vector vector_load_f16(const void *from)
{
    vector x;
    for (int i = 0; i < LANES; i++)
        x[i] = float_from_f16(((const uint16_t *)from)[i]);
    return x;
}

#elif defined(TIER_neon)
#define vector_fma(a, b, c) (vector) vfmaq_f32(c, a, b)
#define vector_load_f16(from)                                                                      \
    (vector) vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16((const void *)(from))))
#elif defined(TIER_avx2)
#define vector_fma (vector) _mm256_fmadd_ps
#define vector_load_f16(from) (vector) _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from)))
#define vector_max (vector) _mm256_max_ps
#define vector_min (vector) _mm256_min_ps
#else
#define vector_fma (vector) _mm512_fmadd_ps
#define vector_load_f16(from) (vector) _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(from)))
#define vector_max (vector) _mm512_max_ps
#define vector_min (vector) _mm512_min_ps
#endif

#ifndef vector_max
INLINE vector vector_max(vector a, vector b)
{
    return vector_select(a > b, a, b);
}

INLINE vector vector_min(vector a, vector b)
{
    return vector_select(a < b, a, b);
}
#endif

/* The columns from `column` on of a cell's CELL codes for one input, over FP8_TO_HALF. */
INLINE vector vector_load_fp8(const char *codes, int column)
{
#if defined(EMULATED)
    vector x;
    for (int i = 0; i < LANES; i++)
        x[i] = float_from_fp8(codes[column + i]) / FP8_TO_HALF;
    return x;
#elif defined(TIER_neon)
    const int16x8_t widened = vshll_n_s8(vld1_s8((const int8_t *)codes + column / 8 * 8), 7);
    const float16x8_t halves = vreinterpretq_f16_s16(widened & ~0x4000);
    return (vector)(column % 8 ? vcvt_high_f32_f16(halves) : vcvt_f32_f16(vget_low_f16(halves)));
#else
    const __m256i widened = _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)codes));
    const __m256i halves = _mm256_slli_epi16(widened, 7) & _mm256_set1_epi16(~0x4000);
#if LANES == 16
    return (vector)_mm512_cvtph_ps(halves);
#else
    return (vector)_mm256_cvtph_ps(column ? _mm256_extracti128_si256(halves, 1)
                                          : _mm256_castsi256_si128(halves));
#endif
#endif
}

/* Adds the products of bfloat16 pairs to `sum`, the odd elements' first. */
INLINE vector vector_fma_pairs(vector a, vector b, vector sum)
{
#if HAS_PAIR_PRODUCTS && !defined(EMULATED)
    /* Given the intrinsic, compilers copy the sums around. */
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    sum = vector_fma(vector_odd(a), vector_odd(b), sum);
    return vector_fma(vector_even(a), vector_even(b), sum);
#endif
}

/* a * *b + c, for one of a tile's rows. AVX-512 can broadcast within the multiplication, which
 * saves an instruction and costs a load for each vector. Doing so in every other row balances the
 * two: on Skylake that is a tenth faster when another thread shares the core. */
INLINE vector vector_fma_row(vector a, const float *b, vector c, int row)
{
#if LANES == 16 && !defined(EMULATED)
    if (row % 2 == 0)
        __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(vector_splat(*b)));
    else
        __asm__("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(c) : "v"(a), "m"(*b));
    return c;
#else
    return vector_fma(a, vector_splat(*b), c);
#endif
}

/* The steps of `vector_exp2` form one chain, longer than a processor looks ahead. So each is taken
 * for up to this many vectors before the next. */
enum {
    ABREAST = LANES == 8 ? 2 : 4
};

/* Stops the compiler from taking several chains apart again. */
INLINE vector vector_in_order(vector x, int chains)
{
#if !defined(EMULATED) && !defined(TIER_neon)
    if (chains > 1)
        __asm__ volatile("" : "+v"(x));
#endif
    return x;
}

/* As the next, in place, for a constant number of vectors that are known to be at most 127. */
INLINE void vectors_exp2(vector *x, int count)
{
    static const float series[] = {1.5403530e-4f,
                                   1.3333558e-3f,
                                   9.6181291e-3f,
                                   5.5504109e-2f,
                                   2.4022651e-1f,
                                   6.9314718e-1f,
                                   1};

    /* This sum leaves the nearest whole number, with the exponent's bias, in the low bits. */
    const float shifter = 0x1.8p23f + 127;
    vector shifted[ABREAST], fractions[ABREAST];
    UNROLL
    for (int v = 0; v < count; v++) {
        x[v] = vector_max(vector_splat(-127), x[v]);
        shifted[v] = x[v] + shifter;
    }
    UNROLL
    for (int v = 0; v < count; v++) {
        fractions[v] = x[v] - (shifted[v] - shifter);
        x[v] = vector_splat(series[0]);
    }
    UNROLL
    for (int i = 1; i < 7; i++) {
        UNROLL
        for (int v = 0; v < count; v++)
            x[v] = vector_in_order(vector_fma(x[v], fractions[v], vector_splat(series[i])), count);
    }
    UNROLL
    for (int v = 0; v < count; v++)
        x[v] *= (vector)((bit_vector)shifted[v] << 23);
}

/* 2^x to within 2e-7. Gives exactly 0 from -126.5 down, saturates at 2^127, and keeps NaN. */
INLINE vector vector_exp2(vector x)
{
    x = vector_min(vector_splat(127), x);
    vectors_exp2(&x, 1);
    return x;
}

/* tanh(x) to within 6e-7 of itself. Near 0 the quotient would cancel, so a series takes over. */
INLINE vector vector_tanh(vector x)
{
    static const float series[] = {62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1};
    vector square = x * x;
    vector sum = vector_splat(series[0]);
    UNROLL
    for (int i = 1; i < 5; i++)
        sum = vector_fma(sum, square, vector_splat(series[i]));

    vector power = vector_exp2(x * (float)(2 * M_LOG2E));
    return vector_select(square < 0.09f, x * sum, (power - 1) / (power + 1));
}

/* Sixteen running sums, one for each index modulo 16, whatever the tier's width. */
struct lanes {
    vector parts[CELL_VECTORS];
};

/* Adds the upper half to the lower, until one is left. */
INLINE float lanes_total(struct lanes lanes)
{
    UNROLL
    for (int half = CELL_VECTORS / 2; half > 0; half /= 2) {
        UNROLL
        for (int v = 0; v < half; v++)
            lanes.parts[v] += lanes.parts[v + half];
    }
    vector sums = lanes.parts[0];
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2)
        sums += vector_swap(sums, half);
    return sums[0];
}
