/* Names the files as transformers and PEFT save them. */
#include "checkpoint/hub/layout.h"

#include "base/memory.h"

static const struct small_file model_files[] = {
    {"config.json", .required = true},
    {"generation_config.json"},
    {"tokenizer.json", .required = true, .of_tokenizer = true},
    {"tokenizer_config.json", .of_tokenizer = true},
    {"special_tokens_map.json", .of_tokenizer = true},
    {"chat_template.jinja", .of_tokenizer = true},
    {"chat_template.json", .of_tokenizer = true},
    {"additional_chat_templates/tool_use.jinja", .of_tokenizer = true},
};

static const struct weight_files model_weights[] = {
    {"model.safetensors", "model.safetensors.index.json", ".safetensors", "safetensors"},
    {"pytorch_model.bin", "pytorch_model.bin.index.json", ".bin", "pt"},
};

static const struct small_file adapter_files[] = {
    {"adapter_config.json", .required = true},
    {"new_embeddings.safetensors"},
    {"new_embeddings.bin", .unless = "new_embeddings.safetensors"},
    {"tokenizer.json", .of_tokenizer = true},
    {"tokenizer_config.json", .of_tokenizer = true},
    {"special_tokens_map.json", .of_tokenizer = true},
    {"added_tokens.json", .of_tokenizer = true},
    {"chat_template.jinja", .of_tokenizer = true},
    {"chat_template.json", .of_tokenizer = true},
    {"additional_chat_templates/tool_use.jinja", .of_tokenizer = true},
};

static const struct weight_files adapter_weights[] = {
    {"adapter_model.safetensors"},
    {"adapter_model.bin"},
};

struct layout layout_of(struct hub_request request)
{
    if (request.adapter)
        return (struct layout){"adapter", adapter_files, COUNT_OF(adapter_files), adapter_weights,
                               COUNT_OF(adapter_weights)};

    struct layout layout = {"model", model_files, COUNT_OF(model_files), model_weights,
                            COUNT_OF(model_weights)};
    for (size_t i = 0; request.load_format && i < COUNT_OF(model_weights); i++)
        if (strcmp(request.load_format, model_weights[i].load_format) == 0) {
            layout.weights = &model_weights[i];
            layout.weights_count = 1;
        }
    return layout;
}
