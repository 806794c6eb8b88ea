/* What a model file needs besides describe.h for a mixture of experts. */
#pragma once

#include "plan/describe.h"

/* Reads the number of experts from `experts_key`, and num_experts_per_tok. The fallbacks are in
 * `usual`, which gives all other settings too. */
struct routing config_routing(struct config *json, const char *experts_key, struct routing usual);

/* A tensor for `struct routing`, with an element for each expert. */
const struct tensor *routing_bias(scope s, const char *tensor, int experts);

/* Each token's choice of experts, and their weights. */
struct routes {
    value choices;
    int experts, top_k;
};

/* `name` is the router: a linear that gives each expert a logit. */
struct routes route(scope s, const char *name, value x, struct routing settings);

struct experts {
    const char *gate, *up, *down; /* the names of an expert's linears */
    struct axis inner;
};

/* The weighted sum of what each token's experts make of it. They are SwiGLU feed-forwards, in the
 * modules NAME.0, NAME.1 and so on, or stacked in NAME.gate_up_proj and NAME.down_proj. */
value swiglu_experts(scope s, const char *name, value x, struct routes routes,
                     struct experts experts);
