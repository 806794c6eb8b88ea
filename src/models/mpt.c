/* MPT: a pre-norm decoder with ALiBi, LayerNorm and a GELU feed-forward, usually without biases.
 * The settings mean what they do in LLM Foundry, which trained it; transformers ignores several. */
#include <math.h>

#include "plan/describe.h"

struct mpt {
    int layers, hidden, inner, vocab, positions;
    struct axis heads, kv_heads;
    float eps;
    bool biases, attention_biases, learned_positions;
    float clip; /* of queries, keys and values; 0 for none */
    bool qk_norm;
    struct attention attention;
    struct head head;
};

static void read_attention(scope root, struct config *json, struct mpt *c)
{
    struct config attn = config_section(json, "attn_config");
    config_require(&attn, "attn_type",
                   "multihead_attention|multiquery_attention|grouped_query_attention");
    const char *type = config_text_or(&attn, "attn_type", "multihead_attention");
    c->kv_heads = c->heads;
    if (strcmp(type, "multiquery_attention") == 0)
        c->kv_heads.count = 1;
    else if (strcmp(type, "grouped_query_attention") == 0)
        c->kv_heads.count = config_size(&attn, "kv_n_heads");

    c->clip = (float)config_float_or(&attn, "clip_qkv", 0);
    c->qk_norm = config_bool_or(&attn, "qk_ln", false);
    c->attention.scale = config_factor_or(&attn, "softmax_scale", 0);

    /* ALiBi wins over learned_pos_emb, which the published files leave on. */
    const float bias_max = config_factor_or(&attn, "alibi_bias_max", 8);
    if (config_bool_or(&attn, "alibi", true))
        c->attention.slopes =
            alibi_slopes(root, (struct alibi){c->heads.count, c->positions, bias_max});
    else if (!(c->learned_positions = config_bool_or(json, "learned_pos_emb", true)))
        config_refuse(json, "without alibi, learned_pos_emb must be true");

    static const char *const lacking[] = {
        "prefix_lm", "rope", "nope", "qk_gn", "sliding_window_size", "attn_logit_softcapping"};
    for (size_t i = 0; i < COUNT_OF(lacking); i++)
        config_forbid(&attn, lacking[i]);
    struct config tuning = config_section(&attn, "attn_temperature_tuning");
    config_forbid(&tuning, "attn_scale");
}

static int read_inner(struct config *json, int hidden)
{
    struct config ffn = config_section(json, "ffn_config");
    struct config activation = config_section(&ffn, "ffn_act_fn");
    config_require(&ffn, "ffn_type", "mptmlp");
    config_require(&activation, "name", "gelu");
    config_require(&activation, "approximate", "none");

    const double inner = hidden * config_float_or(json, "expansion_ratio", 4);
    const bool is_sound = inner >= 1 && inner <= MAX_CONFIG_SIZE;
    if (!is_sound)
        config_refuse(json, "expansion_ratio times d_model must be 1 to %d", MAX_CONFIG_SIZE);
    return config_size_or(&ffn, "ffn_hidden_size", is_sound ? (int)inner : 1);
}

static float read_logit_scale(struct config *json, int hidden)
{
    if (!config_is_text(json, "logit_scale"))
        return config_factor_or(json, "logit_scale", 1);
    config_require(json, "logit_scale", "inv_sqrt_d_model");
    return (float)(1 / sqrt(hidden));
}

static struct mpt read_config(scope root, struct config *json)
{
    struct mpt c = {0};
    c.layers = config_layers(json, "n_layers");
    c.hidden = config_size(json, "d_model");
    c.inner = read_inner(json, c.hidden);
    c.vocab = config_size(json, "vocab_size");
    c.positions = config_size_or(json, "max_seq_len", 2048);
    c.heads = axis_split(root, c.hidden, config_size(json, "n_heads"));
    c.eps = (float)config_float_or(json, config_key(json, "norm_eps", "layer_norm_epsilon"), 1e-5);
    c.biases = !config_bool_or(json, "no_bias", true);
    c.attention_biases = config_bool_or(json, "attention_bias", c.biases);
    c.head.tied = config_bool_or(json, "tie_word_embeddings", true);
    c.head.scale = read_logit_scale(json, c.hidden);
    c.head.cap = config_factor_or(json, "final_logit_softcapping", 0);
    config_require(json, "norm_type", "low_precision_layernorm|layernorm");
    config_forbid(json, "block_overrides");
    read_attention(root, json, &c);
    return c;
}

static value self_attention(scope s, const struct mpt *c, value x)
{
    scope projections = scope_biased(s, c->attention_biases);
    struct qkv qkv = linear_qkv(projections, "Wqkv", x, c->heads, c->kv_heads);
    if (c->clip > 0) {
        qkv.q = clamp(s, qkv.q, c->clip);
        qkv.k = clamp(s, qkv.k, c->clip);
        qkv.v = clamp(s, qkv.v, c->clip);
    }
    if (c->qk_norm) {
        qkv.q = layer_norm_across_heads(s, "q_ln", qkv.q, c->eps);
        qkv.k = layer_norm_across_heads(s, "k_ln", qkv.k, c->eps);
    }
    value mixed = attend(s, qkv.q, qkv.k, qkv.v, c->attention);
    return linear(s, "out_proj", mixed, axis_hidden(c->hidden));
}

static value feed_forward(scope s, const struct mpt *c, value x)
{
    value inner = linear(s, "up_proj", x, axis_inner(c->inner));
    return linear(s, "down_proj", activate(s, inner, ACTIVATION_GELU), axis_hidden(c->hidden));
}

static value block(scope s, const struct mpt *c, value x)
{
    value h = layer_norm(s, "norm_1", x, c->eps);
    x = add(s, x, self_attention(scope_in(s, "attn"), c, h));
    h = layer_norm(s, "norm_2", x, c->eps);
    return add(s, x, feed_forward(scope_in(s, "ffn"), c, h));
}

static void describe(scope root, struct config *json)
{
    const struct mpt c = read_config(root, json);
    scope s = scope_biased(scope_body(root, "transformer", "wte"), c.biases);

    value x = embed_tokens(s, "wte", axis_vocab(c.vocab), axis_hidden(c.hidden));
    if (c.learned_positions)
        x = add(s, x, embed_positions(s, "wpe", c.positions, axis_hidden(c.hidden)));
    for (int i = 0; i < c.layers; i++)
        x = block(scope_layer(s, "blocks", i), &c, x);
    x = layer_norm(s, "norm_f", x, c.eps);
    output_logits(root, "lm_head", x, c.head);
}

const struct model_family mpt_family = {"MPTForCausalLM|MptForCausalLM", "mpt", describe};
