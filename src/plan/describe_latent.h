/* What a model file needs besides describe.h for multi-head latent attention.
 *
 * One matrix projects a token's latent c up to each head's key Uk c and value Uv c. Neither is ever
 * formed, since q . (Uk c) = (Uk^T q) . c, and a mix of values is Uv times that mix of latents. So
 * all heads attend to the latent itself, and only that is cached. */
#pragma once

#include "plan/describe.h"

struct head_parts {
    value first, second;
};

/* One matrix that holds, head by head, a part like `first` and then one of `second_size`. Not for a
 * transposed scope. */
struct head_parts linear_in_parts(scope s, const char *name, value x, struct axis first,
                                  int second_size);

/* Each head of `x`, followed by the same one of `y`. */
value concatenate(scope s, value x, value y);

/* The shape of a matrix that holds, head by head, Uk and then Uv. */
struct up_projection {
    int heads, key_size, value_size;
    int latent_size;
};

/* Uk^T q and Uv x, for each head. */
value absorb_keys(scope s, const char *name, value q, struct up_projection shape);
value expand_values(scope s, const char *name, value x, struct up_projection shape);

/* Mixes the first `settings.latent` dimensions of the keys, which have one head. */
value attend_latent(scope s, value q, value k, struct attention settings);
