/* The flags of the commands whose requests may name an adapter. */
#pragma once

#include "api/api.h"
#include "flags/flags.h"

/* Starts as `{0}`. */
struct lora_flags {
    bool enable;
    struct text_list modules;
    int max_loras, max_rank;
    const char *dtype;
    struct lora_options pool;
    struct arena arena;
};

extern const struct flag lora_flags[];

/* Call after the flags are parsed. The options then point into `flags`. */
bool lora_flags_apply(struct lora_flags *flags, struct api_options *options, struct error *error);

void lora_flags_free(struct lora_flags *flags);
