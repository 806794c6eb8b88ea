/* The flags that say which model is loaded and how it answers, named as in vLLM. */
#include "cli/engine_flags.h"

#define SOURCE(member) FLAG_FIELD(struct api_options, member)
#define OPTION(member) FLAG_FIELD(struct engine_options, member)
#define SETTING(member) FLAG_FIELD(struct api_settings, member)
#define LIMIT(member) FLAG_FIELD(struct api_limits, member)

const struct flag model_flags[] = {
    {"revision", SOURCE(revision), .value_name = "NAME", .default_text = "main",
     .help = "Branch, tag or commit on the Hub"},
    {"download-dir", SOURCE(download_folder), .value_name = "FOLDER",
     .default_text = "the Hugging Face cache", .help = "Where downloads are kept"},
    {"hf-token", SOURCE(hub_token), .secret = true, .may_be_bare = true, .value_name = "TOKEN",
     .default_text = "HF_TOKEN, or the saved one", .help = "Token for the Hub"},
    {"hf-overrides", SOURCE(engine.hf_overrides), .help = "Changes to the model's config.json"},
    {"tokenizer", SOURCE(tokenizer), .value_name = "MODEL", .default_text = "MODEL",
     .help = "Where the tokenizer and the chat template come from"},
    {"tokenizer-revision", SOURCE(tokenizer_revision), .value_name = "NAME",
     .default_text = "--revision for MODEL's own, else main", .help = "The tokenizer's revision"},
    {"skip-tokenizer-init", SOURCE(skip_tokenizer),
     .help = "Load no tokenizer: prompts are token ids, and answers have no text"},
    {0},
};

const struct flag engine_flags[] = {
    {"dtype", OPTION(dtype), .choices = "auto|float32|float|bfloat16|float16|half",
     .value_name = "TYPE", .default_text = "auto", .help = "Precision of weights and the KV cache"},
    {"load-format", OPTION(load_format), .choices = "auto|safetensors|pt|dummy",
     .value_name = "FORMAT", .default_text = "auto",
     .help = "Where weights come from (pt is .bin; dummy is random)"},
    {"max-model-len", OPTION(max_model_len), .min = 1, .allows_auto = true,
     .default_text = "the model's, or what fits", .help = "Most tokens in a prompt and its answer"},
    {"max-num-seqs", OPTION(max_num_seqs), .min = 1, .max = 1 << 16, .default_text = "128",
     .help = "Most requests in one step"},
    {"max-num-batched-tokens", OPTION(max_num_batched_tokens), .min = 1, .max = 1 << 20,
     .default_text = "256 a thread, within 512 to 2048", .help = "Most tokens in one step"},
    {"block-size", OPTION(block_size), .min = 16, .max = 1 << 16, .default_text = "32",
     .help = "Tokens in a block of the KV cache, a multiple of 16"},
    {"kv-cache-memory-bytes", OPTION(kv_cache_memory_bytes), .min = 1,
     .default_text = "a quarter of free memory", .help = "Size of the KV cache, such as 4G"},
    {"enable-prefix-caching", OPTION(disable_prefix_caching), .inverted = true,
     .help = "Reuse the work on prompts that begin alike"},
    {"scheduling-policy", OPTION(scheduling_policy), .choices = "fcfs|priority",
     .value_name = "POLICY", .default_text = "fcfs", .help = "Whether a request's priority counts"},
    {"threads", OPTION(threads), .min = 1, .max = 1024,
     .default_text = "what affinity and the cgroup allow", .help = "Threads that run the model"},
    {"trace", OPTION(trace_path), .value_name = "FILE",
     .help = "For developers: write the plan, and statistics of each op's output"},
    {0},
};

const struct flag answer_flags[] = {
    {"generation-config", SETTING(generation_config), .value_name = "SOURCE",
     .help = "Sampling defaults: auto for the model's, vllm for neutral ones, or a folder"},
    {"override-generation-config", SETTING(override_generation_config),
     .help = "Changes to those defaults"},
    {"seed", SETTING(seed), .min = -1, .default_text = "random",
     .help = "Gives requests without a seed theirs: by their order, or in a batch by custom_id"},
    {"logprobs-mode", SETTING(logprobs_mode), .value_name = "MODE",
     .choices = "raw_logprobs|raw_logits|processed_logprobs|processed_logits",
     .help = "What an answer's logprobs hold"},
    {"chat-template", SETTING(chat_template), .value_name = "TEMPLATE",
     .default_text = "the model's", .help = "A Jinja file, or its source"},
    {"chat-template-content-format", SETTING(content_format), .choices = "auto|string|openai",
     .value_name = "FORMAT", .help = "Whether the template gets content as a list of parts"},
    {"default-chat-template-kwargs", SETTING(default_template_kwargs),
     .help = "Variables for the template, which requests may override"},
    {"trust-request-chat-template", SETTING(trust_request_template),
     .help = "Let a request bring its own template"},
    {"response-role", SETTING(response_role), .value_name = "ROLE",
     .help = "Role of a chat's answer"},
    {"enable-prompt-tokens-details", SETTING(report_cached_tokens),
     .help = "Report in `usage` how much of a prompt was cached"},
    {"enable-force-include-usage", SETTING(force_usage), .help = "Put `usage` on every chunk"},
    {"return-tokens-as-token-ids", SETTING(tokens_as_token_ids),
     .help = "Name tokens in logprobs as token_id:N"},
    {0},
};

const struct flag request_limit_flags[] = {
    {"max-choices", LIMIT(max_choices), .min = 1, .max = 1 << 20, .help = "Most prompts times n"},
    {"max-logprobs", LIMIT(max_logprobs), .min = -1, .help = "Most top logprobs; -1 is no limit"},
    {"max-stop-strings", LIMIT(max_stop_strings), .min = 1, .help = "Most stop strings"},
    {"max-stop-length", LIMIT(max_stop_length), .min = 1, .help = "Most bytes in each"},
    {"max-bad-words", LIMIT(max_bad_words), .min = 1, .help = "Most bad words"},
    {"max-json-depth", LIMIT(max_json_depth), .min = 4, .max = 2000,
     .help = "Deepest nesting in a body"},
    {"max-json-values", LIMIT(max_json_values), .min = 1 << 10,
     .help = "Most keys and values in a body"},
    {"max-template-steps", LIMIT(max_template_steps), .min = 1, .value_name = "N",
     .help = "Most steps in rendering a conversation"},
    {"max-repeated-size", LIMIT(max_repeated_size), .default_text = "32M",
     .help = "Most bytes of echo, prompt ids and prompt logprobs that n repeats in an answer"},
    {0},
};
