/* The flags of every command that loads a model. */
#pragma once

#include "api/api.h"
#include "flags/flags.h"

extern const struct flag model_flags[], engine_flags[], rank_flags[], speculation_flags[],
    answer_flags[], media_flags[], request_limit_flags[];

/* Entries for a list of groups, which fill a `struct api_options`. */
/* clang-format off */
#define ENGINE_FLAG_GROUPS(options)                                                                \
    {"Model", model_flags, options},                                                               \
    {"Engine", engine_flags, &(options)->engine},                                                  \
    {"Ranks", rank_flags, &(options)->engine},                                                     \
    {"Speculative decoding", speculation_flags, &(options)->speculative},                          \
    {"Answers", answer_flags, &(options)->settings},                                               \
    {"Media", media_flags, &(options)->settings.media},                                            \
    {"Limits of a request", request_limit_flags, &(options)->settings.limits}
/* clang-format on */
