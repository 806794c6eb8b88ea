/* What all kernels share: access to values and weights, sums across threads, and activations. */
#pragma once

#include <math.h>

#include "backend/cuda/kernels/layout.h"
#include "backend/cuda/kernels/ptx.cuh"
#include "backend/gelu_series.h"

#define ALL_LANES 0xffffffffu
#define LOG2_E 1.44269504f

/* How most kernels start. */
DEVICE void grid_follow()
{
    grid_release();
    grid_wait();
}

DEVICE uint32_t narrow_pair_to(enum dtype type, float low, float high)
{
    return type == DTYPE_BF16 ? narrow_pair<DTYPE_BF16>(low, high)
                              : narrow_pair<DTYPE_F16>(low, high);
}

DEVICE float widen(enum dtype type, uint16_t bits)
{
    return type == DTYPE_BF16 ? __uint_as_float((uint32_t)bits << 16) : widen_half(bits);
}

DEVICE float widen_fp8(uint32_t code)
{
    return widen_half((uint16_t)((code & 0x80) << 8 | (code & 0x7f) << 7)) * (float)FP8_TO_HALF;
}

/* As float_to_fp8. */
DEVICE uint32_t narrow_to_fp8(float value)
{
    const uint32_t sign = __float_as_uint(value) >> 24 & 0x80;
    const uint32_t magnitude = __float_as_uint(value) & 0x7fffffff;
    if (magnitude >= __float_as_uint((float)FP8_LARGEST))
        return sign | 0x7e;
    if (magnitude < __float_as_uint(0x1p-6f))
        return sign | (__float_as_uint(__uint_as_float(magnitude) + 0x1p14f) & 0xff);
    return sign | (((magnitude + 0x7ffff + (magnitude >> 20 & 1)) >> 20) - ((127 - 7) << 3));
}

DEVICE float element_get(const void *items, enum dtype type, size_t index)
{
    return type == DTYPE_F32 ? ((const float *)items)[index]
                             : widen(type, ((const uint16_t *)items)[index]);
}

DEVICE void element_set(void *items, enum dtype type, size_t index, float value)
{
    if (type == DTYPE_F32)
        ((float *)items)[index] = value;
    else
        ((uint16_t *)items)[index] = (uint16_t)narrow_pair_to(type, value, 0);
}

/* Only for float32. */
DEVICE float *view_row(const view &v, int row)
{
    return (float *)v.data + (size_t)row * v.stride;
}

DEVICE size_t view_index(const view &v, int row, int column)
{
    if (v.type == DTYPE_F32)
        return (size_t)row * v.stride + column;
    return ((size_t)(column >> 6) * v.stride + row) * SLAB + ((column & 63) ^ (row & 7) << 3);
}

DEVICE float view_get(const view &v, int row, int column)
{
    return element_get(v.data, v.type, view_index(v, row, column));
}

DEVICE void view_set(const view &v, int row, int column, float value)
{
    element_set(v.data, v.type, view_index(v, row, column), value);
}

/* These two take a column that is a multiple of their count. */
DEVICE void view_set2(const view &v, int row, int column, float x, float y)
{
    const size_t index = view_index(v, row, column);
    if (v.type == DTYPE_F32)
        *(float2 *)((float *)v.data + index) = make_float2(x, y);
    else
        *(uint32_t *)((uint16_t *)v.data + index) = narrow_pair_to(v.type, x, y);
}

DEVICE void view_set4(const view &v, int row, int column, float4 x)
{
    const size_t index = view_index(v, row, column);
    if (v.type == DTYPE_F32)
        *(float4 *)((float *)v.data + index) = x;
    else
        *(uint2 *)((uint16_t *)v.data + index) =
            make_uint2(narrow_pair_to(v.type, x.x, x.y), narrow_pair_to(v.type, x.z, x.w));
}

/* Where a sibling's column lies among the 16 * panels of its matrix. */
DEVICE int matrix_place(const gpu_matrix &m, int part, int column)
{
    return m.gated ? column / 8 * PANEL_COLUMNS + part * 8 + column % 8
                   : m.first_panels[part] * PANEL_COLUMNS + column;
}

DEVICE char *matrix_cell(const gpu_matrix &m, int member, int panel, int slab)
{
    return m.cells + (((size_t)member * m.panels + panel) * m.slabs + slab) * m.cell_bytes;
}

DEVICE constexpr int cell_code_bytes(enum coding coding)
{
    return PANEL_COLUMNS * SLAB / (coding == CODING_INT4 ? 2 : 1);
}

/* A lane has four pairs of weights for each step of 16 inputs, and reads 16 bytes at a time. The
 * codes of a pair lie alike in the two halves of a word. */
DEVICE int cell_index(enum coding coding, int column, int input)
{
    const int together = coding == CODING_NONE ? 1 : coding == CODING_INT4 ? 4 : 2;
    const int step = input / 16, lane = column % 8 * 4 + input % 8 / 2;
    const int pair = input % 16 / 8 * 2 + column / 8;
    const int within = (pair / together * 2 + input % 2) * together + pair % together;
    return ((step / together * WARP + lane) * together + step % together) * 8 + within;
}

DEVICE uint32_t *cell_header(const gpu_matrix &m, char *cell, int column, int input)
{
    return (uint32_t *)(cell + cell_code_bytes(m.coding)) +
           input / SCALED_INPUTS * (m.headers - 1) * PANEL_COLUMNS + column;
}

/* The weights for two codes, which are the lowest bits of each half. An integer is put into the
 * mantissa of a float whose last bit is worth 1, so only the product with the scale is rounded. */
template <enum dtype TYPE>
DEVICE uint32_t decode_pair(enum coding coding, uint32_t codes, uint32_t header)
{
    constexpr bool IS_BF16 = TYPE == DTYPE_BF16;
    constexpr uint32_t BOTH = 0x10001, SIGNS = 0x8000 * BOTH;
    constexpr uint32_t ONE = (IS_BF16 ? 0x3f80 : 0x3c00) * BOTH;
    constexpr uint32_t WHOLE = (IS_BF16 ? 0x4300 : 0x6400) * BOTH; /* 128, or 1,024 */
    const uint32_t scale = __byte_perm(header, 0, 0x1010), offset = __byte_perm(header, 0, 0x3232);
    if (coding == CODING_FP8) {
        constexpr int SHIFT = IS_BF16 ? 4 : 7;
        return fma_pairs<TYPE>(
            mask_and_flip(codes << SHIFT, 0x7f * BOTH << SHIFT, codes << 8 & SIGNS), scale, SIGNS);
    }

    const uint32_t mask = coding == CODING_INT4 ? 0xf : IS_BF16 ? 0x7f : 0xff;
    uint32_t x = mask_and_flip(codes, mask * BOTH, WHOLE);

    /* The eighth bit does not fit, and takes away 128 in place of 256. */
    if (coding == CODING_INT8 && IS_BF16)
        x = fma_pairs<TYPE>(x, ONE, mask_and_flip(codes, 0x80 * BOTH, 0xc380 * BOTH));
    return fma_pairs<TYPE>(fma_pairs<TYPE>(x, ONE, offset), scale, SIGNS);
}

/* For float32 a header is the scale, with an integer's zero point as its lowest byte. Otherwise it
 * holds the two numbers that `decode_pair` needs. */
DEVICE uint32_t make_header(const gpu_matrix &m, float scale, int zero)
{
    const bool is_bf16 = m.type == DTYPE_BF16;
    if (m.coding == CODING_FP8)
        return m.type == DTYPE_F32
                   ? __float_as_uint(scale)
                   : narrow_pair_to(m.type, scale * (is_bf16 ? 0x1p120f : 0x1p8f), 0);
    if (m.type == DTYPE_F32)
        return ((__float_as_uint(scale) + 0x80) & ~0xffu) | zero;
    const int excess = !is_bf16 ? 1024 : m.coding == CODING_INT4 ? 128 : -128;
    return narrow_pair_to(m.type, scale, (float)-(excess + zero));
}

DEVICE float decode(const gpu_matrix &m, uint32_t code, uint32_t header)
{
    if (m.type != DTYPE_F32)
        return widen(m.type, m.type == DTYPE_BF16 ? decode_pair<DTYPE_BF16>(m.coding, code, header)
                                                  : decode_pair<DTYPE_F16>(m.coding, code, header));
    if (m.coding == CODING_FP8)
        return widen_fp8(code) * __uint_as_float(header);
    return (float)((int)code - (int)(header & 0xff)) * __uint_as_float(header & ~0xffu);
}

/* One weight, as a product has it. `at` counts in the matrix's order. */
DEVICE float matrix_get(const gpu_matrix &m, int member, int place, int at)
{
    char *cell = matrix_cell(m, member, place / PANEL_COLUMNS, at / SLAB);
    const int column = place % PANEL_COLUMNS, index = cell_index(m.coding, column, at % SLAB);
    if (m.coding == CODING_NONE)
        return element_get(cell, m.type, index);
    const uint8_t *codes = (const uint8_t *)cell;
    const uint32_t code =
        m.coding == CODING_INT4 ? codes[index / 2] >> index % 2 * 4 & 15 : codes[index];
    return decode(m, code, *cell_header(m, cell, column, at % SLAB));
}

/* These four give every thread the result. */
template <typename T> DEVICE T warp_sum(T x)
{
    UNROLL
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        x += __shfl_xor_sync(ALL_LANES, x, distance);
    return x;
}

/* NaN is passed over. */
DEVICE float warp_max(float x)
{
    UNROLL
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, distance));
    return x;
}

/* `scratch` is shared, with an item for each warp. The order depends on the block's size. */
template <typename T> DEVICE T block_sum(T x, T *scratch)
{
    const unsigned lane = threadIdx.x % WARP;
    x = warp_sum(x);
    __syncthreads();
    if (lane == 0)
        scratch[threadIdx.x / WARP] = x;
    __syncthreads();
    return warp_sum(lane < blockDim.x / WARP ? scratch[lane] : (T)0);
}

DEVICE float block_max(float x, float *scratch)
{
    const unsigned lane = threadIdx.x % WARP;
    x = warp_max(x);
    __syncthreads();
    if (lane == 0)
        scratch[threadIdx.x / WARP] = x;
    __syncthreads();
    return warp_max(lane < blockDim.x / WARP ? scratch[lane] : -INFINITY);
}

DEVICE float sigmoid(float x)
{
    return fast_reciprocal(1 + fast_exp2(x * -LOG2_E));
}

/* Most activations are (slope x + height) / (1 + 2^(x (linear + cubic x^2))) + floor, since
 * tanh(u) = 2 sigmoid(2u) - 1. */
struct logistic {
    float slope, height, linear, cubic, floor;
};

DEVICE logistic logistic_of(enum activation activation)
{
    switch (activation) {
    case ACTIVATION_SILU:
        return {1, 0, -LOG2_E, 0, 0};
    case ACTIVATION_GELU_TANH:
        return {1, 0, -1.59576912f * LOG2_E, -0.07135482f * LOG2_E, 0};
    case ACTIVATION_GELU_QUICK:
        return {1, 0, -1.702f * LOG2_E, 0, 0};
    case ACTIVATION_TANH:
        return {0, 2, -2 * LOG2_E, 0, -1};
    default:
        return {0, 1, -LOG2_E, 0, 0};
    }
}

DEVICE float apply_logistic(logistic f, float x)
{
    const float share = fast_reciprocal(1 + fast_exp2(x * fmaf(f.cubic * x, x, f.linear)));
    return fmaf(fmaf(f.slope, x, f.height), share, f.floor);
}

DEVICE float relu(float x)
{
    return x <= 0 ? 0 : x;
}

DEVICE float gelu(float x)
{
    const float series[] = {GELU_SERIES};
    const float size = fminf(fabsf(x), 6);
    float exponent = series[0];
    UNROLL
    for (int i = 1; i < 7; i++)
        exponent = fmaf(exponent, size, series[i]);
    return fmaf(-size, fast_exp2(exponent), relu(x));
}

DEVICE float activate(enum activation activation, float x)
{
    if (activation == ACTIVATION_NONE)
        return x;
    if (activation == ACTIVATION_GELU)
        return gelu(x);
    return activation == ACTIVATION_RELU ? relu(x) : apply_logistic(logistic_of(activation), x);
}
