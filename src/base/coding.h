/* The ways in which a number is kept in a byte or less, to be multiplied by a scale. */
#pragma once

#include "base/dtype.h"

enum coding {
    CODING_NONE,
    CODING_INT8,
    CODING_INT4,
    CODING_FP8, /* E4M3, which has no infinities */
    CODINGS,
};

enum {
    FP8_LARGEST = 448,

    /* An FP8's bits, moved into a float16, give its value over this. */
    FP8_TO_HALF = 256,
};

static inline const char *coding_name(enum coding coding)
{
    static const char *const names[CODINGS] = {"none", "int8", "int4", "fp8"};
    return names[coding];
}

/* The two codes for NaN read as 480 and -480. */
static inline float float_from_fp8(uint8_t bits)
{
    return FP8_TO_HALF * float_from_f16((uint16_t)((bits & 0x80) << 8 | (bits & 0x7f) << 7));
}

/* Rounds to nearest, ties to even. What is too large, and NaN, becomes the largest value. */
static inline uint8_t float_to_fp8(float value)
{
    const uint32_t sign = float_to_bits(value) >> 24 & 0x80;
    uint32_t magnitude = float_to_bits(value) & 0x7fffffff;
    if (magnitude >= float_to_bits(FP8_LARGEST))
        return (uint8_t)(sign | 0x7e);

    /* Adding 2^14 makes the float's last bit worth 2^-9, a denormal FP8's unit. */
    if (magnitude < float_to_bits(0x1p-6f))
        return (uint8_t)(sign | (float_to_bits(float_from_bits(magnitude) + 0x1p14f) & 0xff));
    magnitude += 0x7ffff + (magnitude >> 20 & 1);
    return (uint8_t)(sign | ((magnitude >> 20) - ((127 - 7) << 3)));
}
