/* A new family is one file and one line here. */
#include "models/families.h"

#define FAMILIES(X)                                                                                \
    X(bert_family)                                                                                 \
    X(distilbert_family)                                                                           \
    X(gemma2_family)                                                                               \
    X(gemma3_family)                                                                               \
    X(gemma3_with_vision_family)                                                                   \
    X(gpt2_family)                                                                                 \
    X(granite_family)                                                                              \
    X(llama_family)                                                                                \
    X(mistral_family)                                                                              \
    X(mpnet_family)                                                                                \
    X(phi3_family)                                                                                 \
    X(qwen2_family)                                                                                \
    X(qwen3_family)                                                                                \
    X(roberta_family)                                                                              \
    X(xlm_roberta_family)

#define DECLARE(family) extern const struct model_family family;
#define ADDRESS(family) &(family),

FAMILIES(DECLARE)

static const struct model_family *const families[] = {FAMILIES(ADDRESS)};

const struct model_family *families_find(struct config *config)
{
    const struct architecture wanted = architecture_of(config);
    const char *model_type = config_text_or(config, "model_type", NULL);
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (strcmp(wanted.name, families[i]->architecture) == 0)
            return families[i];
    }

    /* The same model with another head, or with none. */
    for (size_t i = 0; wanted.head > HEAD_NEXT_TOKEN && i < COUNT_OF(families); i++) {
        if (str_equal(wanted.stem, architecture_parse(families[i]->architecture).stem) &&
            (!model_type || strcmp(model_type, families[i]->model_type) == 0))
            return families[i];
    }

    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buffer_format(&known, "%s%s", i ? ", " : "", families[i]->architecture);
    config_refuse(config, "the architecture '%s' is not supported (only %s, and their classifiers)",
                  wanted.name, known.data);
    buffer_free(&known);
    return NULL;
}
