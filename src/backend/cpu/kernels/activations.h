/* The activations, for one tier. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector.h"
#include "backend/gelu_series.h"

INLINE vector one_plus_exp_of_minus(vector x)
{
    return 1 + vector_exp2(x * (float)-M_LOG2E);
}

INLINE vector sigmoid_of(vector x)
{
    return 1 / one_plus_exp_of_minus(x);
}

INLINE vector silu_of(vector x)
{
    return x / one_plus_exp_of_minus(x);
}

/* (1 + tanh(u)) / 2 = sigmoid(2u) */
INLINE vector gelu_tanh_of(vector x)
{
    const double linear = M_2_SQRTPI * M_SQRT2;
    return x / one_plus_exp_of_minus(x * ((float)linear + (float)(0.044715 * linear) * (x * x)));
}

INLINE vector gelu_quick_of(vector x)
{
    return x / one_plus_exp_of_minus(x * 1.702f);
}

/* vector_max would flush a denormal on some tiers, and keep it on others. */
INLINE vector relu_of(vector x)
{
    return vector_select(x <= 0, vector_splat(0), x);
}

INLINE vector gelu_of(vector x)
{
    static const float series[] = {GELU_SERIES};
    const vector size = vector_min(vector_splat(6), (vector)((bit_vector)x & 0x7fffffff));
    vector exponent = vector_splat(series[0]);
    UNROLL
    for (int i = 1; i < 7; i++)
        exponent = vector_fma(exponent, size, vector_splat(series[i]));
    return vector_fma(-size, vector_exp2(exponent), vector_max(vector_splat(0), x));
}

#define DEFINE_ACTIVATION(name, function)                                                          \
    static void name(float *out, const float *x, const float *factor, int count)                   \
    {                                                                                              \
        for (int i = 0; i < count; i += LANES) {                                                   \
            const vector result = function(vector_load(x + i));                                    \
            vector_store(out + i, factor ? result * vector_load(factor + i) : result);             \
        }                                                                                          \
    }

DEFINE_ACTIVATION(silu, silu_of)
DEFINE_ACTIVATION(gelu, gelu_of)
DEFINE_ACTIVATION(gelu_tanh, gelu_tanh_of)
DEFINE_ACTIVATION(gelu_quick, gelu_quick_of)
DEFINE_ACTIVATION(relu, relu_of)
DEFINE_ACTIVATION(hyperbolic_tangent, vector_tanh)
DEFINE_ACTIVATION(sigmoid, sigmoid_of)
