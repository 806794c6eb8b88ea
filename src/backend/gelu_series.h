/* GELU is x Φ(x) = max(x, 0) - |x| Φ(-|x|). This polynomial, from its highest power down, is a fit
 * to log2 Φ(-a), for a up to 6. */
#pragma once

#define GELU_SERIES                                                                                \
    2.90438074e-05f, -0.000732330722f, 0.0079537984f, -0.0532051101f, -0.458934844f, -1.15114498f, \
        -0.999999106f
