/* Brings a parsed config.json into the form that config.h and rope.h read. */
#pragma once

#include "checkpoint/config.h"

/* Patches the config as vLLM's --hf-overrides does: a key replaces the config's, except that a
 * nested model's config, such as text_config, is merged at every depth. `overrides` is an object or
 * NULL, and is not changed. Either side may state RoPE in either layout; see `rope_unify`. */
void overrides_apply(struct config *config, const json_t *overrides);
