/* Mixtral: Mistral whose every feed-forward is a sparse mixture of experts. */
#include "models/llama.h"
#include "plan/describe_experts.h"

static value sparse_mixture(scope layer, const struct llama *c, struct routing routing, value x)
{
    /* transformers 5 has renamed the module, and can save it so. */
    scope s = scope_in(layer, scope_has(layer, "mlp.gate.weight") ? "mlp" : "block_sparse_moe");
    const struct experts experts = {
        .gate = "w1", .up = "w3", .down = "w2", .inner = axis_inner(c->intermediate)};
    return swiglu_experts(s, "experts", x, route(s, "gate", x, routing), experts);
}

static value decoder_layer(scope s, const struct llama *c, struct routing routing, value x)
{
    const struct attention attention = {.window = c->window};
    value h = rms_norm(s, "input_layernorm", x, c->eps);
    x = add(s, x, llama_self_attention(scope_in(s, "self_attn"), c, h, attention));
    h = rms_norm(s, "post_attention_layernorm", x, c->eps);
    return add(s, x, sparse_mixture(s, c, routing, h));
}

static void describe(scope root, struct config *json)
{
    struct llama c = llama_read_config(
        json,
        (struct llama_defaults){.max_positions = 131072, .kv_heads = 8, .eps = 1e-5, .theta = 1e6});
    c.window = config_has(json, "sliding_window") ? config_window(json) : 0;
    const struct routing routing =
        config_routing(json, config_key(json, "num_local_experts", "num_experts"),
                       (struct routing){.experts = 8, .top_k = 2, .normalizes = true});

    value x = llama_embed(root, &c);
    for (int i = 0; i < c.layers; i++)
        x = decoder_layer(scope_layer(root, "model.layers", i), &c, routing, x);
    x = rms_norm(root, "model.norm", x, c.eps);
    output_logits(root, "lm_head", x, (struct head){.tied = c.tied_embeddings});
}

const struct model_family mixtral_family = {"MixtralForCausalLM", "mixtral", describe};
