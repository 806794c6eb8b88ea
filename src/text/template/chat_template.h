/* A model's chat template with its special tokens: turns a conversation into the prompt that
 * transformers' apply_chat_template gives. Never changes once loaded; any thread may render. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/str.h"

struct chat_template;

/* Reads the template from chat_template.jinja, chat_template.json or tokenizer_config.json in
 * `folder`, and the special tokens (bos_token and so on) that it may print. A model that has no
 * template loads too, and rendering then fails with a message that says so. So does one whose
 * template does not compile, with a warning in the log. */
struct chat_template *chat_template_load(const char *folder, struct error *error);
void chat_template_free(struct chat_template *template);

enum template_choice {
    TEMPLATE_OF_FOLDER, /* if it has one */
    TEMPLATE_OF_MODEL,
};

/* The same for a folder that adds to a model, as an adapter's does. It has the model's limits and,
 * without a tokenizer_config.json, the model's special tokens. The model's must outlive it. */
struct chat_template *chat_template_load_over(const struct chat_template *model_template,
                                              const char *folder, enum template_choice choice,
                                              struct error *error);

/* Another template for the same model, with the same special tokens and limits. */
struct chat_template *chat_template_derive(const struct chat_template *model_template,
                                           struct str source, struct error *error);

/* Call it before the template is shared. */
void chat_template_limit_steps(struct chat_template *template, size_t steps);

/* tokenizer_config.json, with the special tokens and the default template that are in force. The
 * caller owns the object, and only reads what it holds. */
json_t *chat_template_settings(const struct chat_template *template);

/* Whether the model has a template at all. */
bool chat_template_exists(const struct chat_template *template);

/* Whether the template loops over a message's content, and so takes it as a list of parts. */
bool chat_template_takes_parts(const struct chat_template *template);

/* Whether the default template holds this word in quotes, as it would a role that it knows. */
bool chat_template_quotes(const struct chat_template *template, struct str word);

/* The source that would render these variables; empty if there is none. */
struct str chat_template_source(const struct chat_template *template, json_t *variables);

/* A special token by its variable's name ("eos_token"); empty if the model names none. */
struct str chat_template_special_token(const struct chat_template *template, const char *name);

/* Appends the prompt. `variables` is an object with `messages`, `add_generation_prompt` and any
 * others (`tools`, `enable_thinking`); it is only read. As in transformers, a message's null fields
 * are dropped, and `tools` and `documents` default to None. Steps, depth and output are bounded. A
 * failure leaves `prompt` as it was. */
bool chat_template_render(const struct chat_template *template, json_t *variables,
                          struct buffer *prompt, struct error *error);

/* The same, but the prompt ends inside the last message, so that the model goes on with it. */
bool chat_template_continue(const struct chat_template *template, json_t *variables,
                            struct buffer *prompt, struct error *error);
