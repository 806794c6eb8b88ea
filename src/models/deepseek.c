/* DeepSeek V2, V3 and R1: a pre-norm decoder with multi-head latent attention and, after a few
 * dense layers, a mixture of many small routed experts beside some that all tokens share. */
#include <math.h>

#include "models/llama.h"
#include "plan/describe_experts.h"
#include "plan/describe_latent.h"

/* The authors' code and transformers give the latents' norms this, whatever rms_norm_eps says. */
static const float latent_eps = 1e-6f;

struct deepseek {
    struct llama dense;
    int q_rank; /* 0 if queries are not compressed */
    struct up_projection kv;
    int rope_size;

    int first_sparse_layer, sparse_step;
    struct routing routing;
    bool corrects_scores;
    struct experts experts;
    int shared_experts;
};

/* What a version assumes when its config omits a key. */
struct version {
    int max_positions, dense_layers, shared_experts;
    const char *scoring, *method;
    struct routing routing;
};

/* For these two, a null turns the feature off. */
static int read_optional(struct config *json, const char *key, int fallback)
{
    return config_is_null(json, key) ? 0 : config_count_or(json, key, fallback);
}

static bool read_switch(struct config *json, const char *key, bool fallback)
{
    return !config_is_null(json, key) && config_bool_or(json, key, fallback);
}

static void read_attention(struct deepseek *c, struct config *json, const struct version *version)
{
    c->dense.qkv_bias = config_bool_or(json, "attention_bias", false);
    c->q_rank = read_optional(json, "q_lora_rank", 1536);
    c->kv.heads = config_size(json, "num_attention_heads");
    c->kv.latent_size = config_size_or(json, "kv_lora_rank", 512);
    c->kv.key_size = config_size_or(json, "qk_nope_head_dim", 128);
    c->kv.value_size = config_size_or(json, "v_head_dim", 128);
    c->rope_size = config_size_or(json, "qk_rope_head_dim", 64);

    const int positions = config_size_or(json, "max_position_embeddings", version->max_positions);
    c->dense.rope =
        config_rope(json, (struct rope_shape){c->rope_size, positions, .has_mscales = true});
    c->dense.rope.interleaved = true;
}

static void read_groups(struct routing *routing, struct config *json, int leaders)
{
    const int groups = config_size_or(json, "n_group", routing->groups);
    const int top_groups = config_size_or(json, "topk_group", routing->top_groups);
    const int size = routing->experts / groups;
    if (routing->experts % groups != 0 || size < leaders)
        config_refuse(json,
                      "n_group is %d, but must divide the %d experts into groups of %d or more",
                      groups, routing->experts, leaders);
    else if (top_groups > groups)
        config_refuse(json, "topk_group is %d, but n_group is only %d", top_groups, groups);
    else if (top_groups * size < routing->top_k)
        config_refuse(json, "num_experts_per_tok is %d, but topk_group leaves only %d experts",
                      routing->top_k, top_groups * size);
    routing->groups = groups;
    routing->top_groups = top_groups;
    routing->group_leaders = leaders;
}

static void read_routing(struct deepseek *c, struct config *json, const struct version *version)
{
    struct routing *routing = &c->routing;
    *routing = config_routing(json, "n_routed_experts", version->routing);
    routing->normalizes = read_switch(json, "norm_topk_prob", routing->normalizes);
    routing->factor = config_factor_or(json, "routed_scaling_factor", routing->factor);

    config_require(json, "scoring_func", "softmax|sigmoid");
    if (strcmp(config_text_or(json, "scoring_func", version->scoring), "sigmoid") == 0)
        routing->scoring = SCORING_SIGMOID;

    config_require(json, "topk_method", "greedy|group_limited_greedy|noaux_tc");
    const char *method = config_text_or(json, "topk_method", version->method);
    c->corrects_scores = strcmp(method, "noaux_tc") == 0;
    if (strcmp(method, "greedy") == 0)
        routing->groups = routing->top_groups = 0;
    else
        read_groups(routing, json, c->corrects_scores ? 2 : 1);
}

static struct deepseek read_config(struct config *json, const struct version *version)
{
    struct deepseek c = {0};
    c.dense.layers = config_layers(json, "num_hidden_layers");
    c.dense.hidden = config_size(json, "hidden_size");
    c.dense.intermediate = config_size(json, "intermediate_size");
    c.dense.vocab = config_size(json, "vocab_size");
    c.dense.eps = (float)config_float_or(json, "rms_norm_eps", 1e-6);
    c.dense.tied_embeddings = config_bool_or(json, "tie_word_embeddings", false);
    c.dense.mlp_bias = config_bool_or(json, "mlp_bias", false);
    config_require(json, "hidden_act", "silu|swish");
    read_attention(&c, json, version);
    read_routing(&c, json, version);

    c.first_sparse_layer = config_count_or(json, "first_k_dense_replace", version->dense_layers);
    c.sparse_step = config_size_or(json, "moe_layer_freq", 1);
    c.experts = (struct experts){"gate_proj", "up_proj", "down_proj",
                                 axis_inner(config_size(json, "moe_intermediate_size"))};
    c.shared_experts = read_optional(json, "n_shared_experts", version->shared_experts);
    if (c.shared_experts > MAX_CONFIG_SIZE / c.experts.inner.count) {
        config_refuse(json, "n_shared_experts is too large: %d", c.shared_experts);
        c.shared_experts = 0;
    }
    return c;
}

/* Each head has a part for the content and a part that turns with the position. */
static struct head_parts queries(scope s, const struct deepseek *c, value x)
{
    const struct axis content = axis_heads(c->kv.heads, c->kv.key_size);
    if (c->q_rank == 0)
        return linear_in_parts(s, "q_proj", x, content, c->rope_size);
    x = linear(scope_biased(s, c->dense.qkv_bias), "q_a_proj", x, axis_hidden(c->q_rank));
    x = rms_norm(s, "q_a_layernorm", x, latent_eps);
    return linear_in_parts(s, "q_b_proj", x, content, c->rope_size);
}

static value latent_attention(scope s, const struct deepseek *c, value x)
{
    const struct rope *rope = &c->dense.rope;
    const scope biased = scope_biased(s, c->dense.qkv_bias);
    struct head_parts k = linear_in_parts(biased, "kv_a_proj_with_mqa", x,
                                          axis_heads(1, c->kv.latent_size), c->rope_size);
    struct head_parts q = queries(s, c, x);

    k.first = rms_norm(s, "kv_a_layernorm", k.first, latent_eps);
    value key = concatenate(s, k.first, rotary(s, k.second, rope));
    q.first = absorb_keys(s, "kv_b_proj", q.first, c->kv);
    value query = concatenate(s, q.first, rotary(s, q.second, rope));

    const struct attention attention = {
        .latent = c->kv.latent_size,
        .scale = (float)(rope->score_gain / sqrt(c->kv.key_size + c->rope_size)),
    };
    value mixed = expand_values(s, "kv_b_proj", attend_latent(s, query, key, attention), c->kv);
    return linear(biased, "o_proj", mixed, axis_hidden(c->dense.hidden));
}

static value mixture(scope s, const struct deepseek *c, value x)
{
    struct routing routing = c->routing;
    if (c->corrects_scores)
        routing.bias = routing_bias(s, "gate.e_score_correction_bias", routing.experts);
    value routed = swiglu_experts(s, "experts", x, route(s, "gate", x, routing), c->experts);
    if (c->shared_experts == 0)
        return routed;

    /* The shared experts are stored as one wide feed-forward. */
    struct llama shared = c->dense;
    shared.intermediate = c->shared_experts * c->experts.inner.count;
    return add(s, routed, llama_feed_forward(scope_in(s, "shared_experts"), &shared, x));
}

static value decoder_layer(scope s, const struct deepseek *c, value x)
{
    value h = rms_norm(s, "input_layernorm", x, c->dense.eps);
    x = add(s, x, latent_attention(scope_in(s, "self_attn"), c, h));
    h = rms_norm(s, "post_attention_layernorm", x, c->dense.eps);

    scope mlp = scope_in(s, "mlp");
    const bool is_sparse = s.layer >= c->first_sparse_layer && s.layer % c->sparse_step == 0;
    return add(s, x, is_sparse ? mixture(mlp, c, h) : llama_feed_forward(mlp, &c->dense, h));
}

/* Layers after the last learned to predict tokens further ahead, and change no answer. Only they
 * have an `enorm`. */
static void ignore_prediction_layers(scope root, struct config *json, int first)
{
    const int count = config_count_or(json, "num_nextn_predict_layers", 1);
    for (int i = first; i < first + count; i++) {
        scope layer = scope_layer(root, "model.layers", i);
        if (!scope_has(layer, "enorm.weight"))
            return;
        ignore_module(layer, "");
    }
}

static void describe(scope root, struct config *json, const struct deepseek *c)
{
    value x = llama_embed(root, &c->dense);
    for (int i = 0; i < c->dense.layers; i++)
        x = decoder_layer(scope_layer(root, "model.layers", i), c, x);
    ignore_prediction_layers(root, json, c->dense.layers);
    x = rms_norm(root, "model.norm", x, c->dense.eps);
    output_logits(root, "lm_head", x, (struct head){.tied = c->dense.tied_embeddings});
}

static void describe_v2(scope root, struct config *json)
{
    static const struct version v2 = {
        .max_positions = 2048,
        .shared_experts = 2,
        .scoring = "softmax",
        .method = "greedy",
        .routing = {.experts = 64, .factor = 1},
    };
    struct deepseek c = read_config(json, &v2);
    c.routing.normalizes &= c.routing.top_k > 1;

    /* The authors' code would then only normalize, transformers only scale, and vLLM do both. */
    if (c.routing.normalizes && c.routing.factor != 1)
        config_refuse(json, "norm_topk_prob with a routed_scaling_factor other than 1 is ambiguous "
                            "in DeepSeek-V2, and not supported");
    describe(root, json, &c);
}

static void describe_v3(scope root, struct config *json)
{
    static const struct version v3 = {
        .max_positions = 4096,
        .dense_layers = 3,
        .shared_experts = 1,
        .scoring = "sigmoid",
        .method = "noaux_tc",
        .routing = {.experts = 256,
                    .top_k = 8,
                    .groups = 8,
                    .top_groups = 4,
                    .normalizes = true,
                    .factor = 2.5f},
    };
    struct deepseek c = read_config(json, &v3);
    c.dense.rope.interleaved = read_switch(json, "rope_interleave", true);
    describe(root, json, &c);
}

const struct model_family deepseek_v2_family = {"DeepseekV2ForCausalLM", "deepseek_v2",
                                                describe_v2};
const struct model_family deepseek_v3_family = {"DeepseekV3ForCausalLM", "deepseek_v3",
                                                describe_v3};
