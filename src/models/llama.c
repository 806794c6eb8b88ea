/* Llama 2 and 3, and SmolLM: a pre-norm decoder with rotary grouped-query attention and a SwiGLU
 * feed-forward. Runs once, at load. Names are the checkpoint's own. */
#include "models/llama.h"

static int read_size(struct config *json, const char *key, bool is_nested, int of_7b)
{
    return is_nested ? config_size_or(json, key, of_7b) : config_size(json, key);
}

struct llama llama_read_config(struct config *json, struct llama_defaults defaults)
{
    struct llama c = {0};
    c.layers = defaults.is_nested ? config_layers_or(json, "num_hidden_layers", 32)
                                  : config_layers(json, "num_hidden_layers");
    c.hidden = read_size(json, "hidden_size", defaults.is_nested, 4096);
    c.intermediate = read_size(json, "intermediate_size", defaults.is_nested, 11008);
    c.vocab = read_size(json, "vocab_size", defaults.is_nested, 32000);
    c.heads = read_size(json, "num_attention_heads", defaults.is_nested, 32);
    c.eps = (float)config_float_or(json, "rms_norm_eps", defaults.eps > 0 ? defaults.eps : 1e-6);
    c.tied_embeddings = config_bool_or(json, "tie_word_embeddings", false);
    config_require(json, "hidden_act", "silu|swish");

    bool grouped = defaults.kv_heads && !config_is_null(json, "num_key_value_heads");
    c.kv_heads = config_size_or(json, "num_key_value_heads", grouped ? defaults.kv_heads : c.heads);
    c.head_dim = config_size_or(json, "head_dim",
                                defaults.head_dim ? defaults.head_dim : c.hidden / c.heads);
    int positions = config_size_or(json, "max_position_embeddings", defaults.max_positions);
    c.rope = config_rope(json, (struct rope_shape){c.head_dim, positions, defaults.theta,
                                                   defaults.partial_rope,
                                                   .has_sections = defaults.rope_sections});
    return c;
}

value llama_self_attention(scope s, const struct llama *c, value x, struct attention attention)
{
    s = scope_biased(s, c->qkv_bias);
    value q = linear(s, "q_proj", x, axis_heads(c->heads, c->head_dim));
    value k = linear(s, "k_proj", x, axis_heads(c->kv_heads, c->head_dim));
    value v = linear(s, "v_proj", x, axis_heads(c->kv_heads, c->head_dim));
    if (c->qk_norm) {
        q = rms_norm(s, "q_norm", q, c->eps);
        k = rms_norm(s, "k_norm", k, c->eps);
    }
    q = rotary(s, q, &c->rope);
    k = rotary(s, k, &c->rope);
    value mixed = attend(s, q, k, v, attention);
    return linear(scope_biased(s, c->output_bias), "o_proj", mixed, axis_hidden(c->hidden));
}

value llama_feed_forward(scope s, const struct llama *c, value x)
{
    s = scope_biased(s, c->mlp_bias);
    value gate = linear(s, "gate_proj", x, axis_inner(c->intermediate));
    value up = linear(s, "up_proj", x, axis_inner(c->intermediate));
    return linear(s, "down_proj", silu_gate(s, gate, up), axis_hidden(c->hidden));
}

static value decoder_layer(scope s, const struct llama *c, value x, struct attention attention)
{
    value h = rms_norm(s, "input_layernorm", x, c->eps);
    x = add(s, x, llama_self_attention(scope_in(s, "self_attn"), c, h, attention));
    h = rms_norm(s, "post_attention_layernorm", x, c->eps);
    return add(s, x, llama_feed_forward(scope_in(s, "mlp"), c, h));
}

static value embed(scope outer, scope body, const struct llama *c)
{
    ignore_tensors(outer, ".rotary_emb.inv_freq");

    /* A tied matrix may be stored under either of its names. */
    bool only_head = c->tied_embeddings && scope_has(outer, "lm_head.weight") &&
                     !scope_has(body, "embed_tokens.weight");
    return embed_tokens(only_head ? outer : body, only_head ? "lm_head" : "embed_tokens",
                        axis_vocab(c->vocab), axis_hidden(c->hidden));
}

value llama_embed(scope root, const struct llama *c)
{
    return embed(root, scope_in(root, "model"), c);
}

void llama_describe_within(scope outer, scope body, struct config *json, const struct llama *c)
{
    value x = embed(outer, body, c);
    for (int i = 0; i < c->layers; i++) {
        bool slides = config_layer_slides(json, i, i >= c->first_window_layer);
        struct attention attention = {.window = slides ? c->window : 0};
        x = decoder_layer(scope_layer(body, "layers", i), c, x, attention);
    }
    x = rms_norm(body, "norm", x, c->eps);
    output_logits(outer, "lm_head", x, (struct head){.tied = c->tied_embeddings});
}

void llama_describe(scope root, struct config *json, const struct llama *c)
{
    llama_describe_within(root, scope_in(root, "model"), json, c);
}

static void describe(scope root, struct config *json)
{
    struct llama c = llama_read_config(json, (struct llama_defaults){.max_positions = 2048});
    c.qkv_bias = c.output_bias = config_bool_or(json, "attention_bias", false);
    c.mlp_bias = config_bool_or(json, "mlp_bias", false);
    llama_describe(root, json, &c);
}

const struct model_family llama_family = {"LlamaForCausalLM", "llama", describe};
