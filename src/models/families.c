/* A new family is one file and one line here. */
#include "models/families.h"

#define FAMILIES(X)                                                                                \
    X(baichuan_family)                                                                             \
    X(bert_family)                                                                                 \
    X(bloom_family)                                                                                \
    X(deepseek_v2_family)                                                                          \
    X(deepseek_v3_family)                                                                          \
    X(distilbert_family)                                                                           \
    X(falcon_family)                                                                               \
    X(gemma2_family)                                                                               \
    X(gemma3_family)                                                                               \
    X(gemma3_with_vision_family)                                                                   \
    X(gpt2_family)                                                                                 \
    X(granite_family)                                                                              \
    X(jais_family)                                                                                 \
    X(llama_family)                                                                                \
    X(llava_family)                                                                                \
    X(mistral_family)                                                                              \
    X(mixtral_family)                                                                              \
    X(mpnet_family)                                                                                \
    X(mpt_family)                                                                                  \
    X(phi3_family)                                                                                 \
    X(qwen2_family)                                                                                \
    X(qwen2_5_omni_family)                                                                         \
    X(qwen2_5_vl_family)                                                                           \
    X(qwen3_family)                                                                                \
    X(qwen3_moe_family)                                                                            \
    X(roberta_family)                                                                              \
    X(xlm_roberta_family)

#define DECLARE(family) extern const struct model_family family;
#define ADDRESS(family) &(family),

FAMILIES(DECLARE)

static const struct model_family *const families[] = {FAMILIES(ADDRESS)};

static bool has_stem(const struct model_family *family, struct str stem)
{
    for (struct str names = str_from(family->architecture); names.size > 0;) {
        if (str_equal(stem, architecture_stem(str_next_choice(&names))))
            return true;
    }
    return false;
}

const struct model_family *families_find(struct config *config)
{
    const struct architecture wanted = architecture_of(config);
    const char *model_type = config_text_or(config, "model_type", NULL);
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (str_is_among(str_from(wanted.name), str_from(families[i]->architecture)))
            return families[i];
    }

    /* The same model with another head, or with none. */
    for (size_t i = 0; wanted.head > HEAD_NEXT_TOKEN && i < COUNT_OF(families); i++) {
        if (has_stem(families[i], wanted.stem) &&
            (!model_type || str_is_among(str_from(model_type), str_from(families[i]->model_type))))
            return families[i];
    }

    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        struct str names = str_from(families[i]->architecture);
        const struct str usual = str_next_choice(&names);
        buffer_format(&known, "%s%.*s", i ? ", " : "", STR_ARGS(usual));
    }
    config_refuse(config, "the architecture '%s' is not supported (only %s, and their classifiers)",
                  wanted.name, known.data);
    buffer_free(&known);
    return NULL;
}
