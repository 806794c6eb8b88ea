/* JAIS: GPT-2's blocks with ALiBi and a SwiGLU feed-forward, and the constant factors of muP on
 * its embeddings, its attention scores and its logits. */
#include "plan/describe.h"

struct jais {
    int layers, hidden, inner, vocab, positions;
    struct axis heads;
    float eps, embedding_scale;
    struct attention attention;
    struct head head;
};

/* A slope that shrank as the sequence grew would depend on how the prompt was cut into chunks. Up
 * to train_seq_len that kind of scaling changes nothing. */
static const float *read_slopes(scope s, struct config *json, const struct jais *c)
{
    struct config scaling = config_section(json, "alibi_scaling");
    config_require(&scaling, "type", "linear");
    const int unscaled = config_has(&scaling, "factor")
                             ? MAX_CONFIG_SIZE
                             : config_size_or(&scaling, "train_seq_len", MAX_CONFIG_SIZE);
    if (json->max_model_len > unscaled && config_has(&scaling, "train_seq_len"))
        config_refuse(json,
                      "above its train_seq_len of %d, alibi_scaling would vary with the length; "
                      "give it a fixed factor with --hf-overrides",
                      unscaled);

    return alibi_slopes(s, (struct alibi){c->heads.count, MIN_OF(c->positions, unscaled),
                                          .factor = 1.0 / config_factor_or(&scaling, "factor", 1),
                                          .stored = "relative_pe.slopes"});
}

/* The 13B models have older names for the factors. */
static void read_factors(struct config *json, struct jais *c)
{
    c->embedding_scale =
        config_factor_or(json, config_key(json, "embeddings_scale", "mup_embeddings_scale"), 1);
    c->head.scale = config_factor_or(json, "mup_output_alpha", 1);
    c->head.scale *= config_factor_or(json, "mup_width_scale", 1);
    c->head.scale = config_factor_or(json, "width_scale", c->head.scale);

    if (!config_bool_or(json, "scale_attn_weights", true))
        c->attention.scale = 1;
    else if (config_bool_or(json, config_key(json, "scale_qk_dot_by_d", "mup_scale_qk_dot_by_d"),
                            false))
        c->attention.scale = 1 / (float)c->heads.size;
    config_forbid(json, "scale_attn_by_inverse_layer_idx");
}

static struct jais read_config(scope s, struct config *json)
{
    struct jais c = {0};
    c.layers = config_layers(json, "n_layer");
    c.hidden = config_size(json, "n_embd");
    c.inner = config_size_or(json, "n_inner", 4 * c.hidden);
    c.vocab = config_size(json, "vocab_size");
    c.positions = config_size(json, "n_positions");
    c.heads = axis_split(s, c.hidden, config_size(json, "n_head"));
    c.eps = (float)config_float_or(json, "layer_norm_epsilon", 1e-5);
    c.head.tied = config_bool_or(json, "tie_word_embeddings", true);
    config_require(json, "activation_function", "swiglu");
    config_require(json, "position_embedding_type", "alibi");
    read_factors(json, &c);
    c.attention.slopes = read_slopes(s, json, &c);
    return c;
}

static value self_attention(scope s, const struct jais *c, value x)
{
    struct qkv qkv = linear_qkv(s, "c_attn", x, c->heads, c->heads);
    value mixed = attend(s, qkv.q, qkv.k, qkv.v, c->attention);
    return linear(s, "c_proj", mixed, axis_hidden(c->hidden));
}

static value feed_forward(scope s, const struct jais *c, value x)
{
    value gate = linear(s, "c_fc2", x, axis_inner(c->inner));
    value up = linear(s, "c_fc", x, axis_inner(c->inner));
    return linear(s, "c_proj", silu_gate(s, gate, up), axis_hidden(c->hidden));
}

static value block(scope s, const struct jais *c, value x)
{
    value h = layer_norm(s, "ln_1", x, c->eps);
    x = add(s, x, self_attention(scope_in(s, "attn"), c, h));
    h = layer_norm(s, "ln_2", x, c->eps);
    return add(s, x, feed_forward(scope_in(s, "mlp"), c, h));
}

static void describe(scope root, struct config *json)
{
    scope s = scope_body(root, "transformer", "wte");
    s.transposed = s.biased = true;
    const struct jais c = read_config(s, json);
    ignore_tensors(root, ".attn.bias");
    ignore_tensors(root, ".attn.masked_bias");

    value x = embed_tokens(s, "wte", axis_vocab(c.vocab), axis_hidden(c.hidden));
    x = multiply(s, x, c.embedding_scale);
    for (int i = 0; i < c.layers; i++)
        x = block(scope_layer(s, "h", i), &c, x);
    x = layer_norm(s, "ln_f", x, c.eps);
    output_logits(root, "lm_head", x, c.head);
}

const struct model_family jais_family = {"JAISLMHeadModel", "jais", describe};
