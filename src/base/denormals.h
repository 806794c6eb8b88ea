/* Switches the calling thread's floating-point unit to treat denormal numbers as zero. */
#pragma once

#include <stdint.h>

static inline void denormals_restore(uint64_t mode)
{
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((unsigned)mode);
#else
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#endif
}

/* Returns the mode that was in force, for denormals_restore. */
static inline uint64_t denormals_flush(void)
{
    uint64_t mode;
#if defined(__x86_64__)
    const uint64_t flush = 1 << 15 | 1 << 6; /* MXCSR.FTZ and MXCSR.DAZ */
    mode = __builtin_ia32_stmxcsr();
#else
    const uint64_t flush = 1 << 24; /* FPCR.FZ */
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    denormals_restore(mode | flush);
    return mode;
}
