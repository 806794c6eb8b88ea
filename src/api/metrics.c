/* Writes /metrics. */
#include "api/metrics.h"

#include <inttypes.h>
#include <time.h>

#include "api/lora/lora.h"

struct page {
    struct buffer *out;
    struct buffer labels; /* that every series has */
};

static void append_label_value(struct buffer *out, const char *value)
{
    char *printable = memory_copy(value, strlen(value));
    str_make_printable(printable);
    for (const char *byte = printable; *byte; byte++) {
        if (*byte == '"' || *byte == '\\')
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, *byte);
    }
    free(printable);
}

static void announce(const struct page *page, const char *type, const char *name, const char *help)
{
    buffer_format(page->out, "# HELP vllm:%s %s\n# TYPE vllm:%s %s\n", name, help, name, type);
}

static void write_numbers(const struct page *page, const struct engine_stats *stats)
{
    const double usage = (double)stats->blocks_used / MAX_OF(stats->blocks_total, 1);
    const double queries = (double)stats->prefix_cache_queries;
    const double hits = (double)stats->prefix_cache_hits;
    const struct {
        const char *type, *name, *help;
        double value;
    } numbers[] = {
        {"gauge", "num_requests_running", "Requests in the batch.", stats->running},
        {"gauge", "num_requests_waiting", "Requests waiting for a place in it.", stats->waiting},
        {"gauge", "kv_cache_usage_perc", "The fraction of the KV cache in use, 0 to 1.", usage},
        {"counter", "num_preemptions_total", "Times that a request had to give up its blocks.",
         (double)stats->preemptions},
        {"counter", "prefix_cache_queries_total", "Tokens looked up in the prefix cache.", queries},
        {"counter", "prefix_cache_hits_total", "Tokens found in the prefix cache.", hits},
        {"counter", "prompt_tokens_total", "Tokens in prompts.", (double)stats->prompt_tokens},
        {"counter", "generation_tokens_total", "Tokens generated.",
         (double)stats->generation_tokens},

        /* vLLM has dropped these names, but routers still read them. */
        {"gauge", "gpu_cache_usage_perc", "As kv_cache_usage_perc.", usage},
        {"counter", "gpu_prefix_cache_queries_total", "As prefix_cache_queries_total.", queries},
        {"counter", "gpu_prefix_cache_hits_total", "As prefix_cache_hits_total.", hits},
        {"gauge", "gpu_prefix_cache_hit_rate", "Hits over queries.", hits / MAX_OF(queries, 1)},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        announce(page, numbers[i].type, numbers[i].name, numbers[i].help);
        buffer_format(page->out, "vllm:%s{%s} %.16g\n", numbers[i].name, page->labels.data,
                      numbers[i].value);
    }
}

struct number {
    const char *type, *name, *help;
    uint64_t value;
};

static void write_whole_numbers(const struct page *page, const struct number *numbers, size_t count)
{
    for (const struct number *number = numbers; number < numbers + count; number++) {
        const char *name = number->name;
        buffer_format(page->out, "# HELP %s %s\n# TYPE %s %s\n%s{%s} %" PRIu64 "\n", name,
                      number->help, name, number->type, name, page->labels.data, number->value);
    }
}

static void write_ranks(const struct page *page, const struct engine_stats *stats)
{
    const struct number numbers[] = {
        {"counter", "samewise:rank_bytes_total", "Bytes that ranks have received from one another.",
         stats->rank_bytes},
        {"counter", "samewise:rank_messages_total", "The pieces that those came in.",
         stats->rank_messages},
    };
    write_whole_numbers(page, numbers, COUNT_OF(numbers));
}

static void write_masks(const struct page *page, const struct engine_stats *stats)
{
    const struct number postponed = {"counter", "samewise:postponed_draws_total",
                                     "Draws that waited a step, since their grammars are slow.",
                                     stats->postponed_draws};
    write_whole_numbers(page, &postponed, 1);
}

static void write_media(const struct page *page, const struct media_stats *stats)
{
    const struct number numbers[] = {
        {"counter", "vllm:mm_cache_queries_total", "Images, videos and sounds in prompts.",
         stats->queries},
        {"counter", "vllm:mm_cache_hits_total", "Those that needed no tower.", stats->hits},
        {"counter", "samewise:tower_items_total", "Those that a tower has finished.",
         stats->tower_items},
    };
    write_whole_numbers(page, numbers, COUNT_OF(numbers));

    const char *name = "samewise:tower_seconds_total";
    buffer_format(page->out, "# HELP %s Time in towers.\n# TYPE %s counter\n%s{%s} %.16g\n", name,
                  name, name, page->labels.data, stats->tower_seconds);
}

static void write_drafts(const struct page *page, const struct engine_stats *stats)
{
    const char *name = "spec_decode_num_accepted_tokens_per_pos_total";
    announce(page, "counter", name, "Drafts that were right, by their place in a step.");
    uint64_t accepted = 0;
    for (int i = 0; i < stats->most_drafts; i++) {
        buffer_format(page->out, "vllm:%s{%s,position=\"%d\"} %" PRIu64 "\n", name,
                      page->labels.data, i, stats->drafts.accepted_at[i]);
        accepted += stats->drafts.accepted_at[i];
    }

    const struct number numbers[] = {
        {"counter", "vllm:spec_decode_num_drafts_total",
         "Times that a step checked a request's drafts.", stats->drafts.checks},
        {"counter", "vllm:spec_decode_num_draft_tokens_total", "Drafts checked.",
         stats->drafts.tokens},
        {"counter", "vllm:spec_decode_num_accepted_tokens_total", "Those that were right.",
         accepted},
    };
    write_whole_numbers(page, numbers, COUNT_OF(numbers));
}

static void write_infos(const struct page *page, const struct engine_stats *stats)
{
    announce(page, "gauge", "cache_config_info", "The KV cache's settings, as labels.");
    buffer_format(page->out,
                  "vllm:cache_config_info{block_size=\"%d\",cache_dtype=\"%s\","
                  "enable_prefix_caching=\"%s\",engine=\"0\",num_gpu_blocks=\"%d\"} 1\n",
                  stats->block_size, stats->cache_is_fp8 ? "fp8" : "auto",
                  stats->prefix_caching ? "True" : "False", stats->blocks_per_group);
}

static void write_adapters(const struct page *page, const struct lora_stats *stats)
{
    /* Routers take the series with the latest time. */
    announce(page, "gauge", "lora_requests_info", "The adapters that have requests, as labels.");
    buffer_format(page->out, "vllm:lora_requests_info{max_lora=\"%d\",running_lora_adapters=\"",
                  stats->most_in_step);
    append_label_value(page->out, buffer_str(&stats->running).data);
    buffer_append(page->out, STR("\",waiting_lora_adapters=\""));
    append_label_value(page->out, buffer_str(&stats->waiting).data);
    buffer_format(page->out, "\"} %lld\n", (long long)time(NULL));

    const struct number numbers[] = {
        {"counter", "samewise:lora_loads_total", "Adapters read into memory.", stats->loads},
        {"counter", "samewise:lora_evictions_total", "Adapters dropped for room.",
         stats->evictions},
        {"gauge", "samewise:lora_resident", "Adapters in memory.", stats->resident},
        {"gauge", "samewise:lora_resident_bytes", "The memory they take.", stats->resident_bytes},
    };
    write_whole_numbers(page, numbers, COUNT_OF(numbers));
}

static void write_finishes(const struct page *page, const struct figures *figures)
{
    const struct {
        const char *reason;
        uint64_t count;
    } finishes[] = {
        {"stop", figures->finished[FINISH_STOP]},
        {"length", figures->finished[FINISH_LENGTH]},
        {"abort", figures->finished[FINISH_ABORT]},
        {"error", figures->finished[FINISH_ERROR]},
        {"repetition", 0},
    };
    announce(page, "counter", "request_success_total", "Requests that have ended, and why.");
    for (size_t i = 0; i < COUNT_OF(finishes); i++)
        buffer_format(page->out,
                      "vllm:request_success_total{%s,finished_reason=\"%s\"} %" PRIu64 "\n",
                      page->labels.data, finishes[i].reason, finishes[i].count);
}

static void write_histogram(const struct page *page, const char *name, const char *help,
                            const struct histogram *histogram)
{
    const char *labels = page->labels.data;
    announce(page, "histogram", name, help);

    /* Queries that name a bucket compare text, so a bound is spelled as in vLLM: "1.0". */
    uint64_t count = 0;
    for (int i = 0; i <= histogram->bound_count; i++) {
        buffer_format(page->out, "vllm:%s_bucket{%s,le=\"", name, labels);
        if (i == histogram->bound_count) {
            buffer_append(page->out, STR("+Inf"));
        } else {
            const double bound = histogram->bounds[i];
            buffer_format(page->out, bound < 1e6 && bound == (int)bound ? "%.1f" : "%g", bound);
        }
        count += histogram->counts[i];
        buffer_format(page->out, "\"} %" PRIu64 "\n", count);
    }
    buffer_format(page->out, "vllm:%s_count{%s} %" PRIu64 "\n", name, labels, count);
    buffer_format(page->out, "vllm:%s_sum{%s} %.16g\n", name, labels, histogram->sum);
}

static void write_sources(const struct page *page, const struct engine_stats *stats)
{
    const struct {
        const char *source;
        uint64_t tokens;
    } sources[] = {
        {"local_compute", stats->computed_prompt_tokens},
        {"local_cache_hit", stats->prefix_cache_hits},
        {"external_kv_transfer", stats->transfers.received_tokens},
    };
    announce(page, "counter", "prompt_tokens_by_source_total", "Where prompts' keys came from.");
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        buffer_format(page->out,
                      "vllm:prompt_tokens_by_source_total{%s,source=\"%s\"} %" PRIu64 "\n",
                      page->labels.data, sources[i].source, sources[i].tokens);
}

static void write_transfers(const struct page *page, const struct transfer_stats *stats)
{
    const struct number numbers[] = {
        {"counter", "vllm:external_prefix_cache_queries_total", "Tokens asked of prefill servers.",
         stats->wanted_tokens},
        {"counter", "vllm:external_prefix_cache_hits_total", "Tokens received from them.",
         stats->received_tokens},
        {"counter", "vllm:nixl_num_failed_transfers_total", "Prompts that could not be pulled.",
         stats->failures},
        {"counter", "vllm:nixl_num_kv_expired_reqs_total", "Leases that ran out.",
         stats->expired_leases},
        {"gauge", "samewise:kv_leases", "Prompts kept for a decoder.", stats->leases},
    };
    write_whole_numbers(page, numbers, COUNT_OF(numbers));
    write_histogram(page, "nixl_xfer_time_seconds", "To pull a prompt.", &stats->seconds);
    write_histogram(page, "nixl_bytes_transferred", "Pulled for a prompt.", &stats->bytes);
}

static const struct {
    const char *name, *help;
} measures[MEASURES] = {
    [MEASURE_FIRST_TOKEN] = {"time_to_first_token_seconds", "From arrival to the first token."},
    [MEASURE_TOKEN_GAP] = {"inter_token_latency_seconds", "From one token to the next."},
    [MEASURE_TIME_PER_TOKEN] = {"request_time_per_output_token_seconds", "A request's mean gap."},
    [MEASURE_END_TO_END] = {"e2e_request_latency_seconds", "From arrival to the last token."},
    [MEASURE_QUEUE] = {"request_queue_time_seconds", "Waiting for a place in the batch."},
    [MEASURE_INFERENCE] = {"request_inference_time_seconds", "From that place to the last token."},
    [MEASURE_PREFILL] = {"request_prefill_time_seconds", "From that place to the first token."},
    [MEASURE_DECODE] = {"request_decode_time_seconds", "From the first token to the last."},
    [MEASURE_PROMPT_TOKENS] = {"request_prompt_tokens", "A request's prompt."},
    [MEASURE_OUTPUT_TOKENS] = {"request_generation_tokens", "A request's answer."},
    [MEASURE_MAX_TOKENS] = {"request_params_max_tokens", "A request's max_tokens."},
    [MEASURE_LONGEST_OUTPUT] = {"request_max_num_generation_tokens", "The longest of n answers."},
    [MEASURE_SAMPLES] = {"request_params_n", "A request's n."},
};

void metrics_write(const struct api *api, struct buffer *out)
{
    struct page page = {out};
    buffer_append(&page.labels, STR("engine=\"0\",model_name=\""));
    append_label_value(&page.labels, api->names[0]);
    buffer_append_byte(&page.labels, '"');

    struct lora_stats adapters = api->lora ? lora_stats(api->lora) : (struct lora_stats){0};
    struct engine_stats stats = engine_stats(api->engine);
    stats.waiting += adapters.waiting_requests;
    const struct figures figures = statistics_read(api->statistics);
    write_numbers(&page, &stats);
    write_infos(&page, &stats);
    if (engine_has_ranks(api->engine))
        write_ranks(&page, &stats);
    write_sources(&page, &stats);
    write_masks(&page, &stats);
    if (stats.most_drafts > 0)
        write_drafts(&page, &stats);
    if (engine_senses(api->engine))
        write_media(&page, &stats.media);
    if (api->transfer.lends || api->transfer.borrows)
        write_transfers(&page, &stats.transfers);
    if (api->lora)
        write_adapters(&page, &adapters);
    write_finishes(&page, &figures);
    for (int i = 0; i < MEASURES; i++)
        write_histogram(&page, measures[i].name, measures[i].help, &figures.histograms[i]);
    write_histogram(&page, "iteration_tokens_total", "Tokens in a step.", &stats.step_tokens);
    buffer_free(&adapters.running);
    buffer_free(&adapters.waiting);
    buffer_free(&page.labels);
}
