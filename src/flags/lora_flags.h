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

/* One of its entries, for a FLAG_FIELD. */
/* clang-format off */
#define LORA_DTYPE_FLAG(field)                                                                     \
    {"lora-dtype", field, .choices = "auto|float32|float|bfloat16|float16|half",                   \
     .value_name = "TYPE", .default_text = "auto", .help = "Precision of adapters' weights"}
/* clang-format on */

/* Call after the flags are parsed. The options then point into `flags`. */
bool lora_flags_apply(struct lora_flags *flags, struct api_options *options, struct error *error);

void lora_flags_free(struct lora_flags *flags);
