/* The slopes of ALiBi (Press, Smith and Lewis, "Train Short, Test Long", 2022). */
#include <math.h>

#include "base/numeric.h"
#include "plan/recorder.h"

enum {
    LAST_EXPONENT = 200 /* a gentler slope is 0 in float32 anyway */
};

/* With n heads, a power of two, head i has the exponent (i + 1) / n. Heads beyond the largest such
 * n take the exponents halfway between those, from the lowest up. */
static double exponent_of(int head, int heads)
{
    int whole = 1;
    while (2 * whole <= heads)
        whole *= 2;
    return (head < whole ? head + 1 : head - whole + 0.5) / whole;
}

const float *alibi_slopes(scope s, struct alibi settings)
{
    if (recorder_failed(s))
        return NULL;
    struct plan *plan = s.recorder->plan;
    plan->context = settings.context;
    plan->extrapolates = true;

    float *slopes = arena_alloc(&plan->arena, settings.heads, sizeof *slopes);
    if (settings.stored && scope_has(s, settings.stored)) {
        const struct tensor *stored = recorder_take(s, settings.stored, settings.heads, 1);
        if (stored)
            tensor_read_floats(stored, 0, settings.heads, slopes, s.recorder->config.error);
    } else {
        const double bias_max = settings.bias_max > 0 ? settings.bias_max : 8;
        for (int head = 0; head < settings.heads; head++) {
            const double exponent = bias_max * exponent_of(head, settings.heads);
            slopes[head] = (float)numeric_exp(-M_LN2 * fmin(exponent, LAST_EXPONENT));
        }
    }

    for (int head = 0; settings.factor > 0 && head < settings.heads; head++)
        slopes[head] = (float)(slopes[head] * settings.factor);
    return slopes;
}
