/* What CUDA C++ gives a kernel without a header, as far as ours use it. */
#pragma once

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "emulator.h"

#define __host__
#define __device__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __trap() emulate_fail("trap")
#define __builtin_assume(condition) ((condition) ? (void)0 : emulate_fail("not so: " #condition))

#define threadIdx emulated.thread
#define blockIdx emulated.block
#define blockDim emulated.threads
#define gridDim emulated.blocks

#define VECTORS(name, type)                                                                        \
    struct alignas(2 * sizeof(type)) name##2                                                       \
    {                                                                                              \
        type x, y;                                                                                 \
    };                                                                                             \
    struct alignas(4 * sizeof(type) < 16 ? 4 * sizeof(type) : 16) name##4                          \
    {                                                                                              \
        type x, y, z, w;                                                                           \
    };                                                                                             \
    static inline name##2 make_##name##2(type x, type y)                                           \
    {                                                                                              \
        return {x, y};                                                                             \
    }                                                                                              \
    static inline name##4 make_##name##4(type x, type y, type z, type w)                           \
    {                                                                                              \
        return {x, y, z, w};                                                                       \
    }

VECTORS(uchar, unsigned char)
VECTORS(ushort, unsigned short)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(ulonglong, unsigned long long)
VECTORS(float, float)
VECTORS(double, double)
#undef VECTORS

/* Arithmetic */

#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __float_as_int(x) __builtin_bit_cast(int, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __popc(x) __builtin_popcount(x)
#define __popcll(x) __builtin_popcountll(x)
#define __ffs(x) __builtin_ffs(x)
#define __ffsll(x) __builtin_ffsll(x)
#define __umulhi(a, b) ((unsigned)((uint64_t)(unsigned)(a) * (unsigned)(b) >> 32))
#define __umul64hi(a, b) ((uint64_t)((__uint128_t)(uint64_t)(a) * (uint64_t)(b) >> 64))
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)
#define __frcp_rn(x) (1 / (float)(x))
#define __fdiv_rn(x, y) ((float)(x) / (float)(y))
#define __fsqrt_rn(x) sqrtf(x)
#define rsqrtf(x) ((float)(1 / sqrt((double)(x))))

static inline float __fdividef(float x, float y)
{
    return fabsf(y) > 0x1p126f ? x * (0 / y) : x / y;
}

static inline int __clz(unsigned x)
{
    return x ? __builtin_clz(x) : 32;
}

static inline int __clzll(unsigned long long x)
{
    return x ? __builtin_clzll(x) : 64;
}

static inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector)
{
    const uint64_t bytes = (uint64_t)y << 32 | x;
    unsigned picked = 0;
    for (int i = 0; i < 4; i++)
        picked |= (unsigned)(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return picked;
}

/* Of a number and NaN, these give the number. */
template <typename A, typename B> static inline auto min(A a, B b)
{
    const decltype(a + b) x = a, y = b;
    return x < y || y != y ? x : y;
}

template <typename A, typename B> static inline auto max(A a, B b)
{
    const decltype(a + b) x = a, y = b;
    return x > y || y != y ? x : y;
}

/* Memory. One thread runs at a time, so every access is atomic. */

#define __ldg(pointer) (*(pointer))
#define __ldcg(pointer) (*(pointer))
#define __ldcs(pointer) (*(pointer))
#define __stcg(pointer, ...) (void)(*(pointer) = (__VA_ARGS__))
#define __stcs(pointer, ...) (void)(*(pointer) = (__VA_ARGS__))
#define __threadfence() (void)0
#define __threadfence_block() (void)0
#define __threadfence_system() (void)0

#define ATOMIC(name, result)                                                                       \
    template <typename T, typename U> static inline T name(T *pointer, U operand)                  \
    {                                                                                              \
        const T old = *pointer, x = operand;                                                       \
        *pointer = (result);                                                                       \
        return old;                                                                                \
    }

ATOMIC(atomicAdd, old + x)
ATOMIC(atomicSub, old - x)
ATOMIC(atomicExch, x)
ATOMIC(atomicMin, min(old, x))
ATOMIC(atomicMax, max(old, x))
ATOMIC(atomicAnd, (old & x))
ATOMIC(atomicOr, old | x)
ATOMIC(atomicXor, old ^ x)
ATOMIC(atomicInc, old >= x ? 0 : old + 1)
#undef ATOMIC

template <typename T, typename U, typename V> static inline T atomicCAS(T *pointer, U expected, V x)
{
    const T old = *pointer;
    *pointer = old == (T)expected ? (T)x : old;
    return old;
}

/* Blocks and warps */

#define __syncthreads() (void)emulate_barrier(0, 0, false)
#define __syncthreads_count(vote) emulate_barrier(0, 0, (vote) != 0)
#define __syncthreads_or(vote) (int)(emulate_barrier(0, 0, (vote) != 0) > 0)
#define __syncthreads_and(vote) (int)(emulate_barrier(0, 0, (vote) == 0) == 0)
#define __ballot_sync(lanes, vote) emulate_ballot(lanes, (vote) != 0)
#define __any_sync(lanes, vote) (int)(emulate_ballot(lanes, (vote) != 0) != 0)
#define __all_sync(lanes, vote) (int)(emulate_ballot(lanes, (vote) == 0) == 0)

static inline void __syncwarp(unsigned lanes = ~0u)
{
    emulate_ballot(lanes, false);
}

template <typename T> static inline uint64_t emulated_bits(T x)
{
    static_assert(sizeof x <= sizeof(uint64_t));
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof x);
    return bits;
}

/* `source` counts within a lane's segment of `width`. */
template <typename T> static inline T __shfl_sync(unsigned lanes, T x, int source, int width = 32)
{
    const int first = threadIdx.x % 32 & -width;
    const uint64_t bits = emulate_shuffle(lanes, emulated_bits(x), first + (source & (width - 1)));
    memcpy(&x, &bits, sizeof x);
    return x;
}

template <typename T> static inline T __shfl_xor_sync(unsigned lanes, T x, int flip, int width = 32)
{
    const int lane = threadIdx.x % 32, source = lane ^ (flip & 31);
    return __shfl_sync(lanes, x, source > (lane | (width - 1)) ? lane : source);
}

template <typename T> static inline T __shfl_up_sync(unsigned lanes, T x, int by, int width = 32)
{
    const int lane = threadIdx.x & (width - 1);
    return __shfl_sync(lanes, x, lane >= by ? lane - by : lane, width);
}

template <typename T> static inline T __shfl_down_sync(unsigned lanes, T x, int by, int width = 32)
{
    const int lane = threadIdx.x & (width - 1);
    return __shfl_sync(lanes, x, lane + by < width ? lane + by : lane, width);
}

template <typename T> static inline unsigned __match_any_sync(unsigned lanes, T x)
{
    uint64_t values[32];
    unsigned matches = emulate_share(lanes, emulated_bits(x), values);
    for (int lane = 0; lane < 32; lane++)
        matches &= ~((unsigned)(values[lane] != emulated_bits(x)) << lane);
    return matches;
}

#define REDUCTION(name, result)                                                                    \
    template <typename T> static inline auto name(unsigned lanes, T operand)                       \
    {                                                                                              \
        uint64_t values[32];                                                                       \
        auto total = +operand;                                                                     \
        const unsigned others = emulate_share(lanes, total, values) & ~(1u << threadIdx.x % 32);   \
        for (int lane = 0; lane < 32; lane++) {                                                    \
            const decltype(total) x = values[lane];                                                \
            total = others >> lane & 1 ? (result) : total;                                         \
        }                                                                                          \
        return total;                                                                              \
    }

REDUCTION(__reduce_add_sync, total + x)
REDUCTION(__reduce_min_sync, min(total, x))
REDUCTION(__reduce_max_sync, max(total, x))
REDUCTION(__reduce_and_sync, (total & x))
REDUCTION(__reduce_or_sync, total | x)
#undef REDUCTION
