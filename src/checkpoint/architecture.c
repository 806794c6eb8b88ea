/* The endings of class names. */
#include "checkpoint/architecture.h"

#include "base/memory.h"

/* The first that fits applies. */
static const struct {
    const char *suffix;
    enum head_kind head;
} endings[] = {
    {"ForCausalLM", HEAD_NEXT_TOKEN},
    {"LMHeadModel", HEAD_NEXT_TOKEN},
    {"ForConditionalGeneration", HEAD_NEXT_TOKEN},
    {"ForMaskedLM", HEAD_NONE},
    {"ForPreTraining", HEAD_NONE},
    {"TextModel", HEAD_NONE},
    {"Model", HEAD_NONE},
    {"ForSequenceClassification", HEAD_SEQUENCE_LABELS},
    {"ForTokenClassification", HEAD_TOKEN_LABELS},
};

struct architecture architecture_parse(const char *name)
{
    const struct str text = str_from(name);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        const struct str suffix = str_from(endings[i].suffix);
        if (str_ends_with(text, suffix))
            return (struct architecture){name, str_slice(text, 0, text.size - suffix.size),
                                         endings[i].head};
    }
    return (struct architecture){name, text, HEAD_UNKNOWN};
}

struct architecture architecture_of(struct config *config)
{
    return architecture_parse(config_text_at(config, "architectures", 0));
}
