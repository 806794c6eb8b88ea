/* Vectors of 16 bytes, which every CPU has, for the cache's code outside the kernel table. */
#pragma once

#include "backend/cpu/kernels/cells.h"

#define UNROLL _Pragma("GCC unroll 16")

typedef float four_floats __attribute__((vector_size(16)));
typedef int32_t four_words __attribute__((vector_size(16)));
typedef uint16_t eight_halves __attribute__((vector_size(16)));
typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));

/* Picks lanes of two vectors, taken as one list. */
#if defined(__clang__)
#define PICK_LANES(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK_LANES(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

static inline four_floats four_floats_at(const float *from)
{
    four_floats x;
    memcpy(&x, from, sizeof x);
    return x;
}
