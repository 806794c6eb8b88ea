/* The fields of a request's body, checked for type and range against one table. */
#pragma once

#include <jansson.h>

#include "api/api.h"

/* Bits, so that a field can belong to several. */
enum endpoint {
    ENDPOINT_NONE = 0,
    ENDPOINT_CHAT = 1 << 0,
    ENDPOINT_COMPLETIONS = 1 << 1,
    ENDPOINT_TOKENIZE = 1 << 2,
    ENDPOINT_DETOKENIZE = 1 << 3,
    ENDPOINT_LOAD_ADAPTER = 1 << 4,
    ENDPOINT_UNLOAD_ADAPTER = 1 << 5,
    ENDPOINT_EMBEDDINGS = 1 << 6,
    ENDPOINT_POOLING = 1 << 7,
    ENDPOINT_CLASSIFY = 1 << 8,
    ENDPOINT_SCORE = 1 << 9,
    ENDPOINT_RERANK = 1 << 10,
    ENDPOINT_OFFLINE = 1 << 11, /* generation for the Python package; see offline.h */

    ENDPOINTS_OF_TEXT = ENDPOINT_CHAT | ENDPOINT_COMPLETIONS | ENDPOINT_OFFLINE,
    ENDPOINTS_OF_PAIRS = ENDPOINT_SCORE | ENDPOINT_RERANK,
    ENDPOINTS_OF_VECTORS =
        ENDPOINT_EMBEDDINGS | ENDPOINT_POOLING | ENDPOINT_CLASSIFY | ENDPOINTS_OF_PAIRS,

    /* These change the server, and answer in plain text. */
    ENDPOINTS_OF_ADAPTERS = ENDPOINT_LOAD_ADAPTER | ENDPOINT_UNLOAD_ADAPTER,
};

#define FIELD_UNSET INT64_MIN

enum {
    RANDOM_SEED = -1,
    COMPLETION_DEFAULT_TOKENS = 16,
};

/* A field that is absent or null has its default here. The JSON values belong to the body, and are
 * NULL if absent. */
struct fields {
    enum endpoint endpoint;
    const json_t *body;
    json_t *model, *request_id;
    bool is_offline; /* not from the body: see call.h */

    json_t *prompt, *messages, *tokens;
    bool add_special_tokens, add_generation_prompt, continue_final_message;
    json_t *chat_template, *chat_template_kwargs, *content_format, *documents, *reasoning_effort;
    json_t *tools, *tool_choice;
    bool parallel_tool_calls;
    int64_t truncate_prompt_tokens; /* or FIELD_UNSET */
    json_t *truncation_side;
    json_t *mm_processor_kwargs, *media_io_kwargs, *multi_modal_data;
    struct media_job *media; /* not from the body: the ended job for its media, if it has any */

    int64_t n, best_of;
    double temperature, top_p, min_p;
    int64_t top_k, seed;
    uint64_t seed_key; /* not from the body: see call.h */
    double repetition_penalty, presence_penalty, frequency_penalty;
    json_t *logit_bias, *allowed_token_ids, *bad_words;
    json_t *response_format, *structured_outputs; /* constraint.c finds the rest itself */
    bool disable_any_whitespace;

    /* Or FIELD_UNSET. If the second is set, the first has its value. */
    int64_t max_tokens, max_completion_tokens;
    int64_t min_tokens;
    json_t *stop, *stop_token_ids;
    bool ignore_eos;

    int64_t priority;
    json_t *cache_salt, *kv_transfer_params;

    bool stream;
    json_t *stream_options;
    bool include_usage, continuous_usage;
    bool echo, include_reasoning, skip_special_tokens, include_stop;
    bool chat_logprobs;
    int64_t top_logprobs;    /* or FIELD_UNSET; completions call it `logprobs` */
    int64_t prompt_logprobs; /* or FIELD_UNSET */
    bool return_token_ids, return_tokens_as_token_ids, return_token_strs;

    json_t *input, *queries,
        *items; /* the last two are the sides of pairs, by any of their names */
    json_t *prompt_name, *task;
    int64_t max_tokens_per_query, max_tokens_per_doc, top_n;
    int64_t dimensions; /* or FIELD_UNSET */
    bool use_activation;
    json_t *encoding_format, *embed_dtype, *endianness;

    json_t *lora_name, *lora_path;
    bool load_inplace;
};

/* Unknown fields are ignored, as in vLLM. One that would change the answer and is not supported is
 * refused, unless its value changes nothing. What `model` names is left to the caller. */
bool fields_read(struct fields *fields, const struct api *api, enum endpoint endpoint,
                 const json_t *body, struct error *error);

/* NULL for a field that is absent or null. "a.b" is `b` inside the object `a`. */
json_t *fields_find(const json_t *body, const char *name);
