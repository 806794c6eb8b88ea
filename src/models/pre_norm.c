/* LayerNorm, attention over everything, LayerNorm, and two linears; all with biases. */
#include "models/pre_norm.h"

static value self_attention(scope s, const struct pre_norm *c, value x)
{
    value q = linear(s, "q_proj", x, c->heads);
    value k = linear(scope_biased(s, c->key_bias), "k_proj", x, c->heads);
    value v = linear(s, "v_proj", x, c->heads);
    value mixed = attend(s, q, k, v, (struct attention){.bidirectional = true});
    return linear(s, "out_proj", mixed, c->hidden);
}

value pre_norm_layer(scope s, const struct pre_norm *c, value x)
{
    s = scope_biased(s, true);
    value h = layer_norm(s, c->attention_norm, x, c->eps);
    x = add(s, x, self_attention(scope_in(s, "self_attn"), c, h));
    h = layer_norm(s, c->mlp_norm, x, c->eps);
    h = activate(s, linear(s, c->fc1, h, c->inner), c->activation);
    return add(s, x, linear(s, c->fc2, h, c->hidden));
}
