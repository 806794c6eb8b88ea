/* GPT-2: a pre-norm decoder with learned positions, LayerNorm and a GELU feed-forward. */
#include <math.h>

#include "plan/describe.h"

struct gpt2 {
    int layers, hidden, inner, vocab, positions, heads;
    float eps;
    bool scale_by_size, scale_by_depth, tied_embeddings;
};

static struct gpt2 read_config(struct config *json)
{
    struct gpt2 c = {0};
    c.layers = config_layers(json, "n_layer");
    c.hidden = config_size(json, "n_embd");
    c.inner = config_size_or(json, "n_inner", 4 * c.hidden);
    c.vocab = config_size(json, "vocab_size");
    c.positions = config_size(json, "n_positions");
    c.heads = config_size(json, "n_head");
    c.eps = (float)config_float_or(json, "layer_norm_epsilon", 1e-5);
    c.scale_by_size = config_bool_or(json, "scale_attn_weights", true);
    c.scale_by_depth = config_bool_or(json, "scale_attn_by_inverse_layer_idx", false);
    c.tied_embeddings = config_bool_or(json, "tie_word_embeddings", true);
    config_require(json, "activation_function", "gelu_new|gelu_pytorch_tanh|gelu_fast");
    if (c.hidden % c.heads != 0)
        config_refuse(json, "n_embd must be a multiple of n_head");
    return c;
}

static value self_attention(scope s, const struct gpt2 *c, value x, int layer)
{
    struct axis heads = axis_heads(c->heads, c->hidden / c->heads);
    double scale =
        (c->scale_by_size ? 1 / sqrt(heads.size) : 1) / (c->scale_by_depth ? layer + 1 : 1);

    struct qkv qkv = linear_qkv(s, "c_attn", x, heads, heads);
    value mixed = attend(s, qkv.q, qkv.k, qkv.v, (struct attention){.scale = (float)scale});
    return linear(s, "c_proj", mixed, axis_hidden(c->hidden));
}

static value feed_forward(scope s, const struct gpt2 *c, value x)
{
    value inner = linear(s, "c_fc", x, axis_inner(c->inner));
    return linear(s, "c_proj", activate(s, inner, ACTIVATION_GELU_TANH), axis_hidden(c->hidden));
}

static value block(scope s, const struct gpt2 *c, value x, int layer)
{
    value h = layer_norm(s, "ln_1", x, c->eps);
    x = add(s, x, self_attention(scope_in(s, "attn"), c, h, layer));
    h = layer_norm(s, "ln_2", x, c->eps);
    return add(s, x, feed_forward(scope_in(s, "mlp"), c, h));
}

static void describe(scope root, struct config *json)
{
    const struct gpt2 c = read_config(json);

    /* The original files store each layer's causal mask. */
    scope s = scope_body(root, "transformer", "wte");
    s.transposed = s.biased = true;
    ignore_tensors(root, ".attn.bias");
    ignore_tensors(root, ".attn.masked_bias");

    value x = embed_tokens(s, "wte", axis_vocab(c.vocab), axis_hidden(c.hidden));
    x = add(s, x, embed_positions(s, "wpe", c.positions, axis_hidden(c.hidden)));
    for (int i = 0; i < c.layers; i++)
        x = block(scope_layer(s, "h", i), &c, x, i);
    x = layer_norm(s, "ln_f", x, c.eps);
    output_logits(root, "lm_head", x, (struct head){.tied = c.tied_embeddings});
}

const struct model_family gpt2_family = {"GPT2LMHeadModel", "gpt2", describe};
