/* What a model's folder says about chatting, read with transformers' order of precedence. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

enum template_role {
    TEMPLATE_DEFAULT,
    TEMPLATE_TOOL_USE, /* takes the default's place in a conversation with tools */
    TEMPLATE_ROLE_COUNT,
};

struct template_source {
    const char *path; /* of the file that holds it; NULL if the model has no such template */
    struct str text;
};

struct chat_sources {
    struct arena arena;
    struct template_source templates[TEMPLATE_ROLE_COUNT];
    json_t *special_tokens; /* an object of strings */
    json_t *config;         /* tokenizer_config.json, or NULL */
};

/* `sources` starts as `{0}`, and needs freeing even after a failure. */
bool chat_sources_read(struct chat_sources *sources, const char *folder, struct error *error);

/* Adds those that the tokenizer's class has where no file names them. */
bool chat_sources_add_default_tokens(struct chat_sources *sources, const char *folder,
                                     struct error *error);

void chat_sources_free(struct chat_sources *sources);
