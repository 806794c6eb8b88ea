/* The table of ways, with their options and their proofs. */
#include "cli/verify_ways.h"

#include <inttypes.h>

#include "api/lora/lora.h"
#include "backend/cpu/kernels/tiers.h"
#include "backend/cpu/select.h"
#include "base/machine.h"

enum {
    SEATS = 3,
    CHUNK_TOKENS = 13,
    SMALL_BLOCK = 16,
    ODD_BLOCK = 48,
};

enum need {
    NEEDS_GENERATION = 1 << 0,
    NEEDS_CACHE = 1 << 1,
    NEEDS_CPU = 1 << 2,
    NEEDS_ADAPTER = 1 << 3,
    NEEDS_TWO_ADAPTERS = 1 << 4,
    NEEDS_SPECULATION = 1 << 5,
};

/* How far one of the engine's counters moved. */
#define COUNTED(round, counter) ((round)->after.counter - (round)->before.counter)

static bool prove_alone(const struct verify_round *round, struct buffer *proof)
{
    const uint64_t steps = COUNTED(round, steps), hits = COUNTED(round, prefix_cache_hits);
    buffer_format(proof, "%" PRIu64 " steps, %" PRIu64 " tokens from the cache", steps, hits);
    return hits == 0;
}

/* With more results than steps, some step served several requests. */
static bool prove_batch(const struct verify_round *round, struct buffer *proof)
{
    const uint64_t steps = COUNTED(round, steps);
    buffer_format(proof, "%d requests in %" PRIu64 " step%s", round->call_count, steps,
                  steps == 1 ? "" : "s");
    return MAX_OF(COUNTED(round, generation_tokens), (uint64_t)round->call_count) > steps;
}

static bool prove_cache_hits(const struct verify_round *round, struct buffer *proof)
{
    const uint64_t hits = COUNTED(round, prefix_cache_hits);
    buffer_format(proof, "%" PRIu64 " tokens from the cache", hits);
    return hits > 0;
}

static bool prove_stream(const struct verify_round *round, struct buffer *proof)
{
    int chunks = 0;
    for (int i = 0; i < round->call_count; i++)
        chunks += round->calls[i].answer.chunks;
    buffer_format(proof, "%d chunks", chunks);
    return chunks > round->call_count;
}

static bool prove_adapters(const struct verify_round *round, struct buffer *proof)
{
    int adapted = 0, changed = 0;
    struct buffer where = {0};
    for (int i = 0; i < round->call_count; i++) {
        const struct verify_call *call = &round->calls[i];
        const struct verify_request *plain = call->request->plain;
        adapted += plain != NULL;
        changed += plain && verify_answer_differs(&plain->reference, &call->answer, &where);
    }
    buffer_free(&where);
    buffer_format(proof, "%d of %d answers changed by an adapter; ", changed, adapted);
    return prove_batch(round, proof) && changed > 0;
}

static bool use_few_seats(struct verify_setup *setup, const struct verify_model *model,
                          struct error *error)
{
    setup->options.engine.max_num_seqs = SEATS;
    return true;
}

static bool prove_seats(const struct verify_round *round, struct buffer *proof)
{
    const bool shared = prove_batch(round, proof);
    buffer_format(proof, ", %d at a time", SEATS);
    return shared && COUNTED(round, steps) * SEATS >=
                         MAX_OF(COUNTED(round, generation_tokens), (uint64_t)round->call_count);
}

static bool use_small_chunks(struct verify_setup *setup, const struct verify_model *model,
                             struct error *error)
{
    setup->options.engine.max_num_batched_tokens = CHUNK_TOKENS;
    return true;
}

static bool prove_chunks(const struct verify_round *round, struct buffer *proof)
{
    const uint64_t tokens = COUNTED(round, computed_prompt_tokens), steps = COUNTED(round, steps);
    buffer_format(proof, "%" PRIu64 " prompt tokens in %" PRIu64 " steps of up to %d", tokens,
                  steps, CHUNK_TOKENS);
    return tokens > CHUNK_TOKENS && steps * CHUNK_TOKENS >= tokens;
}

static bool use_no_prefix_cache(struct verify_setup *setup, const struct verify_model *model,
                                struct error *error)
{
    setup->options.engine.disable_prefix_caching = true;
    return true;
}

static bool prove_no_prefix_cache(const struct verify_round *round, struct buffer *proof)
{
    buffer_format(proof, "%" PRIu64 " prompt tokens computed, %" PRIu64 " from the cache",
                  COUNTED(round, computed_prompt_tokens), COUNTED(round, prefix_cache_hits));
    return !round->after.prefix_caching && COUNTED(round, prefix_cache_hits) == 0;
}

/* --max-model-len would shrink the cache too, but it selects LongRoPE's factors. */
static bool use_small_cache(struct verify_setup *setup, const struct verify_model *model,
                            struct error *error)
{
    setup->options.engine.lone_sequence_length = VERIFY_LONGEST_SEQUENCE;
    setup->options.engine.block_size = SMALL_BLOCK;
    return true;
}

static bool prove_preemption(const struct verify_round *round, struct buffer *proof)
{
    const uint64_t count = COUNTED(round, preemptions);
    buffer_format(proof, "%" PRIu64 " preemption%s in a cache of %d blocks", count,
                  count == 1 ? "" : "s", round->after.blocks_total);
    return count > 0;
}

static bool use_other_blocks(struct verify_setup *setup, const struct verify_model *model,
                             struct error *error)
{
    setup->options.engine.block_size = model->block_size == ODD_BLOCK ? SMALL_BLOCK : ODD_BLOCK;
    return true;
}

static bool prove_blocks(const struct verify_round *round, struct buffer *proof)
{
    buffer_format(proof, "blocks of %d tokens, not %d", round->after.block_size,
                  round->model->block_size);
    return round->after.block_size != round->model->block_size;
}

static bool use_other_threads(struct verify_setup *setup, const struct verify_model *model,
                              struct error *error)
{
    struct engine_options *engine = &setup->options.engine;
    const int usual = engine->threads ? engine->threads : machine_cores();
    engine->threads = usual > 1 ? usual - 1 : 2;
    return true;
}

static bool prove_backend(const struct verify_round *round, struct buffer *proof)
{
    const char *description = engine_description(round->api->engine);
    buffer_append(proof, str_from(description));
    return strcmp(description, round->model->description) != 0;
}

static bool use_ngrams(struct verify_setup *setup, const struct verify_model *model,
                       struct error *error)
{
    setup->options.engine.speculation =
        (struct speculation_options){DRAFT_BY_LOOKUP, .most_drafts = 4, .never_backs_off = true};
    return true;
}

static bool use_given_drafts(struct verify_setup *setup, const struct verify_model *model,
                             struct error *error)
{
    setup->options.speculative = model->speculative;
    return true;
}

static bool prove_drafts(const struct verify_round *round, struct buffer *proof)
{
    uint64_t accepted = 0;
    for (int i = 0; i < MAX_DRAFTS; i++)
        accepted += COUNTED(round, drafts.accepted_at[i]);
    buffer_format(proof, "%" PRIu64 " of %" PRIu64 " drafts accepted", accepted,
                  COUNTED(round, drafts.tokens));
    return accepted > 0;
}

static bool use_one_adapter_at_a_time(struct verify_setup *setup, const struct verify_model *model,
                                      struct error *error)
{
    setup->options.engine.max_loras = setup->options.lora.max_resident = 1;
    return true;
}

/* Each adapter is loaded once at the start, so only further loads count. */
static bool prove_reloads(const struct verify_round *round, struct buffer *proof)
{
    struct lora_stats stats = lora_stats(round->api->lora);
    buffer_free(&stats.running);
    buffer_free(&stats.waiting);
    const uint64_t reloads = stats.loads - round->model->options.lora.module_count;
    buffer_format(proof, "%" PRIu64 " evictions, %" PRIu64 " reloads", stats.evictions, reloads);
    return reloads > 0;
}

static bool use_no_lora(struct verify_setup *setup, const struct verify_model *model,
                        struct error *error)
{
    setup->options.engine.enable_lora = false;
    return true;
}

static bool prove_no_lora(const struct verify_round *round, struct buffer *proof)
{
    const int room = engine_max_loras(round->api->engine);
    buffer_format(proof, "a step has room for %d adapters", room);
    return room == 0;
}

static int other_size(int size)
{
    return size > 1 ? size / 2 : 2;
}

static bool use_tensor_ranks(struct verify_setup *setup, const struct verify_model *model,
                             struct error *error)
{
    struct engine_options *engine = &setup->options.engine;
    engine->tensor_parallel_size = other_size(engine->tensor_parallel_size);
    return true;
}

static bool use_pipeline_ranks(struct verify_setup *setup, const struct verify_model *model,
                               struct error *error)
{
    struct engine_options *engine = &setup->options.engine;
    engine->pipeline_parallel_size = other_size(engine->pipeline_parallel_size);
    return true;
}

/* Ranks report their traffic late, so this is all of it since the load. */
static bool prove_ranks(const struct verify_round *round, struct buffer *proof)
{
    if (!engine_has_ranks(round->api->engine))
        return prove_backend(round, proof);
    const struct engine_options *engine = &round->setup->options.engine;
    buffer_format(proof, "%" PRIu64 " messages between %d ranks", round->after.rank_messages,
                  MAX_OF(engine->tensor_parallel_size, 1) *
                      MAX_OF(engine->pipeline_parallel_size, 1));
    return round->after.rank_messages > 0;
}

/* One engine plays both parts, so that the model is in memory only once. */
static bool use_transfers(struct verify_setup *setup, const struct verify_model *model,
                          struct error *error)
{
    setup->transfer.config = json_pack("{s:s, s:{s:i}}", "kv_role", "kv_both",
                                       "kv_connector_extra_config", "kv_lease_duration", 3600);
    if (!transfer_flags_apply(&setup->transfer, &setup->options, error))
        return false;

    /* The environment may name the side channel of a server that is running. */
    struct transfer_options *transfer = &setup->options.engine.transfer;
    transfer->host = "127.0.0.1";
    transfer->port = 0;
    transfer->loopback_only = true;
    return true;
}

static bool prove_transfers(const struct verify_round *round, struct buffer *proof)
{
    const uint64_t tokens = COUNTED(round, transfers.received_tokens);
    buffer_format(proof, "%" PRIu64 " tokens pulled over UCX", tokens);
    return tokens > 0;
}

static const struct verify_way ways_on_any_cpu[] = {
    {"Alone", .one_by_one = true, .prove = prove_alone},
    {"In a batch with strangers", .choice = CHOOSE_ALL, .prove = prove_batch},
    {"From the prefix cache", NEEDS_CACHE, .keeps_cache = true, .prove = prove_cache_hits},
    {"Streamed", NEEDS_GENERATION, .streamed = true, .keeps_cache = true, .prove = prove_stream},
    {"Beside adapters", NEEDS_ADAPTER, .reversed = true, .prove = prove_adapters},
    {"Reversed and staggered", 0, use_few_seats, .reversed = true, .prove = prove_seats},
    {"In small chunks", NEEDS_CACHE, use_small_chunks, .prove = prove_chunks},
    {"No prefix cache", NEEDS_CACHE, use_no_prefix_cache, .prove = prove_no_prefix_cache},
    {"Preempted", NEEDS_GENERATION, use_small_cache, .choice = CHOOSE_ALL,
     .prove = prove_preemption},
    {"Another block size", NEEDS_CACHE, use_other_blocks, .prove = prove_blocks},
    {"Another thread count", NEEDS_CPU, use_other_threads, .prove = prove_backend},
    {"N-gram speculation", NEEDS_GENERATION, use_ngrams, .prove = prove_drafts},
    {"Your speculation", NEEDS_GENERATION | NEEDS_SPECULATION, use_given_drafts,
     .prove = prove_drafts},
    {"Adapters evicted", NEEDS_TWO_ADAPTERS, use_one_adapter_at_a_time, .prove = prove_reloads},
    {"LoRA off", NEEDS_ADAPTER, use_no_lora, .choice = CHOOSE_PLAIN, .prove = prove_no_lora},
    {"Tensor-parallel ranks", 0, use_tensor_ranks, .prove = prove_ranks},
    {"Pipeline stages", 0, use_pipeline_ranks, .prove = prove_ranks},
    {"Prefill and decode apart", NEEDS_GENERATION, use_transfers, .prefills_apart = true,
     .prove = prove_transfers},
};

verify_way_array verify_ways_list(struct arena *arena)
{
    verify_way_array ways = {0};
    for (size_t i = 0; i < COUNT_OF(ways_on_any_cpu); i++)
        array_push(&ways, ways_on_any_cpu[i]);

    const struct tiers tiers = tiers_available();
    const struct kernels *usual = select_kernels(&(struct error){0});
    for (int i = tiers.count - 1; i >= 0; i--) {
        const char *tier = tiers.items[i]->name;
        if (tiers.items[i] == usual)
            continue;
        array_push(&ways, (struct verify_way){arena_format(arena, "Kernels: %s", tier), NEEDS_CPU,
                                              .kernels = tier,
                                              .choice = i == 0 ? CHOOSE_BRIEF : CHOOSE_USUAL,
                                              .prove = prove_backend});
    }
    return ways;
}

const char *verify_way_obstacle(const struct verify_way *way, const struct verify_model *model)
{
    const int adapters = model->options.lora.module_count;
    const struct speculative_config *drafts = &model->speculative;
    const bool speculates = drafts->keys || drafts->method || drafts->model;
    const struct {
        enum need need;
        bool is_met;
        const char *obstacle;
    } conditions[] = {
        {NEEDS_GENERATION, model->generates, "the model does not generate"},
        {NEEDS_CACHE, model->has_cache, "an encoder reads an input at once, with no cache"},
        {NEEDS_CPU, !model->is_on_gpu, "the model is on a GPU"},
        {NEEDS_CPU, !model->has_ranks, "ranks do not report it; leave out -tp and -pp"},
        {NEEDS_ADAPTER, adapters > 0, "needs --lora-modules"},
        {NEEDS_ADAPTER, !model->needs_adapter, "the model cannot answer without an adapter"},
        {NEEDS_TWO_ADAPTERS, adapters > 1, "needs two adapters in --lora-modules"},
        {NEEDS_SPECULATION, speculates, "needs --speculative-config"},
    };
    for (size_t i = 0; i < COUNT_OF(conditions); i++) {
        if ((way->needs & conditions[i].need) && !conditions[i].is_met)
            return conditions[i].obstacle;
    }
    return NULL;
}
