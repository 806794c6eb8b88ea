/* The twin of the kernels' ptx.cuh, which says what each of these does. */
#pragma once

#include "builtins.cuh"

#define DEVICE static inline
#define UNROLL
#define UNROLL_BY(count)
#define NO_UNROLL

#define KERNEL(name, type, threads, blocks)                                                        \
    static void name(const type &args);                                                            \
    static emulated_kernel name##_record = {#name,                                                 \
                                            [](const void *args) { name(*(const type *)args); },   \
                                            sizeof(type), threads, HOPPER};                        \
    static const bool name##_is_registered = (emulate_register(&name##_record), true);             \
    static void name(const type &args)

DEVICE char *shared_memory()
{
    return emulated.shared;
}

DEVICE uint32_t shared_address(const void *pointer)
{
    return emulate_shared_address(pointer);
}

DEVICE unsigned fresh_thread_index()
{
    return threadIdx.x;
}

DEVICE void grid_release()
{
}

DEVICE void grid_wait()
{
    emulate_grid_wait();
}

DEVICE float fast_exp2(float x)
{
    return x < -126 ? 0 : exp2f(x);
}

DEVICE float fast_reciprocal(float x)
{
    return 1 / x;
}

template <enum dtype TYPE> DEVICE uint32_t emulated_narrow(float x)
{
    if (x != x)
        return 0x7fff;
    if (TYPE == DTYPE_BF16)
        return float_to_bf16(x);
    return float_to_f16(x) + (fabsf(x) >= 65520);
}

template <enum dtype TYPE> DEVICE uint32_t narrow_pair(float low, float high)
{
    return emulated_narrow<TYPE>(low) | emulated_narrow<TYPE>(high) << 16;
}

DEVICE float widen_half(uint16_t bits)
{
    return float_from_f16(bits);
}

/* The kernels' sums and products are exact in a float, so this rounds only once. */
template <enum dtype TYPE> DEVICE uint32_t fma_pairs(uint32_t x, uint32_t y, uint32_t z)
{
    const auto wide = TYPE == DTYPE_BF16 ? float_from_bf16 : float_from_f16;
    return narrow_pair<TYPE>(wide(x) * wide(y) + wide(z),
                             wide(x >> 16) * wide(y >> 16) + wide(z >> 16));
}

DEVICE uint32_t mask_and_flip(uint32_t x, uint32_t mask, uint32_t bits)
{
    return (x & mask) ^ bits;
}

DEVICE uint32_t multiply_bf16_pairs(uint32_t x, uint32_t y)
{
    return narrow_pair<DTYPE_BF16>(float_from_bf16(x) * float_from_bf16(y),
                                   float_from_bf16(x >> 16) * float_from_bf16(y >> 16));
}

DEVICE void load_matrices(uint32_t (&to)[4], const void *row)
{
    emulate_load_matrices(to, row, false);
}

DEVICE void load_matrices_transposed(uint32_t (&to)[4], const void *row)
{
    emulate_load_matrices(to, row, true);
}

template <enum dtype TYPE>
DEVICE void warp_mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    emulated_mma mma = {TYPE, sums, {a[0], a[1], a[2], a[3]}, {b0, b1}};
    emulate_mma(&mma);
}

DEVICE void copy_async(void *to, const void *from, bool is_there)
{
    emulate_copy(to, is_there ? from : NULL, 16);
}

DEVICE void copy_commit()
{
    emulate_copy_commit();
}

template <int PENDING> DEVICE void copy_wait()
{
    emulate_copy_wait(PENDING);
}

DEVICE void barrier_init(uint64_t *barrier, int arrivals)
{
    emulate_barrier_init(barrier, arrivals);
}

DEVICE void barrier_arrive(uint64_t *barrier)
{
    emulate_barrier_arrive(barrier, 0);
}

DEVICE void barrier_wait(uint64_t *barrier, int parity)
{
    emulate_barrier_wait(barrier, parity);
}

DEVICE void barrier_arrive_after_copies(uint64_t *barrier)
{
    emulate_barrier_arrive_after_copies(barrier);
}

#if HOPPER

DEVICE void barrier_arrive_expecting(uint64_t *barrier, int bytes)
{
    emulate_barrier_arrive(barrier, bytes);
}

DEVICE void copy_bulk(void *to, const void *from, int bytes, uint64_t *barrier)
{
    emulate_copy_bulk(to, from, bytes, barrier);
}

DEVICE void copy_bulk_once(void *to, const void *from, int bytes, uint64_t *barrier)
{
    emulate_copy_bulk(to, from, bytes, barrier);
}

DEVICE void store_bulk(void *to, const void *from, int bytes)
{
    if (((uintptr_t)to | (uintptr_t)from | bytes) % 16 != 0 || bytes <= 0)
        emulate_fail("cannot store %d bytes from %p to %p", bytes, from, to);
    memcpy(to, from, bytes);
}

DEVICE void store_bulk_wait()
{
}

template <int THREADS> DEVICE void sync_first_threads()
{
    emulate_barrier(1, THREADS, 0);
}

DEVICE void prefetch_bulk(const void *from, int bytes)
{
    if (((uintptr_t)from | bytes) % 16 != 0)
        emulate_fail("cannot prefetch %d bytes from %p", bytes, from);
}

template <int COUNT> DEVICE void registers_lower()
{
}

template <int COUNT> DEVICE void registers_raise()
{
}

DEVICE void group_fence()
{
    emulate_group_fence();
}

template <int TILES> DEVICE void group_finish(float (&sums)[TILES][4])
{
    emulate_group_commit();
    emulate_group_wait(0);
}

template <enum dtype TYPE, int TILES>
DEVICE void group_mma(float (&sums)[TILES][4], const uint32_t (&a)[4], const void *b)
{
    static_assert(TILES == 4 || TILES == 8 || TILES == 16 || TILES == 32);
    const emulated_mma mma = {TYPE, sums[0], {a[0], a[1], a[2], a[3]}, {}, TILES, b};
    emulate_group_mma(&mma);
}

template <enum dtype TYPE, int TILES>
DEVICE void group_mma_transposed(float (&sums)[TILES][4], const uint32_t (&a)[4], const void *b,
                                 uint64_t stride)
{
    static_assert(TILES == 8 || TILES == 16);
    const emulated_mma mma = {TYPE, sums[0], {a[0], a[1], a[2], a[3]}, {}, TILES, b, stride};
    emulate_group_mma(&mma);
}

DEVICE void group_publish()
{
}

#endif
