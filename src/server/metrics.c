/* Writes /metrics. */
#include "server/metrics.h"

struct metric {
    const char *type, *name, *help;
    double value;
};

static void write_label_value(const char *value, struct buffer *out)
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

static void write_metric(const struct metric *metric, const char *model, struct buffer *out)
{
    buffer_format(out, "# HELP vllm:%s %s\n", metric->name, metric->help);
    buffer_format(out, "# TYPE vllm:%s %s\n", metric->name, metric->type);
    buffer_format(out, "vllm:%s{engine=\"0\",model_name=\"", metric->name);
    write_label_value(model, out);
    buffer_format(out, "\"} %.16g\n", metric->value);
}

void metrics_write(const struct api *api, struct buffer *out)
{
    const struct engine_stats stats = engine_stats(api->engine);
    const double usage = (double)stats.blocks_used / MAX_OF(stats.blocks_total, 1);
    const struct metric metrics[] = {
        {"gauge", "num_requests_running", "Requests in the batch.", stats.running},
        {"gauge", "num_requests_waiting", "Requests waiting for a place in it.", stats.waiting},
        {"gauge", "kv_cache_usage_perc", "The fraction of the KV cache in use, 0 to 1.", usage},
        {"gauge", "gpu_cache_usage_perc", "The older name of kv_cache_usage_perc.", usage},
        {"counter", "num_preemptions_total", "Times that a request had to give up its blocks.",
         (double)stats.preemptions},
        {"counter", "prefix_cache_queries_total", "Tokens looked up in the prefix cache.",
         (double)stats.prefix_cache_queries},
        {"counter", "prefix_cache_hits_total", "Tokens found in the prefix cache.",
         (double)stats.prefix_cache_hits},
        {"counter", "prompt_tokens_total", "Tokens in prompts.", (double)stats.prompt_tokens},
        {"counter", "generation_tokens_total", "Tokens generated.",
         (double)stats.generation_tokens},
    };
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        write_metric(&metrics[i], api->names[0], out);
}
