/* Writes what each class builds in the terms of tokenizer.json. */
#include "text/tokenizer/classes.h"

#include "text/tokenizer/default_tokens.h"
#include "text/tokenizer/settings.h"

static json_t *setting_or(const json_t *settings, const char *key, json_t *otherwise)
{
    json_t *value = json_object_get(settings, key);
    return value ? value : otherwise;
}

static json_t *bert_stages(const json_t *root, const json_t *settings)
{
    (void)root;
    json_t *normalizer =
        json_pack("{ss sO sO sO}", "type", "BertNormalizer", "handle_chinese_chars",
                  setting_or(settings, "tokenize_chinese_chars", json_true()), "strip_accents",
                  setting_or(settings, "strip_accents", json_null()), "lowercase",
                  setting_or(settings, "do_lower_case", json_true()));
    json_t *model = json_pack("{sO? ss si}", "unk_token", settings_token(settings, "unk_token"),
                              "continuing_subword_prefix", "##", "max_input_chars_per_word", 100);
    return json_pack("{so so s{ss} s{ss ss}}", "normalizer", normalizer, "model", model,
                     "pre_tokenizer", "type", "BertPreTokenizer", "decoder", "type", "WordPiece",
                     "prefix", "##");
}

static json_t *roberta_stages(const json_t *root, const json_t *settings)
{
    (void)root;
    json_t *byte_level = json_pack("{ss sO}", "type", "ByteLevel", "add_prefix_space",
                                   setting_or(settings, "add_prefix_space", json_false()));
    json_t *model = json_pack("{sn sn sn}", "unk_token", "dropout", "ignore_merges");
    return json_pack("{sn so sO so}", "normalizer", "model", model, "pre_tokenizer", byte_level,
                     "decoder", byte_level);
}

/* The Precompiled normalizer that `normalizer` is or lists, or NULL. */
static json_t *find_precompiled(json_t *normalizer)
{
    const json_t *members = json_object_get(normalizer, "normalizers");
    for (size_t i = 0; i < json_array_size(members); i++) {
        if (json_object_get(json_array_get(members, i), "precompiled_charsmap"))
            return json_array_get(members, i);
    }
    return json_object_get(normalizer, "precompiled_charsmap") ? normalizer : NULL;
}

static json_t *xlm_roberta_stages(const json_t *root, const json_t *settings)
{
    const bool prefix = json_is_true(setting_or(settings, "add_prefix_space", json_true()));
    json_t *metaspace = json_pack("{ss ss sb}", "type", "Metaspace", "replacement", "▁",
                                  "add_prefix_space", prefix);
    json_t *pre_tokenizer = json_pack("{ss s[{ss} O]}", "type", "Sequence", "pretokenizers", "type",
                                      "WhitespaceSplit", metaspace);
    json_t *model = json_pack("{si sn}", "unk_id", 3, "byte_fallback");
    return json_pack("{sO? so so so}", "normalizer",
                     find_precompiled(json_object_get(root, "normalizer")), "model", model,
                     "pre_tokenizer", pre_tokenizer, "decoder", metaspace);
}

/* AutoTokenizer gives DistilBERT its own class only where the settings name it. */
static const struct tokenizer_class classes[] = {
    {"BertTokenizer", "bert", "WordPiece", .gives_types = true, bert_stages, "BertProcessing",
     "cls_token", "sep_token"},
    {"BertTokenizer", "distilbert", "WordPiece", .gives_types = true, bert_stages, "BertProcessing",
     "cls_token", "sep_token"},
    {"DistilBertTokenizer", "distilbert", "WordPiece", .gives_types = false, bert_stages,
     "BertProcessing", "cls_token", "sep_token"},
    {"MPNetTokenizer", "mpnet", "WordPiece", .gives_types = false, bert_stages, "RobertaProcessing",
     "cls_token", "sep_token", .mask_strips = true},
    {"RobertaTokenizer", "roberta", "BPE", .gives_types = false, roberta_stages,
     "RobertaProcessing", "cls_token", "sep_token"},
    {"XLMRobertaTokenizer", "xlm-roberta", "Unigram", .gives_types = false, xlm_roberta_stages,
     "RobertaProcessing", "bos_token", "eos_token"},
};

static bool is_chosen(const struct tokenizer_class *class, const json_t *settings)
{
    const char *name = json_string_value(json_object_get(settings, "tokenizer_class"));
    const char *model_type = json_string_value(json_object_get(settings, "model_type"));
    if (!name)
        return model_type && strcmp(model_type, class->model_type) == 0;
    const size_t size = strlen(class->name);
    return strncmp(name, class->name, size) == 0 &&
           (name[size] == '\0' || strcmp(name + size, "Fast") == 0);
}

const struct tokenizer_class *class_find(const json_t *settings)
{
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (is_chosen(&classes[i], settings))
            return &classes[i];
    }
    return NULL;
}

void class_build_stages(const struct tokenizer_class *class, json_t *settings, json_t *root)
{
    json_t *defaults = default_tokens_of(class->name), *content;
    const char *key;
    json_object_foreach (defaults, key, content) {
        json_t *stated = json_object_get(settings, key);
        const bool lstrip = class->mask_strips && strcmp(key, "mask_token") == 0;
        if (!stated || json_is_string(stated))
            json_object_set_new(
                settings, key,
                json_pack("{sOsb}", "content", stated ? stated : content, "lstrip", lstrip));
    }
    json_decref(defaults);
    if (json_object_get(settings, "added_tokens_decoder"))
        json_object_del(root, "added_tokens");

    json_t *stages = class->stages(root, settings);
    json_object_update(json_object_get(root, "model"), json_object_get(stages, "model"));
    json_object_del(stages, "model");
    json_object_update(root, stages);
    json_decref(stages);
}

/* A spelling and its id. */
static json_t *token_entry(const json_t *settings, const char *key,
                           const struct added_tokens *added)
{
    const char *content = json_string_value(settings_token(settings, key));
    const int32_t id = content ? vocabulary_find(&added->vocabulary, str_from(content)) : -1;
    return json_pack("[s?i]", content, id);
}

void class_build_post_processor(const struct tokenizer_class *class, const json_t *settings,
                                const struct added_tokens *added, json_t *root)
{
    json_t *cls = token_entry(settings, class->opening, added);
    json_t *sep = token_entry(settings, class->closing, added);
    json_object_set_new(
        root, "post_processor",
        json_pack("{ss so so}", "type", class->post_processor, "cls", cls, "sep", sep));
}
