/* Llama 2 and 3, and SmolLM: a pre-norm decoder with rotary grouped-query attention and a SwiGLU
 * feed-forward. Runs once, at load. Names are the checkpoint's own. */
#include "models/llama.h"

struct llama llama_read_config(struct config *json, struct llama_defaults defaults)
{
    struct llama c = {0};
    c.layers = config_layers(json, "num_hidden_layers");
    c.hidden = config_size(json, "hidden_size");
    c.intermediate = config_size(json, "intermediate_size");
    c.vocab = config_size(json, "vocab_size");
    c.heads = config_size(json, "num_attention_heads");
    c.eps = (float)config_float_or(json, "rms_norm_eps", 1e-6);
    c.tied_embeddings = config_bool_or(json, "tie_word_embeddings", false);
    config_require(json, "hidden_act", "silu|swish");

    bool grouped = defaults.kv_heads && !config_is_null(json, "num_key_value_heads");
    c.kv_heads = config_size_or(json, "num_key_value_heads", grouped ? defaults.kv_heads : c.heads);
    c.head_dim = config_size_or(json, "head_dim",
                                defaults.head_dim ? defaults.head_dim : c.hidden / c.heads);
    int positions = config_size_or(json, "max_position_embeddings", defaults.max_positions);
    c.rope = config_rope(json, c.head_dim, positions);
    return c;
}

int llama_read_window(struct config *json)
{
    const char *key = "sliding_window";
    return config_is_null(json, key) ? 0 : config_size_or(json, key, 4096);
}

static int window_of_layer(struct config *json, const struct llama *c, int layer)
{
    if (!config_has(json, "layer_types"))
        return layer >= c->first_window_layer ? c->window : 0;

    const char *type = config_text_at(json, "layer_types", layer);
    if (strcmp(type, "sliding_attention") == 0)
        return c->window;
    if (strcmp(type, "full_attention") != 0)
        config_refuse(json, "the layer type '%s' is not supported", type);
    return 0;
}

static value self_attention(scope s, const struct llama *c, value x, int window)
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
    value mixed = attend(s, q, k, v, (struct attention){.window = window});
    return linear(scope_biased(s, c->output_bias), "o_proj", mixed, axis_hidden(c->hidden));
}

static value feed_forward(scope s, const struct llama *c, value x)
{
    s = scope_biased(s, c->mlp_bias);
    value gate = linear(s, "gate_proj", x, axis_inner(c->intermediate));
    value up = linear(s, "up_proj", x, axis_inner(c->intermediate));
    return linear(s, "down_proj", silu_gate(s, gate, up), axis_hidden(c->hidden));
}

static value decoder_layer(scope s, const struct llama *c, value x, int window)
{
    value h = rms_norm(s, "input_layernorm", x, c->eps);
    x = add(s, x, self_attention(scope_in(s, "self_attn"), c, h, window));
    h = rms_norm(s, "post_attention_layernorm", x, c->eps);
    return add(s, x, feed_forward(scope_in(s, "mlp"), c, h));
}

void llama_describe(scope root, struct config *json, const struct llama *c)
{
    ignore_tensors(root, ".rotary_emb.inv_freq");

    /* A tied matrix may be stored under either of its names. */
    bool only_head = c->tied_embeddings && scope_has(root, "lm_head.weight") &&
                     !scope_has(root, "model.embed_tokens.weight");
    const char *embedding = only_head ? "lm_head" : "model.embed_tokens";

    value x = embed_tokens(root, embedding, axis_vocab(c->vocab), axis_hidden(c->hidden));
    for (int i = 0; i < c->layers; i++)
        x = decoder_layer(scope_layer(root, "model.layers", i), c, x, window_of_layer(json, c, i));
    x = rms_norm(root, "model.norm", x, c->eps);
    output_logits(root, "lm_head", x, c->tied_embeddings);
}

static void describe(scope root, struct config *json)
{
    struct llama c = llama_read_config(json, (struct llama_defaults){.max_positions = 2048});
    c.qkv_bias = c.output_bias = config_bool_or(json, "attention_bias", false);
    c.mlp_bias = config_bool_or(json, "mlp_bias", false);
    llama_describe(root, json, &c);
}

const struct model_family llama_family = {"LlamaForCausalLM", "llama", describe};
