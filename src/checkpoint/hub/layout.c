/* Names the files as transformers, sentence-transformers and PEFT save them. */
#include "checkpoint/hub/layout.h"

#include "base/memory.h"

static const struct small_file model_files[] = {
    {"config.json", .required = true},
    {"generation_config.json"},
    {"quantize_config.json"},
    {"quant_config.json", .unless = {"quantize_config.json"}},
    {MODULES_FILE},
    {"processor_config.json"},
    {"preprocessor_config.json"},
    {"video_preprocessor_config.json"},
    {"tokenizer.json", .required = true, .of_tokenizer = true,
     .or_else = {"tokenizer.model", "vocab.txt"}},
    {"vocab.txt", .of_tokenizer = true, .unless = {"tokenizer.json"}},
    {"tokenizer.model", .of_tokenizer = true, .unless = {"tokenizer.json", "vocab.txt"}},
    {"added_tokens.json", .of_tokenizer = true, .unless = {"tokenizer.json"}},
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
    {"new_embeddings.bin", .unless = {"new_embeddings.safetensors"}},
    {"tokenizer.json", .of_tokenizer = true},
    {"tokenizer.model", .of_tokenizer = true, .unless = {"tokenizer.json"}},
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

void layout_add_modules(struct layout *layout, const struct modules *modules, bool with_weights,
                        struct arena *arena)
{
    static const struct small_file settings[] = {
        {"config_sentence_transformers.json"},
        {"sentence_bert_config.json"},
        {"sentence_roberta_config.json", .unless = {"sentence_bert_config.json"}},
        {"sentence_distilbert_config.json", .unless = {"sentence_bert_config.json"}},
        {"sentence_xlm-roberta_config.json", .unless = {"sentence_bert_config.json"}},
    };
    size_t count = layout->small_file_count;
    struct small_file *files =
        arena_alloc(arena, count + COUNT_OF(settings) + 3 * (size_t)modules->count, sizeof *files);
    memcpy(files, layout->small_files, count * sizeof *files);
    memcpy(files + count, settings, sizeof settings);
    count += COUNT_OF(settings);

    for (int i = 1; i < modules->count; i++) {
        const char *folder = modules->items[i].folder, *type = modules->items[i].type;
        if (!*folder)
            continue;
        files[count++] = (struct small_file){arena_format(arena, "%s/config.json", folder)};
        if (!with_weights || (strcmp(type, "Dense") != 0 && strcmp(type, "LayerNorm") != 0))
            continue;
        const char *best = NULL;
        for (size_t j = 0; j < layout->weights_count; j++) {
            const char *name = arena_format(arena, "%s/%s", folder, layout->weights[j].single);
            files[count++] = (struct small_file){name, .unless = {best}};
            best = name;
        }
    }
    layout->small_files = files;
    layout->small_file_count = count;
}
