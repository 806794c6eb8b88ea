/* Baichuan 1 and 2: Llama with one matrix for queries, keys and values. The 7B models have RoPE and
 * the 13B models ALiBi, and Baichuan 2 normalizes the rows of its head. Only their code says so,
 * so both are told from the traces that it leaves in the config. */
#include "models/llama.h"

enum {
    WIDTH_OF_7B = 4096,
    WIDTH_OF_13B = 5120,
    VOCAB_OF_2 = 125696, /* that of Baichuan 1 is 64,000 */
};

static bool has_alibi(struct config *json, const struct llama *c)
{
    if (str_equal(architecture_of(json).stem, STR("BaiChuan")) || c->hidden == WIDTH_OF_7B)
        return false;
    return c->hidden == WIDTH_OF_13B || !config_has(json, "max_position_embeddings");
}

static bool is_version_2(struct config *json, const struct llama *c)
{
    return c->vocab >= VOCAB_OF_2 || config_has(json, "z_loss_weight");
}

static value self_attention(scope s, const struct llama *c, value x, const float *slopes)
{
    struct qkv qkv = linear_qkv(s, "W_pack", x, axis_heads(c->heads, c->head_dim),
                                axis_heads(c->kv_heads, c->head_dim));
    if (!slopes) {
        qkv.q = rotary(s, qkv.q, &c->rope);
        qkv.k = rotary(s, qkv.k, &c->rope);
    }
    value mixed = attend(s, qkv.q, qkv.k, qkv.v, (struct attention){.slopes = slopes});
    return linear(s, "o_proj", mixed, axis_hidden(c->hidden));
}

static value decoder_layer(scope s, const struct llama *c, value x, const float *slopes)
{
    value h = rms_norm(s, "input_layernorm", x, c->eps);
    x = add(s, x, self_attention(scope_in(s, "self_attn"), c, h, slopes));
    h = rms_norm(s, "post_attention_layernorm", x, c->eps);
    return add(s, x, llama_feed_forward(scope_in(s, "mlp"), c, h));
}

static void describe(scope root, struct config *json)
{
    const int context = config_size_or(json, "model_max_length", 4096);
    const struct llama c = llama_read_config(json, (struct llama_defaults){context});
    const float *slopes =
        has_alibi(json, &c) ? alibi_slopes(root, (struct alibi){c.heads, context}) : NULL;
    const struct head head = {.tied = c.tied_embeddings, .unit_rows = is_version_2(json, &c)};
    static const char *const names[2][2] = {{"Baichuan 1 with RoPE", "Baichuan 1 with ALiBi"},
                                            {"Baichuan 2 with RoPE", "Baichuan 2 with ALiBi"}};
    note_inference(root, names[head.unit_rows][slopes != NULL]);

    value x = llama_embed(root, &c);
    for (int i = 0; i < c.layers; i++)
        x = decoder_layer(scope_layer(root, "model.layers", i), &c, x, slopes);
    x = rms_norm(root, "model.norm", x, c.eps);
    output_logits(root, "lm_head", x, head);
}

const struct model_family baichuan_family = {"BaichuanForCausalLM|BaiChuanForCausalLM", "baichuan",
                                             describe};
