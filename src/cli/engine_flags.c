/* The engine's flags, named as in vLLM. The engine picks the defaults. */
#include "cli/engine_flags.h"

#include "engine/engine.h"

#define OPTION(member) FLAG_FIELD(struct engine_options, member)

const struct flag engine_flags[] = {
    {"dtype", OPTION(dtype), .choices = "auto|float32|float|bfloat16|float16|half",
     .value_name = "TYPE", .default_text = "auto", .help = "Precision of weights and the KV cache"},
    {"load-format", OPTION(load_format), .choices = "auto|safetensors|dummy",
     .value_name = "FORMAT", .default_text = "auto",
     .help = "Where weights come from (dummy is random)"},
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
    {"threads", OPTION(threads), .min = 1, .max = 1024,
     .default_text = "what affinity and the cgroup allow", .help = "Threads that run the model"},
    {"trace", OPTION(trace_path), .value_name = "FILE",
     .help = "For developers: write the plan, and statistics of each op's output"},
    {0},
};
