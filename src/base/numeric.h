/* Elementary functions built from IEEE additions, multiplications, divisions and roots alone.
 * libm's results vary with its version and the CPU, so none of them may reach an answer. These are
 * good to about 1e-15. */
#pragma once

/* For finite x > 0. */
double numeric_log(double x);

/* For |x| < 700. */
double numeric_exp(double x);

struct sincos {
    double sin, cos;
};

/* For 0 <= angle < 2^26. */
struct sincos numeric_sincos(double angle);

/* x / max(|x|, 1e-12), as torch's `normalize`. May work in place. */
void numeric_unit_length(float *out, const float *x, int count);
