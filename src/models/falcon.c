/* Falcon: a pre-norm decoder with LayerNorm and a GELU feed-forward. Falcon-RW has ALiBi and
 * ordinary blocks. From 7B up it has RoPE, few KV heads, and blocks in which attention and the
 * feed-forward both read the block's input. */
#include <math.h>

#include "plan/describe.h"

struct falcon {
    int layers, hidden, inner, vocab, positions;
    struct axis heads, kv_heads;
    float eps;
    enum activation activation;
    bool biases, tied_embeddings;
    bool parallel;
    bool two_norms; /* one for each branch of a parallel block */

    const float *slopes; /* or NULL, and then the rope counts */
    struct rope rope;
};

/* The first uploads have model types, keys and defaults of their own. */
static void read_layout(struct config *json, struct falcon *c)
{
    const char *type = config_text_or(json, "model_type", "falcon");
    const bool is_early = strcmp(type, "falcon") != 0;
    const bool grouped =
        config_bool_or(json, "new_decoder_architecture", strcmp(type, "RefinedWeb") == 0);

    c->kv_heads = c->heads;
    if (grouped)
        c->kv_heads.count =
            config_size_or(json, config_key(json, "num_kv_heads", "n_head_kv"), c->heads.count);
    else if (config_bool_or(json, "multi_query", !is_early))
        c->kv_heads.count = 1;

    c->parallel = config_bool_or(json, "parallel_attn", grouped || !is_early);
    c->two_norms = grouped && config_size_or(json, "num_ln_in_parallel_attn", 2) == 2;
    if (grouped && !c->parallel)
        config_refuse(json, "new_decoder_architecture needs parallel_attn");
    config_forbid(json, "apply_residual_connection_post_layernorm");
}

static struct falcon read_config(scope root, struct config *json)
{
    struct falcon c = {0};
    c.layers = config_layers(json, config_key(json, "num_hidden_layers", "n_layer"));
    c.hidden = config_size(json, config_key(json, "hidden_size", "n_embed"));
    c.inner = config_size_or(json, "ffn_hidden_size", 4 * c.hidden);
    c.vocab = config_size(json, "vocab_size");
    c.positions = config_size_or(json, "max_position_embeddings", 2048);
    c.heads = axis_split(root, c.hidden,
                         config_size(json, config_key(json, "num_attention_heads", "n_head")));
    c.eps = (float)config_float_or(json, "layer_norm_epsilon", 1e-5);
    c.activation = config_activation(json, "activation");
    c.biases = config_bool_or(json, "bias", false);
    c.tied_embeddings = config_bool_or(json, "tie_word_embeddings", true);
    read_layout(json, &c);

    /* The bias is added before the scores are scaled. */
    if (config_bool_or(json, "alibi", false))
        c.slopes = alibi_slopes(
            root, (struct alibi){c.heads.count, c.positions, .factor = 1 / sqrt(c.heads.size)});
    else
        c.rope = config_rope(json, (struct rope_shape){c.heads.size, c.positions});
    return c;
}

static value self_attention(scope block, const struct falcon *c, value x)
{
    scope s = scope_biased(scope_in(block, "self_attention"), c->biases);
    struct qkv qkv = linear_qkv_interleaved(s, "query_key_value", x, c->heads, c->kv_heads);
    if (!c->slopes) {
        qkv.q = rotary(s, qkv.q, &c->rope);
        qkv.k = rotary(s, qkv.k, &c->rope);
    }
    value mixed = attend(s, qkv.q, qkv.k, qkv.v, (struct attention){.slopes = c->slopes});
    return linear(s, "dense", mixed, axis_hidden(c->hidden));
}

static value feed_forward(scope block, const struct falcon *c, value x)
{
    scope s = scope_biased(scope_in(block, "mlp"), c->biases);
    value inner = linear(s, "dense_h_to_4h", x, axis_inner(c->inner));
    return linear(s, "dense_4h_to_h", activate(s, inner, c->activation), axis_hidden(c->hidden));
}

static value serial_block(scope s, const struct falcon *c, value x)
{
    value h = layer_norm(s, "input_layernorm", x, c->eps);
    x = add(s, x, self_attention(s, c, h));
    h = layer_norm(s, "post_attention_layernorm", x, c->eps);
    return add(s, x, feed_forward(s, c, h));
}

static value parallel_block(scope s, const struct falcon *c, value x)
{
    value h = layer_norm(s, c->two_norms ? "ln_attn" : "input_layernorm", x, c->eps);
    value attended = self_attention(s, c, h);
    if (c->two_norms)
        h = layer_norm(s, "ln_mlp", x, c->eps);
    value both = add(s, attended, feed_forward(s, c, h));
    return add(s, x, both);
}

static void describe(scope root, struct config *json)
{
    const struct falcon c = read_config(root, json);
    scope s = scope_biased(scope_body(root, "transformer", "word_embeddings"), true);
    ignore_tensors(root, "rotary.inv_freq");

    value x = embed_tokens(s, "word_embeddings", axis_vocab(c.vocab), axis_hidden(c.hidden));
    for (int i = 0; i < c.layers; i++)
        x = (c.parallel ? parallel_block : serial_block)(scope_layer(s, "h", i), &c, x);
    x = layer_norm(s, "ln_f", x, c.eps);
    output_logits(root, "lm_head", x, (struct head){.tied = c.tied_embeddings});
}

const struct model_family falcon_family = {"FalconForCausalLM|RWForCausalLM",
                                           "falcon|RefinedWeb|RefinedWebModel", describe};
