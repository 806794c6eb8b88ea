/* --chat-template: a template that the operator gives in place of the model's. */
#pragma once

#include "text/template/chat_template.h"

/* `option` is a file, or Jinja source. The result has the special tokens of `model_template`. */
struct chat_template *template_option_load(const char *option,
                                           const struct chat_template *model_template,
                                           struct error *error);
