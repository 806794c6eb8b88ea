/* A new family is one file and one line here. */
#include "models/families.h"

#define FAMILIES(X)                                                                                \
    X(gemma2_family)                                                                               \
    X(gemma3_family)                                                                               \
    X(gemma3_with_vision_family)                                                                   \
    X(gpt2_family)                                                                                 \
    X(granite_family)                                                                              \
    X(llama_family)                                                                                \
    X(mistral_family)                                                                              \
    X(phi3_family)                                                                                 \
    X(qwen2_family)                                                                                \
    X(qwen3_family)

#define DECLARE(family) extern const struct model_family family;
#define ADDRESS(family) &(family),

FAMILIES(DECLARE)

static const struct model_family *const families[] = {FAMILIES(ADDRESS)};

const struct model_family *families_find(struct config *config)
{
    const char *architecture = config_text_at(config, "architectures", 0);
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (strcmp(architecture, families[i]->architecture) == 0)
            return families[i];
    }

    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++)
        buffer_format(&known, "%s%s", i ? ", " : "", families[i]->architecture);
    config_refuse(config, "the architecture '%s' is not supported (only %s)", architecture,
                  known.data);
    buffer_free(&known);
    return NULL;
}
