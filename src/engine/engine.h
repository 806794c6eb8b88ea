/* The engine: token ids in, and token ids or vectors out. It loads a model and runs it on a thread
 * of its own, batching whatever requests are there. Any thread may call these functions. */
#pragma once

#include <jansson.h>

#include "backend/sampling.h"
#include "base/array.h"
#include "base/histogram.h"
#include "base/str.h"
#include "checkpoint/pooler.h"
#include "media/layout.h"
#include "transfer/lease.h"

struct adapter;
struct engine;
struct grammar;

enum {
    MAX_DRAFTS = 32
};

enum draft_method {
    DRAFT_NOTHING,
    DRAFT_BY_LOOKUP, /* what followed the same tokens earlier in the sequence */
    DRAFT_BY_MODEL,
};

/* Speculative decoding, which never changes an answer. Zero or NULL picks the default. */
struct speculation_options {
    enum draft_method method;
    int most_drafts; /* for a sequence in one step; up to MAX_DRAFTS */
    bool never_backs_off;
    int shortest_match, longest_match; /* of a lookup */
    const char *folder, *quantization; /* of the draft model */
    int max_model_len;                 /* likewise */
};

/* Zero or NULL picks the default. */
struct engine_options {
    const char *folder;      /* holds config.json and the weights */
    const char *dtype;       /* auto, float32 (or float), bfloat16, float16 (or half) */
    const char *load_format; /* auto, safetensors, pt, or dummy for seeded random weights */
    json_t *hf_overrides;    /* an object that patches config.json */
    struct pooler_options pooler;
    int max_model_len; /* prompt plus output; the model's, or what fits */
    int max_num_seqs;
    int max_num_batched_tokens;
    int block_size;
    size_t kv_cache_memory_bytes;
    int lone_sequence_length; /* shrinks the cache, and the context, to one sequence so long */
    bool disable_prefix_caching;
    const char *scheduling_policy; /* fcfs, or priority, without which priorities are ignored */
    int threads;
    const char *trace_path; /* a file for the plan, and for a summary of every op's output */
    bool profile;           /* logs where the steps' time went, when the engine is freed */
    bool disable_fusion;    /* for tests: fusing must not change a bit */
    int steps_in_flight;    /* for tests: the CPU has nothing to overlap */

    bool enable_lora;
    int max_loras;          /* adapters in one step; by default as many as sequences */
    int max_lora_rank;      /* by default MAX_LORA_RANK */
    const char *lora_dtype; /* of adapters' weights; by default as `dtype` has the model's */

    /* With several ranks, `threads` and `kv_cache_memory_bytes` are each rank's. */
    int tensor_parallel_size, pipeline_parallel_size;
    const char *master_addr; /* where ranks on other machines find the server */
    int master_port;
    double rank_timeout_seconds;
    const char *rank_program; /* the samewise program, unless that is this one */

    struct transfer_options transfer;

    bool skip_sight, skip_hearing; /* of a model that has such a tower */
    size_t media_cache_bytes;      /* for what the towers have made */
    bool disable_media_cache;

    const char *quantization; /* int8, int4 or fp8; or the method that the checkpoint has */
    const char *unquantized;  /* names of modules that it leaves alone, with commas between them */
    const char *kv_cache_dtype; /* auto, or any of the names of FP8 */

    const char *device;            /* auto, cpu or cuda */
    double gpu_memory_utilization; /* counts for nothing beside `kv_cache_memory_bytes` */
    bool enforce_eager;

    struct speculation_options speculation;
    size_t gpu_bytes_taken; /* by its draft model, on the first GPU; the engine sets this */

    const _Atomic bool *cancelled; /* once true, loading fails soon; or NULL */
};

/* Loads the model. Errors name the file or the flag at fault. */
struct engine *engine_create(const struct engine_options *options, struct error *error);

/* Finishes the remaining requests with FINISH_ABORT, and stops the engine's threads. */
void engine_free(struct engine *engine);

/* Gives the cause once a rank has been lost or the GPU has failed. Every request then ends with
 * FINISH_LOST. */
bool engine_check(const struct engine *engine, struct error *error);

/* Whether that can happen. */
bool engine_may_fail(const struct engine *engine);

bool engine_has_ranks(const struct engine *engine);

/* Whether mpirun started this process to be one of the later ranks of such an engine. */
bool engine_should_follow(const struct engine_options *options);

/* Runs a rank until its server says goodbye. The options come from the server, except for the
 * model's folder on this machine, which may be NULL if it is the same. */
bool engine_follow(const char *folder, struct error *error);

/* Logs the back end, the context and the memory that they take. */
void engine_log_sizes(const struct engine *engine);

/* The back end, as that log gives it: "CPU, 4 threads, avx2 kernels". */
const char *engine_description(const struct engine *engine);
bool engine_is_on_gpu(const struct engine *engine);

int engine_vocab_size(const struct engine *engine);
int engine_max_model_len(const struct engine *engine);
int engine_max_loras(const struct engine *engine);

/* What the model is loaded for. All but the first two are for other tasks than generation. */
struct engine_task {
    const struct pooler *pooler;
    bool needs_adapter; /* since the checkpoint lacks its classifier */
    int width;          /* of a vector */
    int token_types;    /* 0 if the model takes none */
    bool bidirectional;
};

struct engine_task engine_task(const struct engine *engine);

/* NULL for a model that knows only text. */
const struct senses *engine_senses(const struct engine *engine);

/* Of an image, or of one slice of a video. */
int engine_max_picture_tokens(const struct engine *engine);

/* The bytes that were free at the start, less the weights and all that steps and the KV cache may
 * come to take. */
size_t engine_spare_memory(const struct engine *engine);

/* The same, unless those are a GPU's. */
size_t engine_spare_host_memory(const struct engine *engine);

enum finish_reason {
    FINISH_NONE,
    FINISH_STOP,   /* a stop token was drawn, the listener asked to stop, or all is pooled */
    FINISH_LENGTH, /* max_tokens were drawn */
    FINISH_ABORT,

    /* Failures. */
    FINISH_ERROR,     /* the model's numbers became infinite or NaN */
    FINISH_NO_TOKEN,  /* the request's rules banned every token */
    FINISH_AMBIGUOUS, /* its grammar came to have too many readings of the output */
    FINISH_LOST,      /* see engine_check */
    FINISH_REASONS,
};

enum engine_event_kind {
    EVENT_STARTED, /* the sample has left the queue for the first time */

    /* With prompt_logprobs: each prompt token but the first, in order. Only sample 0 has these, and
     * unless it ends early they come before any sample's output. */
    EVENT_PROMPT_TOKEN,
    EVENT_OUTPUT_TOKEN,
    EVENT_VECTORS,  /* an input's one vector, or those of some of its tokens; they may come twice */
    EVENT_FAILED,   /* a transfer that had to succeed did not; all the samples are then aborted */
    EVENT_FINISHED, /* a sample's last, exactly once */
};

struct engine_event {
    enum engine_event_kind kind;
    const struct scored_token *token; /* for the two kinds that have one; valid during the call */
    enum finish_reason finish;        /* set for EVENT_FINISHED, and for the last output token */
    int sample;
    int cached_tokens; /* prompt tokens that the prefix cache or a transfer supplied */

    const float *vectors; /* [vector_count][width], all finite; valid during the call */
    int first_vector, vector_count;

    const struct error *cause; /* for EVENT_FAILED; valid during the call */
};

/* Runs on the engine's thread between steps, so it must be quick and never block. Returning false
 * for a token ends the sample there, with FINISH_STOP. */
typedef bool engine_listener(void *context, const struct engine_event *event);

/* Which tokens may be drawn. */
struct token_rules {
    int_array allowed; /* empty for all */
    ARRAY(struct token_value) biases;
    ARRAY(int_array) bad_words; /* none is empty; the output never holds one */
    int min_tokens;
    int_array too_early; /* banned until the output has `min_tokens` */

    /* If set, the output follows it, and a stop token is drawn only where the text is complete. */
    struct grammar *grammar;
    int grammar_tokens; /* the size of its lexicon */
};

struct engine_input {
    const int32_t *ids, *types; /* the types may be NULL for zeros */
    int length;
    int unpooled; /* so many of the first tokens are only context; fewer than `length` */
};

/* What it points to must last until every sample has finished. */
struct engine_request {
    const int32_t *prompt;
    int prompt_length;
    int max_tokens; /* may be 0 */
    struct sampling sampling;
    int samples; /* 0 is 1. Sample i has seed + i, and all share the prompt's full blocks */
    const struct token_rules *rules; /* or NULL */
    const int32_t *stop_tokens;      /* a stop token is reported like any other */
    int stop_token_count;
    int logprobs;            /* how many top logprobs an output token carries, or NO_LOGPROBS */
    int prompt_logprobs;     /* the same for prompt tokens */
    int64_t priority;        /* the lowest comes first */
    struct str cache_salt;   /* only requests with the same one share cached prefixes */
    struct adapter *adapter; /* a loaded one, or NULL; ids must be within its vocabulary */
    engine_listener *listener;
    void *context;

    /* Unless the task is generation: one for each of the samples, in place of all that is about
     * prompts and draws. */
    const struct engine_input *inputs;

    /* At most one of these, and only if the engine's options have it too. */
    bool lends;           /* the prompt stays under a lease, from before the first output on */
    bool borrows;         /* the request waits for engine_borrow */
    struct ticket ticket; /* for the lease that it lends */

    const struct media_layout *media; /* of the prompt, for the engine's senses; or NULL */
};

/* Queues a request and returns its id, which is never 0. The listener may run before this returns.
 * Returns 0, with no event, for an empty prompt, an id outside the vocabulary, or a prompt and
 * max_tokens that exceed the context; the error names the field as the OpenAI interface does. */
uint64_t engine_submit(struct engine *engine, const struct engine_request *request,
                       struct error *error);

/* Ends a request's samples soon, with FINISH_ABORT, unless they have finished. Frees their blocks,
 * and ends any lease. */
void engine_abort(struct engine *engine, uint64_t id);

/* Tells a request that borrows where its prompt is or, with a NULL lease, why it is nowhere. If no
 * request with that id waits for it, as none does with 0, the lease is given back. */
void engine_borrow(struct engine *engine, uint64_t id, const struct lease *lease,
                   const struct error *cause);

/* Of an engine that lends. */
struct side_channel engine_side_channel(const struct engine *engine);

/* Empties the prefix cache, and that of the towers. Running requests keep what they hold. Not for
 * listeners to call. */
void engine_reset_prefix_cache(struct engine *engine);

struct transfer_stats {
    uint64_t wanted_tokens, received_tokens;
    uint64_t failures, expired_leases;
    int leases;
    struct histogram seconds, bytes; /* of each transfer that succeeded */
};

struct media_stats {
    uint64_t queries, hits; /* items that requests brought, and those that needed no tower */
    uint64_t tower_items;
    double tower_seconds;
};

struct draft_stats {
    uint64_t checks, tokens;          /* each check is of one sequence's drafts in one step */
    uint64_t accepted_at[MAX_DRAFTS]; /* how often the first, the second... was right */
};

/* As of the last step. Not for listeners to ask. */
struct engine_stats {
    int running, waiting;
    int blocks_used, blocks_total;
    uint64_t steps, preemptions;
    uint64_t prompt_tokens, generation_tokens;
    uint64_t prefix_cache_queries, prefix_cache_hits; /* in tokens */
    struct histogram step_tokens;
    int block_size, blocks_per_group; /* of the first cache group */
    bool prefix_caching;
    uint64_t rank_bytes, rank_messages; /* that the ranks have received from one another */
    uint64_t computed_prompt_tokens;    /* again after a preemption */
    struct transfer_stats transfers;
    struct media_stats media;
    bool cache_is_fp8;
    struct draft_stats drafts;
    int most_drafts; /* 0 without speculation */
    uint64_t postponed_draws;
};

struct engine_stats engine_stats(struct engine *engine);
