/* The floating-point types that tensors come in, and conversions between them. Narrowing rounds to
 * nearest, ties to even. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum dtype {
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_OTHER,
};

static inline size_t dtype_size(enum dtype dtype)
{
    return dtype == DTYPE_F32 ? 4 : 2;
}

/* As PyTorch names it. */
const char *dtype_name(enum dtype dtype);

/* Takes "float" and "half" too. DTYPE_OTHER for any other name, and for NULL. */
enum dtype dtype_from_name(const char *name);

void dtype_widen(float *to, const void *from, enum dtype dtype, size_t count);
void dtype_narrow(void *to, const float *from, enum dtype dtype, size_t count);

static inline uint32_t float_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float float_from_bf16(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

static inline uint16_t float_to_bf16(float value)
{
    uint32_t bits = float_to_bits(value);
    if (value != value)
        return 0x7fc0;
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float float_from_f16(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
    uint32_t magnitude = bits & 0x7fff;
    if (magnitude < 0x400)
        return float_from_bits(sign | float_to_bits((float)magnitude * 0x1p-24f));
    uint32_t rebias = magnitude < 0x7c00 ? 127 - 15 : 255 - 31;
    return float_from_bits(sign | ((magnitude << 13) + (rebias << 23)));
}

/* Saturates: what is too large becomes the largest finite value. */
static inline uint16_t float_to_f16(float value)
{
    uint32_t sign = float_to_bits(value) >> 16 & 0x8000;
    uint32_t magnitude = float_to_bits(value) & 0x7fffffff;
    if (value != value)
        return 0x7e00;
    if (magnitude >= float_to_bits(65504))
        return (uint16_t)(sign | 0x7bff);

    /* Adding 0.5 makes the float's last bit worth 2^-24, a denormal half's unit. */
    if (magnitude < float_to_bits(0x1p-14f))
        return (uint16_t)(sign | (float_to_bits(float_from_bits(magnitude) + 0.5f) & 0xffff));
    magnitude += 0xfff + (magnitude >> 13 & 1);
    return (uint16_t)(sign | ((magnitude >> 13) - ((127 - 15) << 10)));
}
