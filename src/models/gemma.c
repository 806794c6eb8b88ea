/* Gemma 2 and 3: a decoder with a norm before and after each branch, a GeGLU feed-forward, and
 * local layers between the global ones. Gemma 2 caps its scores and logits. Gemma 3 normalizes
 * queries and keys instead, and gives the local layers a RoPE of their own. */
#include <math.h>

#include "plan/describe.h"

struct gemma {
    int layers, hidden, intermediate, vocab, positions;
    int heads, kv_heads, head_dim;
    float eps, score_scale, score_cap, logit_cap;
    bool tied_embeddings, attention_bias, qk_norm;

    int window;
    int period; /* the last of every so many layers is global, unless `layer_types` says which */
    struct rope global_rope, local_rope;
};

/* A cap of null is none, even where an absent one has a default. */
static float read_cap(struct config *json, const char *key, float fallback)
{
    return config_is_null(json, key) ? 0 : config_factor_or(json, key, fallback);
}

/* Published configs omit most keys whose values are transformers' defaults. `c` brings those in
 * which the generations differ. */
static struct gemma read_config(struct config *json, struct gemma c)
{
    c.layers = config_layers_or(json, "num_hidden_layers", 26);
    c.hidden = config_size_or(json, "hidden_size", 2304);
    c.intermediate = config_size_or(json, "intermediate_size", 9216);
    c.vocab = config_size_or(json, "vocab_size", c.vocab);
    c.positions = config_size_or(json, "max_position_embeddings", c.positions);
    c.heads = config_size_or(json, "num_attention_heads", 8);
    c.kv_heads = config_size_or(json, "num_key_value_heads", 4);
    c.head_dim = config_size_or(json, "head_dim", 256);
    c.eps = (float)config_float_or(json, "rms_norm_eps", 1e-6);
    c.score_scale = 1 / sqrtf(config_factor_or(json, "query_pre_attn_scalar", 256));
    c.logit_cap = read_cap(json, "final_logit_softcapping", c.logit_cap);
    c.tied_embeddings = config_bool_or(json, "tie_word_embeddings", true);
    c.attention_bias = config_bool_or(json, "attention_bias", false);
    c.window = config_window(json);
    config_require(json, "hidden_activation", "gelu_pytorch_tanh");
    if (config_bool_or(json, "use_bidirectional_attention", false))
        config_refuse(json, "use_bidirectional_attention is not supported");
    return c;
}

static struct gemma read_gemma2(struct config *json)
{
    struct gemma c =
        read_config(json, (struct gemma){.vocab = 256000, .positions = 8192, .logit_cap = 30});
    c.score_cap = read_cap(json, "attn_logit_softcapping", 50);
    c.period = 2;
    c.global_rope = c.local_rope = config_rope(json, (struct rope_shape){c.head_dim, c.positions});
    return c;
}

static struct gemma read_gemma3(struct config *json)
{
    struct gemma c = read_config(json, (struct gemma){.vocab = 262208, .positions = 131072});
    c.qk_norm = true;
    c.period = config_size_or(json, "sliding_window_pattern", 6);
    c.global_rope = config_rope(json, (struct rope_shape){c.head_dim, c.positions, .theta = 1e6,
                                                          .layers = ROPE_FULL_LAYERS});
    c.local_rope = config_rope(json, (struct rope_shape){c.head_dim, c.positions, .theta = 1e4,
                                                         .layers = ROPE_SLIDING_LAYERS});

    /* Here max_position_embeddings already counts the scaling. */
    c.global_rope.context = c.local_rope.context = c.positions;
    return c;
}

static value self_attention(scope s, const struct gemma *c, value x, bool local)
{
    s = scope_biased(s, c->attention_bias);
    value q = linear(s, "q_proj", x, axis_heads(c->heads, c->head_dim));
    value k = linear(s, "k_proj", x, axis_heads(c->kv_heads, c->head_dim));
    value v = linear(s, "v_proj", x, axis_heads(c->kv_heads, c->head_dim));
    if (c->qk_norm) {
        q = rms_norm_plus_one(s, "q_norm", q, c->eps);
        k = rms_norm_plus_one(s, "k_norm", k, c->eps);
    }
    const struct rope *rope = local ? &c->local_rope : &c->global_rope;
    q = rotary(s, q, rope);
    k = rotary(s, k, rope);

    struct attention attention = {
        .window = local ? c->window : 0, .scale = c->score_scale, .cap = c->score_cap};
    return linear(s, "o_proj", attend(s, q, k, v, attention), axis_hidden(c->hidden));
}

static value feed_forward(scope s, const struct gemma *c, value x)
{
    value gate = linear(s, "gate_proj", x, axis_inner(c->intermediate));
    value up = linear(s, "up_proj", x, axis_inner(c->intermediate));
    return linear(s, "down_proj", gelu_tanh_gate(s, gate, up), axis_hidden(c->hidden));
}

static value decoder_layer(scope s, const struct gemma *c, value x, bool local)
{
    value h = rms_norm_plus_one(s, "input_layernorm", x, c->eps);
    h = self_attention(scope_in(s, "self_attn"), c, h, local);
    x = add(s, x, rms_norm_plus_one(s, "post_attention_layernorm", h, c->eps));

    h = rms_norm_plus_one(s, "pre_feedforward_layernorm", x, c->eps);
    h = feed_forward(scope_in(s, "mlp"), c, h);
    return add(s, x, rms_norm_plus_one(s, "post_feedforward_layernorm", h, c->eps));
}

/* `s` holds the decoder, and `outer` the head. */
static void language_model(scope outer, scope s, struct config *json, struct gemma c)
{
    value x = embed_tokens(s, "embed_tokens", axis_vocab(c.vocab), axis_hidden(c.hidden));
    x = multiply_by_rounded(s, x, sqrtf((float)c.hidden));
    for (int i = 0; i < c.layers; i++) {
        bool local = config_layer_slides(json, i, (i + 1) % c.period != 0);
        x = decoder_layer(scope_layer(s, "layers", i), &c, x, local);
    }
    x = rms_norm_plus_one(s, "norm", x, c.eps);
    output_logits(outer, "lm_head", x,
                  (struct head){.tied = c.tied_embeddings, .cap = c.logit_cap});
}

static void describe_gemma2(scope root, struct config *json)
{
    language_model(root, scope_in(root, "model"), json, read_gemma2(json));
}

static void describe_gemma3(scope root, struct config *json)
{
    language_model(root, scope_in(root, "model"), json, read_gemma3(json));
}

/* From 4B up, Gemma 3 comes only with a vision tower, which no text passes through. */
static void describe_gemma3_with_vision(scope root, struct config *json)
{
    struct config text = config_section(json, "text_config");
    config_require(&text, "model_type", "gemma3_text");
    struct gemma c = read_gemma3(&text);
    c.tied_embeddings = config_bool_or(json, "tie_word_embeddings", true);

    /* Some fine-tunes have the names that transformers uses in memory. */
    bool renamed = scope_has(root, "model.language_model.norm.weight");
    scope parts = renamed ? scope_in(root, "model") : root;
    ignore_module(parts, "vision_tower");
    ignore_module(parts, "multi_modal_projector");

    scope language = scope_in(parts, "language_model");
    if (renamed)
        language_model(root, language, &text, c);
    else
        language_model(language, scope_in(language, "model"), &text, c);
}

const struct model_family gemma2_family = {"Gemma2ForCausalLM", "gemma2", describe_gemma2};
const struct model_family gemma3_family = {"Gemma3ForCausalLM", "gemma3_text", describe_gemma3};
const struct model_family gemma3_with_vision_family = {"Gemma3ForConditionalGeneration", "gemma3",
                                                       describe_gemma3_with_vision};
