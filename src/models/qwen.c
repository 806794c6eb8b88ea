/* Qwen2 and Qwen3: Llama whose upper layers may slide. Qwen2 has biases on its queries, keys and
 * values; Qwen3 normalizes each head instead. */
#include "models/llama.h"

static struct llama read_config(struct config *json, int default_head_dim)
{
    struct llama c = llama_read_config(json, (struct llama_defaults){.max_positions = 32768,
                                                                     .kv_heads = 32,
                                                                     .head_dim = default_head_dim});
    if (config_bool_or(json, "use_sliding_window", false)) {
        c.window = config_window(json);
        c.first_window_layer = config_count_or(json, "max_window_layers", 28);
    }
    return c;
}

static void describe_qwen2(scope root, struct config *json)
{
    struct llama c = read_config(json, 0);
    c.qkv_bias = true;
    llama_describe(root, json, &c);
}

static void describe_qwen3(scope root, struct config *json)
{
    struct llama c = read_config(json, 128);
    c.qkv_bias = c.output_bias = config_bool_or(json, "attention_bias", false);
    c.qk_norm = true;
    llama_describe(root, json, &c);
}

const struct model_family qwen2_family = {"Qwen2ForCausalLM", "qwen2", describe_qwen2};
const struct model_family qwen3_family = {"Qwen3ForCausalLM", "qwen3", describe_qwen3};
