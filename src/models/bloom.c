/* BLOOM and BLOOMZ: a pre-norm decoder with ALiBi, a LayerNorm after its embedding and a GELU
 * feed-forward. */
#include "plan/describe.h"

struct bloom {
    int layers, hidden, vocab, heads, context;
    float eps;
    bool tied_embeddings;
    bool normed_residual; /* a branch is added to the output of its norm, not to the input */
};

/* The published files differ in what they call the sizes. */
static struct bloom read_config(struct config *json)
{
    struct bloom c = {0};
    c.layers = config_layers(json, config_key(json, "num_hidden_layers", "n_layer"));
    c.hidden = config_size(json, config_key(json, "n_embed", "hidden_size"));
    c.vocab = config_size(json, "vocab_size");
    c.heads = config_size(json, config_key(json, "num_attention_heads", "n_head"));
    c.context = config_size_or(json, "seq_length", 2048);
    c.eps = (float)config_float_or(json, "layer_norm_epsilon", 1e-5);
    c.tied_embeddings = config_bool_or(json, "tie_word_embeddings", true);
    c.normed_residual = config_bool_or(json, "apply_residual_connection_post_layernorm", false);
    return c;
}

static value self_attention(scope s, const struct bloom *c, value x, const float *slopes)
{
    struct axis heads = axis_split(s, c->hidden, c->heads);
    struct qkv qkv = linear_qkv_interleaved(s, "query_key_value", x, heads, heads);
    value mixed = attend(s, qkv.q, qkv.k, qkv.v, (struct attention){.slopes = slopes});
    return linear(s, "dense", mixed, axis_hidden(c->hidden));
}

static value feed_forward(scope s, const struct bloom *c, value x)
{
    value inner = linear(s, "dense_h_to_4h", x, axis_inner(4 * c->hidden));
    inner = activate(s, inner, ACTIVATION_GELU_TANH);
    return linear(s, "dense_4h_to_h", inner, axis_hidden(c->hidden));
}

static value block(scope s, const struct bloom *c, value x, const float *slopes)
{
    value h = layer_norm(s, "input_layernorm", x, c->eps);
    x = add(s, c->normed_residual ? h : x,
            self_attention(scope_in(s, "self_attention"), c, h, slopes));
    h = layer_norm(s, "post_attention_layernorm", x, c->eps);
    return add(s, c->normed_residual ? h : x, feed_forward(scope_in(s, "mlp"), c, h));
}

static void describe(scope root, struct config *json)
{
    const struct bloom c = read_config(json);
    const float *slopes = alibi_slopes(root, (struct alibi){c.heads, c.context});
    scope s = scope_biased(scope_body(root, "transformer", "word_embeddings"), true);

    value x = embed_tokens(s, "word_embeddings", axis_vocab(c.vocab), axis_hidden(c.hidden));
    x = layer_norm(s, "word_embeddings_layernorm", x, c.eps);
    for (int i = 0; i < c.layers; i++)
        x = block(scope_layer(s, "h", i), &c, x, slopes);
    x = layer_norm(s, "ln_f", x, c.eps);
    output_logits(root, "lm_head", x, (struct head){.tied = c.tied_embeddings});
}

const struct model_family bloom_family = {"BloomForCausalLM", "bloom", describe};
