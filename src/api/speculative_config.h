/* Reads --speculative-config, and the flags that stand for some of its keys. */
#pragma once

#include "engine/engine.h"

/* Zero or NULL where a flag is not given. */
struct speculative_config {
    json_t *keys;
    const char *method, *model;
    int tokens, lookup_min, lookup_max;
};

/* `folder` gets the draft model as it was named, and `revision` its revision or NULL. The texts are
 * the config's. */
bool speculative_config_read(const struct speculative_config *config,
                             struct speculation_options *options, const char **revision,
                             struct error *error);
