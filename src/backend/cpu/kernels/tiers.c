/* Asks the CPU which instruction sets it has. */
#include "backend/cpu/kernels/tiers.h"

extern const struct kernels kernels_portable, kernels_avx2, kernels_avx512, kernels_avx512_bf16,
    kernels_neon;
extern const struct integer_kernels integers_portable, integers_avx2, integers_avx2_vnni,
    integers_avx512, integers_avx512_vnni, integers_neon, integers_neon_dot;

#if defined(__x86_64__)

#include <cpuid.h>

/* Not every compiler's `__builtin_cpu_supports` knows it. */
static bool has_avx_vnni(void)
{
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
}

struct tiers tiers_available(void)
{
    /* Every CPU with AVX2 and FMA has F16C as well. */
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");
    return (struct tiers){
        {&kernels_portable, &kernels_avx2, &kernels_avx512, &kernels_avx512_bf16},
        .count = 1 + avx2 + avx512 + bf16,
        .plain_integers = {&integers_portable, &integers_avx2, &integers_avx512,
                           &integers_avx512_vnni},
        .integers = {&integers_portable, has_avx_vnni() ? &integers_avx2_vnni : &integers_avx2,
                     vnni ? &integers_avx512_vnni : &integers_avx512, &integers_avx512_vnni},
    };
}

#else

#include <sys/auxv.h>

struct tiers tiers_available(void)
{
    const bool dots = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    return (struct tiers){
        {&kernels_portable, &kernels_neon},
        .count = 2,
        .plain_integers = {&integers_portable, &integers_neon},
        .integers = {&integers_portable, dots ? &integers_neon_dot : &integers_neon},
    };
}

#endif
