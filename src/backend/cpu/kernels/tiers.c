/* Asks the CPU which instruction sets it has. */
#include "backend/cpu/kernels/tiers.h"

extern const struct kernels kernels_portable, kernels_avx2, kernels_avx512, kernels_avx512_bf16,
    kernels_neon;

#if defined(__x86_64__)

struct tiers tiers_available(void)
{
    struct tiers tiers = {
        {&kernels_portable, &kernels_avx2, &kernels_avx512, &kernels_avx512_bf16}};

    /* Every CPU with AVX2 and FMA has F16C as well. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    bool bf16 = avx512 && __builtin_cpu_supports("avx512bf16");
    tiers.count = 1 + avx2 + avx512 + bf16;
    return tiers;
}

#else

struct tiers tiers_available(void)
{
    return (struct tiers){{&kernels_portable, &kernels_neon}, .count = 2};
}

#endif
