/* The flags and variables of prefill/decode disaggregation. */
#pragma once

#include "api/api.h"
#include "flags/flags.h"

/* Starts as `{0}`. */
struct transfer_flags {
    json_t *config;
    struct text_list peers, prefill_urls;
    double timeout_seconds;
    char engine_id[33];
};

extern const struct flag transfer_flags[];

/* The options then point into the flags. Call it before any thread starts. */
bool transfer_flags_apply(struct transfer_flags *flags, struct api_options *options,
                          struct error *error);
