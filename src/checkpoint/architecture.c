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
    {"OmniModel", HEAD_NEXT_TOKEN},
    {"ForMaskedLM", HEAD_NONE},
    {"ForPreTraining", HEAD_NONE},
    {"TextModel", HEAD_NONE},
    {"Model", HEAD_NONE},
    {"ForSequenceClassification", HEAD_SEQUENCE_LABELS},
    {"ForTokenClassification", HEAD_TOKEN_LABELS},
};

static struct architecture parse(struct str name)
{
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        const struct str suffix = str_from(endings[i].suffix);
        if (str_ends_with(name, suffix))
            return (struct architecture){name.data, str_slice(name, 0, name.size - suffix.size),
                                         endings[i].head};
    }
    return (struct architecture){name.data, name, HEAD_UNKNOWN};
}

struct str architecture_stem(struct str name)
{
    return parse(name).stem;
}

struct architecture architecture_of(struct config *config)
{
    return parse(str_from(config_text_at(config, "architectures", 0)));
}
