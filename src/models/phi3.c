/* Phi-3 and Phi-4: Llama whose sibling projections are stored as one matrix. Every layer may slide,
 * and RoPE may turn only a part of each head. */
#include "models/llama.h"

static value self_attention(scope s, const struct llama *c, value x)
{
    struct qkv qkv = linear_qkv(s, "qkv_proj", x, axis_heads(c->heads, c->head_dim),
                                axis_heads(c->kv_heads, c->head_dim));
    value q = rotary(s, qkv.q, &c->rope);
    value k = rotary(s, qkv.k, &c->rope);
    value mixed = attend(s, q, k, qkv.v, (struct attention){.window = c->window});
    return linear(s, "o_proj", mixed, axis_hidden(c->hidden));
}

static value feed_forward(scope s, const struct llama *c, value x)
{
    struct gate_up both = linear_gate_up(s, "gate_up_proj", x, axis_inner(c->intermediate));
    return linear(s, "down_proj", silu_gate(s, both.gate, both.up), axis_hidden(c->hidden));
}

static value decoder_layer(scope s, const struct llama *c, value x)
{
    value h = rms_norm(s, "input_layernorm", x, c->eps);
    x = add(s, x, self_attention(scope_in(s, "self_attn"), c, h));
    h = rms_norm(s, "post_attention_layernorm", x, c->eps);
    return add(s, x, feed_forward(scope_in(s, "mlp"), c, h));
}

static void describe(scope root, struct config *json)
{
    struct llama c = llama_read_config(
        json, (struct llama_defaults){.max_positions = 4096, .eps = 1e-5, .partial_rope = true});
    c.window = config_count_or(json, "sliding_window", 0);

    value x = llama_embed(root, &c);
    for (int i = 0; i < c.layers; i++)
        x = decoder_layer(scope_layer(root, "model.layers", i), &c, x);
    x = rms_norm(root, "model.norm", x, c.eps);
    output_logits(root, "lm_head", x, (struct head){.tied = c.tied_embeddings});
}

const struct model_family phi3_family = {"Phi3ForCausalLM", "phi3", describe};
