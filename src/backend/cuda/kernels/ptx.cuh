/* Every PTX instruction that the kernels name. The tests' emulator has a twin of this file, so a
 * kernel uses nothing else but CUDA's indices, barriers, shuffles, atomics and arithmetic. */
#pragma once

#include "base/dtype.h"

#ifdef __CUDACC__

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER 1
#else
#define HOPPER 0
#endif

#define DEVICE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll(count))
#define NO_UNROLL _Pragma("unroll 1")

/* A kernel has one parameter, `args`. At least `blocks` blocks of `threads` fit a multiprocessor.
 */
#define KERNEL(name, type, threads, blocks)                                                        \
    extern "C" __global__ __launch_bounds__(threads, blocks) void name(                            \
        const __grid_constant__ type args)

/* All shared memory is the launch's. It starts at a multiple of 1,024. */
DEVICE char *shared_memory()
{
    extern __shared__ __align__(1024) char memory[];
    return memory;
}

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* threadIdx.x, read anew, so that nothing computed from it is moved out of a loop. */
DEVICE unsigned fresh_thread_index()
{
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

/* On Hopper a kernel starts once all blocks of the one before have called `grid_release` or ended.
 * Until `grid_wait`, a thread may write no global memory, and read only weights and the step. */
DEVICE void grid_release()
{
#if HOPPER
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void grid_wait()
{
#if HOPPER
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Within 2 units in the last place. Denormal results are zero. */
DEVICE float fast_exp2(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

/* Within 1 unit in the last place. */
DEVICE float fast_reciprocal(float x)
{
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
    return reciprocal;
}

/* Rounds two floats to a 16-bit type, to nearest. What is too large becomes infinite. */
template <enum dtype TYPE> DEVICE uint32_t narrow_pair(float low, float high)
{
    uint32_t pair;
    if (TYPE == DTYPE_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float widen_half(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

/* x y + z, in each half. */
template <enum dtype TYPE> DEVICE uint32_t fma_pairs(uint32_t x, uint32_t y, uint32_t z)
{
    uint32_t pair;
    if (TYPE == DTYPE_BF16)
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(x), "r"(y), "r"(z));
    else
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(x), "r"(y), "r"(z));
    return pair;
}

/* (x & mask) ^ bits. The compiler would take two instructions if both are constants. */
DEVICE uint32_t mask_and_flip(uint32_t x, uint32_t mask, uint32_t bits)
{
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "r"(mask), "r"(bits));
    return x;
}

/* Two products of bfloat16s. Denormals count. */
DEVICE uint32_t multiply_bf16_pairs(uint32_t x, uint32_t y)
{
    const uint32_t minus_zeros = 0x80008000;
    uint32_t products;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(products) : "r"(x), "r"(y), "r"(minus_zeros));
    return products;
}

/* ldmatrix: four 8x8 matrices of 16-bit numbers. Lane l names row l % 8 of matrix l / 8. */
DEVICE void load_matrices(uint32_t (&to)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

DEVICE void load_matrices_transposed(uint32_t (&to)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

#define WARP_MMA(type)                                                                             \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/* mma.m16n8k16: sums += a b. */
template <enum dtype TYPE>
DEVICE void warp_mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    if (TYPE == DTYPE_BF16)
        WARP_MMA("bf16");
    else
        WARP_MMA("f16");
}

/* cp.async: 16 bytes to shared memory, or zeros unless `is_there`. */
DEVICE void copy_async(void *to, const void *from, bool is_there)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(is_there ? 16 : 0)
                 : "memory");
}

DEVICE void copy_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Until at most so many of this thread's committed groups are under way. */
template <int PENDING> DEVICE void copy_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* mbarrier. A __syncthreads must follow the first. */
DEVICE void barrier_init(uint64_t *barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals)
                 : "memory");
#if HOPPER
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

DEVICE void barrier_arrive(uint64_t *barrier)
{
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(
                     shared_address(barrier))
                 : "memory");
}

#if HOPPER
#define BARRIER_TEST "mbarrier.try_wait"
#else
#define BARRIER_TEST "mbarrier.test_wait"
#endif

/* Until the phase of that parity is over. A new barrier counts as being past an odd one. */
DEVICE void barrier_wait(uint64_t *barrier, int parity)
{
    for (uint32_t is_over = 0; !is_over;)
        asm volatile("{ .reg .pred p; " BARRIER_TEST ".parity.shared.b64 p, [%1], %2; "
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(is_over)
                     : "r"(shared_address(barrier)), "r"(parity)
                     : "memory");
}

/* Arrives once this thread's `copy_async`s so far have landed. */
DEVICE void barrier_arrive_after_copies(uint64_t *barrier)
{
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier))
                 : "memory");
}

#if HOPPER

/* Arrives, and makes the phase wait for so many bytes of `copy_bulk` too. */
DEVICE void barrier_arrive_expecting(uint64_t *barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(bytes)
                 : "memory");
}

/* cp.async.bulk. Addresses and sizes are multiples of 16. */
DEVICE void copy_bulk(void *to, const void *from, int bytes, uint64_t *barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

/* The same for bytes that are read once, which the L2 cache then drops first. */
DEVICE void copy_bulk_once(void *to, const void *from, int bytes, uint64_t *barrier)
{
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], policy; }" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

/* From shared memory, which the writers have published, to global memory. */
DEVICE void store_bulk(void *to, const void *from, int bytes)
{
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; "
                 "cp.async.bulk.commit_group;" ::"l"(to),
                 "r"(shared_address(from)), "r"(bytes)
                 : "memory");
}

/* Until this thread's are done. */
DEVICE void store_bulk_wait()
{
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

/* As __syncthreads, for the block's first so many. */
template <int THREADS> DEVICE void sync_first_threads()
{
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

DEVICE void prefetch_bulk(const void *from, int bytes)
{
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

/* setmaxnreg: four warps lower or raise the registers of each of their threads to so many. */
template <int COUNT> DEVICE void registers_lower()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void registers_raise()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

/* wgmma, by four warps: `group_fence`, some `group_mma`s, and `group_finish`, before which neither
 * their sums nor their `a` may be touched. */
DEVICE void group_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <int TILES> DEVICE void group_finish(float (&sums)[TILES][4])
{
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL
    for (int i = 0; i < 4 * TILES; i++)
        asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

/* clang-format off */
#define SUMS_4(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 1), SUMS_4(i + 2), SUMS_4(i + 3)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 4)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 8)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 16)
#define TEN(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define NAMES_16 TEN() "%10, %11, %12, %13, %14, %15"
#define NAMES_32 TEN() TEN(1) TEN(2) "%30, %31"
#define NAMES_64 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60, %61, %62, %63"
#define NAMES_128 TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10)     \
    TEN(11) "%120, %121, %122, %123, %124, %125, %126, %127"

#define GROUP_MMA_OF(type, n, count, operands, transposed)                                         \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                   \
                 " {" NAMES_##count "}, " operands ", 1, 1, 1, " #transposed ";"                   \
                 : SUMS_##count(0)                                                                 \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor))

#define GROUP_MMA(n, count, operands, transposed)                                                  \
    if constexpr (8 * TILES == n && TYPE == DTYPE_BF16)                                            \
        GROUP_MMA_OF("bf16", n, count, operands, transposed);                                      \
    if constexpr (8 * TILES == n && TYPE == DTYPE_F16)                                             \
        GROUP_MMA_OF("f16", n, count, operands, transposed)
/* clang-format on */

/* Each warp does as `warp_mma` would for each 8 rows of `b`. Those are 128 bytes long and swizzled,
 * and start at a multiple of 1,024; `b` points to 16 numbers within the first. */
template <enum dtype TYPE, int TILES>
DEVICE void group_mma(float (&sums)[TILES][4], const uint32_t (&a)[4], const void *b)
{
    const uint64_t swizzle_128 = 1ull << 62, eight_rows = (1024ull >> 4) << 32, unused = 1 << 16;
    const uint64_t descriptor =
        swizzle_128 | eight_rows | unused | (shared_address(b) & 0x3ffff) >> 4;
    GROUP_MMA(32, 16, "{%16, %17, %18, %19}, %20", 0);
    GROUP_MMA(64, 32, "{%32, %33, %34, %35}, %36", 0);
    GROUP_MMA(128, 64, "{%64, %65, %66, %67}, %68", 0);
    GROUP_MMA(256, 128, "{%128, %129, %130, %131}, %132", 0);
}

/* The same, but the 16 rows of `b` are the inputs. Each further 64 columns lie `stride` bytes on.
 */
template <enum dtype TYPE, int TILES>
DEVICE void group_mma_transposed(float (&sums)[TILES][4], const uint32_t (&a)[4], const void *b,
                                 uint64_t stride)
{
    static_assert(TILES == 8 || TILES == 16, "there is no such instruction here");
    const uint64_t swizzle_128 = 1ull << 62, eight_rows = (1024ull >> 4) << 32;
    const uint64_t descriptor =
        swizzle_128 | eight_rows | stride >> 4 << 16 | (shared_address(b) & 0x3ffff) >> 4;
    GROUP_MMA(64, 32, "{%32, %33, %34, %35}, %36", 1);
    GROUP_MMA(128, 64, "{%64, %65, %66, %67}, %68", 1);
}

/* Lets wgmma see the stores and `copy_async`s that this thread has made, or has waited for. */
DEVICE void group_publish()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

#endif
#endif
