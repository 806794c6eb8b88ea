/* Defines the kernels of flash attention on the tensor cores, for one type of cache.
 *
 * Each score and each weighted value is one chain of products over 16 numbers at a time, in order,
 * whichever warp or instruction computes it. So all kernels of one size give the same bits. */
#pragma once

#include "backend/cuda/kernels/attention_warps.cuh"
#if HOPPER
#include "backend/cuda/kernels/attention_piped.cuh"
#endif

template <class S> DEVICE void attend(const attention_args &args)
{
#if HOPPER
    if constexpr (S::PIPED)
        attend_piped<S>(args);
    else
#endif
        attend_by_warps<S>(args);
}

#define ATTENTION_KERNEL(name, blocks, ...)                                                        \
    KERNEL(name, attention_args, (attention_shape<__VA_ARGS__>::THREADS), blocks)                  \
    {                                                                                              \
        attend<attention_shape<__VA_ARGS__>>(args);                                                \
    }

/* Slim blocks leave some registers to the kernels before and after them. */
#define ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, size)                                        \
    ATTENTION_KERNEL(attend_slim_##name##_##size, size <= 128 ? 3 : 2, type, is_fp8, size, false)  \
    ATTENTION_KERNEL(attend_broad_##name##_##size, 1, type, is_fp8, size, true)

#define ATTENTION_KERNELS(name, type, is_fp8)                                                      \
    ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, 64)                                              \
    ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, 128)                                             \
    ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, 256)                                             \
    ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, 576)
