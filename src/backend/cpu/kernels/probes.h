/* Loops that do nothing but read memory or multiply, to find the machine's limits. */
#pragma once

#include "backend/cpu/kernels/product.h"

enum {
    PROBE_STREAMS = 4,     /* some cores read faster from several places at once */
    PROBE_DISTANCE = 1024, /* bytes to prefetch ahead */
    PROBE_SUMS = LANES == 8 ? 12 : 24,
};

INLINE float read_streams(const char *memory, size_t size, int streams)
{
    size_t share = size / streams;
    bit_vector seen = {0};
    for (size_t at = 0; at < share; at += LINE) {
        UNROLL
        for (int stream = 0; stream < streams; stream++) {
            const char *line = memory + stream * share + at;
            if (streams == 1)
                __builtin_prefetch(line + STREAM_DISTANCE);
            else
                __builtin_prefetch(line + PROBE_DISTANCE, 0, 2);
            UNROLL
            for (size_t i = 0; i < LINE; i += sizeof(vector))
                seen |= (bit_vector)vector_load(line + i);
        }
    }
    return lanes_total((struct lanes){{(vector)seen}});
}

static float probe_memory(const char *memory, size_t size, bool in_order)
{
    return in_order ? read_streams(memory, size, 1) : read_streams(memory, size, PROBE_STREAMS);
}

INLINE double probe_instruction(bool pairs, int rounds)
{
    /* The compiler must neither know the inputs nor drop the result. */
    volatile float unknown = 0x1p-10f;
    vector input = vector_splat(unknown);
    vector sums[PROBE_SUMS];
    UNROLL
    for (int i = 0; i < PROBE_SUMS / 2; i++) {
        sums[2 * i] = vector_splat(unknown);
        sums[2 * i + 1] = vector_splat(unknown);
    }

    for (int round = 0; round < rounds; round++) {
#pragma GCC unroll 24
        for (int i = 0; i < PROBE_SUMS; i++)
            sums[i] =
                pairs ? vector_fma_pairs(input, input, sums[i]) : vector_fma(input, input, sums[i]);
    }

#pragma GCC unroll 24
    for (int i = 0; i < PROBE_SUMS; i++)
        input += sums[i];
    unknown = lanes_total((struct lanes){{input}});
    return (double)rounds * PROBE_SUMS * LANES * (pairs ? 4 : 2);
}

static double probe_arithmetic(struct format format, int rounds)
{
    return arithmetic_of(format) == PAIR_PRODUCTS ? probe_instruction(true, rounds)
                                                  : probe_instruction(false, rounds);
}
