/* What the operator decides about requests and answers. Strings and JSON must outlive the api. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "api/media/options.h"

/* What one request may ask for. Each has a flag of its name, which its refusal gives. */
struct api_limits {
    int max_choices;  /* prompts times `n` */
    int max_logprobs; /* -1 for the whole vocabulary */
    int max_stop_strings, max_stop_length;
    int max_bad_words;
    int max_tools;
    int max_inputs; /* to embed, classify or score */
    int max_vector_values;
    int max_json_depth;

    /* Parsed, a value takes about 40 bytes and an object over 200, however briefly they were
     * written. So a sixteenth as many may be objects and lists. */
    int max_json_values;
    size_t max_template_steps;
    size_t max_repeated_size; /* of what further samples copy into an answer, or documents of a
                                 query */
};

struct api_settings {
    const char *generation_config; /* auto, vllm for neutral defaults, or a folder */
    json_t *override_generation_config;
    int seed; /* decides the seeds of requests that have none; -1 leaves them to chance */
    const char *logprobs_mode;

    const char *chat_template;  /* a file or Jinja source, in place of the model's */
    const char *content_format; /* auto, string or openai */
    json_t *default_template_kwargs;
    bool trust_request_template;
    const char *response_role;
    const char *tool_call_parser, *reasoning_parser; /* vLLM's names; NULL goes by the template */
    bool exclude_unwanted_tools; /* the template gets none if `tool_choice` is none */
    json_t *structured_outputs_config;
    bool compacts_json; /* by that */

    bool report_cached_tokens, force_usage, tokens_as_token_ids;

    struct api_limits limits;
    int max_open_choices; /* of all requests together; 0 is no limit */
    struct media_settings media;
};

extern const struct api_settings api_default_settings;
