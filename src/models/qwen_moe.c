/* Qwen3-MoE: Qwen3 with a mixture of small experts in place of some or all feed-forwards. */
#include "models/llama.h"
#include "plan/describe_experts.h"

struct qwen_moe {
    struct llama dense;
    struct routing routing;
    struct experts experts;
    int sparse_step;
};

static struct qwen_moe read_config(struct config *json)
{
    struct qwen_moe c = {
        llama_read_config(json, (struct llama_defaults){.max_positions = 32768, .kv_heads = 4})};
    c.dense.qkv_bias = c.dense.output_bias = config_bool_or(json, "attention_bias", false);
    c.dense.qk_norm = true;
    if (config_bool_or(json, "use_sliding_window", false))
        c.dense.window = config_window(json);

    c.routing = config_routing(json, config_key(json, "num_experts", "num_local_experts"),
                               (struct routing){.experts = 128, .top_k = 8});
    c.routing.normalizes = config_bool_or(json, "norm_topk_prob", false);
    c.experts = (struct experts){"gate_proj", "up_proj", "down_proj",
                                 axis_inner(config_size_or(json, "moe_intermediate_size", 768))};
    c.sparse_step = config_size_or(json, "decoder_sparse_step", 1);
    return c;
}

static value sparse_mixture(scope s, const struct qwen_moe *c, value x)
{
    return swiglu_experts(s, "experts", x, route(s, "gate", x, c->routing), c->experts);
}

static value decoder_layer(scope s, const struct qwen_moe *c, bool is_sparse, value x)
{
    const struct attention attention = {.window = c->dense.window};
    value h = rms_norm(s, "input_layernorm", x, c->dense.eps);
    x = add(s, x, llama_self_attention(scope_in(s, "self_attn"), &c->dense, h, attention));
    h = rms_norm(s, "post_attention_layernorm", x, c->dense.eps);
    scope mlp = scope_in(s, "mlp");
    return add(s, x, is_sparse ? sparse_mixture(mlp, c, h) : llama_feed_forward(mlp, &c->dense, h));
}

static void describe(scope root, struct config *json)
{
    const struct qwen_moe c = read_config(json);
    value x = llama_embed(root, &c.dense);
    for (int i = 0; i < c.dense.layers; i++) {
        const bool is_sparse =
            (i + 1) % c.sparse_step == 0 && !config_lists(json, "mlp_only_layers", i, false);
        x = decoder_layer(scope_layer(root, "model.layers", i), &c, is_sparse, x);
    }
    x = rms_norm(root, "model.norm", x, c.dense.eps);
    output_logits(root, "lm_head", x, (struct head){.tied = c.dense.tied_embeddings});
}

const struct model_family qwen3_moe_family = {"Qwen3MoeForCausalLM", "qwen3_moe", describe};
