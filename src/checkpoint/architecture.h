/* Takes the name of a class of transformers apart: "BertForMaskedLM" is Bert with some head. */
#pragma once

#include "base/str.h"
#include "checkpoint/config.h"

enum head_kind {
    HEAD_UNKNOWN,
    HEAD_NEXT_TOKEN,
    HEAD_NONE, /* or one that served only in training */
    HEAD_SEQUENCE_LABELS,
    HEAD_TOKEN_LABELS,
};

struct architecture {
    const char *name;
    struct str stem;
    enum head_kind head;
};

struct str architecture_stem(struct str name);

/* The first of the config's `architectures`. */
struct architecture architecture_of(struct config *config);
