/* One row for each set of tokens. */
#include "text/tokenizer/default_tokens.h"

#include "base/memory.h"
#include "base/str.h"

#define END_OF_TEXT "<|endoftext|>"

static const char *const keys[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                   "pad_token", "cls_token", "mask_token"};

static const struct defaults {
    const char *classes, *model_types;
    const char *tokens[COUNT_OF(keys)];
} table[] = {
    {"BertTokenizer|DistilBertTokenizer",
     "bert|distilbert",
     {NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"}},
    {"RobertaTokenizer|XLMRobertaTokenizer",
     "roberta|xlm-roberta",
     {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"}},
    {"MPNetTokenizer", "mpnet", {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"}},
    {"LlamaTokenizer|BaichuanTokenizer|BaiChuanTokenizer", "baichuan", {"<s>", "</s>", "<unk>"}},
    {"GemmaTokenizer",
     "gemma|gemma2|gemma3|gemma3_text",
     {"<bos>", "<eos>", "<unk>", NULL, "<pad>", NULL, "<mask>"}},
    {"GPT2Tokenizer", "gpt2", {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    {"GPTNeoXTokenizer", "mpt", {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, NULL, "<|padding|>"}},
    {"Qwen2Tokenizer",
     "qwen2|qwen3|qwen3_moe|qwen2_5_vl|qwen2_5_omni",
     {NULL, END_OF_TEXT, END_OF_TEXT, NULL, END_OF_TEXT}},
};

static json_t *find(struct str class, struct str model_type)
{
    if (str_ends_with(class, STR("Fast")))
        class.size -= STR("Fast").size;
    json_t *tokens = json_object();
    for (const struct defaults *row = table; row < table + COUNT_OF(table); row++) {
        if (class.size > 0 ? !str_is_among(class, str_from(row->classes))
                           : !str_is_among(model_type, str_from(row->model_types)))
            continue;
        for (size_t i = 0; i < COUNT_OF(keys); i++) {
            if (row->tokens[i])
                json_object_set_new(tokens, keys[i], json_string(row->tokens[i]));
        }
    }
    return tokens;
}

json_t *default_tokens_of(const char *class)
{
    return find(str_from(class), STR(""));
}

json_t *default_tokens_for(const json_t *settings)
{
    return find(str_from_json(json_object_get(settings, "tokenizer_class")),
                str_from_json(json_object_get(settings, "model_type")));
}
