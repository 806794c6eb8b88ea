/* Mistral: Llama with a sliding window. */
#include "models/llama.h"

static void describe(scope root, struct config *json)
{
    struct llama c =
        llama_read_config(json, (struct llama_defaults){.max_positions = 131072, .kv_heads = 8});
    c.window = config_window(json);
    llama_describe(root, json, &c);
}

const struct model_family mistral_family = {"MistralForCausalLM", "mistral", describe};
