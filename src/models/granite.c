/* Granite: Llama with constant multipliers on its embeddings, its attention scores, the branches of
 * its residual stream and its logits. */
#include "models/llama.h"

struct granite {
    struct llama llama;
    float embedding_multiplier, attention_multiplier, residual_multiplier, logits_scaling;
};

static struct granite read_config(struct config *json)
{
    struct granite c = {llama_read_config(json, (struct llama_defaults){.max_positions = 2048})};
    c.llama.qkv_bias = c.llama.output_bias = config_bool_or(json, "attention_bias", false);
    c.llama.mlp_bias = config_bool_or(json, "mlp_bias", false);
    c.embedding_multiplier = config_factor_or(json, "embedding_multiplier", 1);
    c.attention_multiplier = config_factor_or(json, "attention_multiplier", 1);
    c.residual_multiplier = config_factor_or(json, "residual_multiplier", 1);
    c.logits_scaling = config_factor_or(json, "logits_scaling", 1);
    return c;
}

static value decoder_layer(scope s, const struct granite *c, value x)
{
    struct attention attention = {.scale = c->attention_multiplier};
    value h = rms_norm(s, "input_layernorm", x, c->llama.eps);
    h = llama_self_attention(scope_in(s, "self_attn"), &c->llama, h, attention);
    x = add_scaled(s, x, h, c->residual_multiplier);

    h = rms_norm(s, "post_attention_layernorm", x, c->llama.eps);
    h = llama_feed_forward(scope_in(s, "mlp"), &c->llama, h);
    return add_scaled(s, x, h, c->residual_multiplier);
}

static void describe(scope root, struct config *json)
{
    const struct granite c = read_config(json);
    struct head head = {.tied = c.llama.tied_embeddings, .scale = 1 / c.logits_scaling};

    value x = multiply(root, llama_embed(root, &c.llama), c.embedding_multiplier);
    for (int i = 0; i < c.llama.layers; i++)
        x = decoder_layer(scope_layer(root, "model.layers", i), &c, x);
    x = rms_norm(root, "model.norm", x, c.llama.eps);
    output_logits(root, "lm_head", x, head);
}

const struct model_family granite_family = {"GraniteForCausalLM", "granite", describe};
