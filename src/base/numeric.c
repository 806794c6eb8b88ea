/* Range reduction and Taylor series. frexp, ldexp and floor are exact everywhere. */
#include "base/numeric.h"

#include <math.h>
#include <stdint.h>

double numeric_log(double x)
{
    int exponent;
    double mantissa = frexp(x, &exponent);
    if (mantissa < M_SQRT1_2) {
        mantissa *= 2;
        exponent--;
    }

    /* log(m) = 2 atanh(z), with |z| < 0.172. */
    double z = (mantissa - 1) / (mantissa + 1);
    double series = 0;
#pragma GCC unroll 11
    for (int n = 21; n >= 1; n -= 2)
        series = series * (z * z) + 1.0 / n;
    return 2 * z * series + exponent * M_LN2;
}

double numeric_exp(double x)
{
    double twos = floor(x / M_LN2 + 0.5);
    double rest = x - twos * M_LN2;
    double series = 1;
    for (int n = 14; n >= 1; n--)
        series = 1 + series * rest / n;
    return ldexp(series, (int)twos);
}

struct sincos numeric_sincos(double angle)
{
    /* pi/2 in two parts; the first has 27 bits, so that its product is exact. */
    const double quarter_high = 0x1.921fb54p+0;
    const double quarter_low = 0x1.10b4611a62633p-30;
    int64_t quarters = (int64_t)(angle * M_2_PI + 0.5);
    double rest = angle - (double)quarters * quarter_high - (double)quarters * quarter_low;

    double s = 1;
    double c = 1;
#pragma GCC unroll 8
    for (int n = 16; n >= 2; n -= 2) {
        s = 1 - s * (rest * rest * (1.0 / (n * (n + 1))));
        c = 1 - c * (rest * rest * (1.0 / (n * (n - 1))));
    }
    s *= rest;

    const struct sincos by_quarter[] = {{s, c}, {c, -s}, {-s, -c}, {-c, s}};
    return by_quarter[quarters % 4];
}

void numeric_unit_length(float *out, const float *x, int count)
{
    double squares = 0;
    for (int i = 0; i < count; i++)
        squares += (double)x[i] * x[i];
    const double inverse = 1 / fmax(sqrt(squares), 1e-12);
    for (int i = 0; i < count; i++)
        out[i] = (float)(x[i] * inverse);
}
