/* vLLM's flags that samewise does not implement, past and present. One that cannot matter here is
 * ignored, with a line in the log. One that would change the answer or the deployment is refused,
 * unless its value changes nothing. A command's own flag of the same name hides the one here. */
#include "base/log.h"
#include "flags/flags_parts.h"

enum verdict {
    IGNORED,
    REFUSED,
};

/* Each word of `names` reads NAME[,ALIAS][=VALUE|VALUE], with the values that change nothing. */
static const struct vllm_rule {
    enum verdict verdict;
    enum flag_kind kind;
    const char *names;
    const char *advice;
} rules[] = {
    /* Accelerators, their compilers and their kernels */
    {IGNORED, FLAG_BOOL,
     "disable-cascade-attn use-fp64-gumbel enable-cumem-allocator "
     "enable-flashinfer-autotune jit-monitor-verbose sleep-mode-offload-cudagraph "
     "enable-flash-late-interaction use-replayssm "
     "enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint"},
    {IGNORED, FLAG_TEXT,
     "optimization-level,O "
     "performance-mode max-cudagraph-capture-size max-seq-len-to-capture jit-monitor-mode "
     "attention-backend moe-backend linear-backend sparse-indexer-topk-backend gdn-prefill-backend "
     "kda-prefill-backend kda-decode-backend mamba-backend mamba-ssu-algorithm "
     "mamba-cache-philox-rounds mamba-cache-dtype mamba-ssm-cache-dtype mamba-block-size "
     "mamba-cache-mode replayssm-buffer-len"},
    {IGNORED, FLAG_LIST, "cudagraph-capture-sizes cuda-graph-sizes sleep-preserve-parameter-names"},
    {IGNORED, FLAG_JSON,
     "compilation-config,cc attention-config,ac kernel-config ir-op-priority additional-config"},
    {REFUSED, FLAG_TEXT, "device-ids", "set CUDA_VISIBLE_DEVICES"},

    /* Loading */
    {IGNORED, FLAG_BOOL,
     "trust-remote-code use-tqdm-on-load allow-deprecated-quantization fail-on-environ-validation"},
    {IGNORED, FLAG_TEXT,
     "code-revision model-impl safetensors-load-strategy safetensors-prefetch-num-threads "
     "safetensors-prefetch-block-size pt-load-map-location max-parallel-loading-workers "
     "weights-load-device"},
    {IGNORED, FLAG_LIST, "ignore-patterns"},
    {IGNORED, FLAG_JSON, "model-loader-extra-config"},
    {REFUSED, FLAG_BOOL, "disable-sliding-window"},
    {REFUSED, FLAG_TEXT,
     "tokenizer-mode=auto|hf config-format=auto|hf "
     "hf-config-path"},
    {REFUSED, FLAG_JSON,
     "quantization-config model-class-overrides "
     "diffusion-config,dc engram-config"},
    {REFUSED, FLAG_JSON, "rope-scaling", "use --hf-overrides '{\"rope_scaling\": {...}}'"},
    {REFUSED, FLAG_TEXT, "rope-theta", "use --hf-overrides '{\"rope_theta\": ...}'"},

    /* Scheduling and the cache, which never change an answer here */
    {IGNORED, FLAG_BOOL,
     "enable-chunked-prefill async-scheduling long-prefill-token-threshold-adaptive "
     "scheduler-reserve-full-isl disable-hybrid-kv-cache-manager kv-sharing-fast-prefill "
     "swa-bounded-replay use-v2-block-manager use-padding-aware-scheduling "
     "multi-step-stream-outputs disable-async-output-proc"},
    {IGNORED, FLAG_TEXT,
     "swap-space num-scheduler-steps max-num-scheduled-tokens max-num-active-seqs "
     "max-num-prefill-seqs max-num-partial-prefills max-long-partial-prefills "
     "long-prefill-token-threshold prefill-schedule-interval scheduler-delay-factor "
     "preemption-mode num-lookahead-slots watermark stream-interval num-gpu-blocks-override "
     "prefix-caching-hash-algo prefix-cache-retention-interval prefix-match-unit "
     "kv-offloading-backend offload-backend offload-num-in-group offload-prefetch-step"},
    {IGNORED, FLAG_LIST, "cpu-offload-params offload-params"},
    {REFUSED, FLAG_BOOL, "calculate-kv-scales"},
    {REFUSED, FLAG_LIST, "kv-cache-dtype-skip-layers"},
    {REFUSED, FLAG_TEXT,
     "scheduler-cls max-num-queued-tokens cpu-offload-gb=0|0.0 offload-group-size=0 "
     "kv-offloading-size"},
    {REFUSED, FLAG_JSON,
     "kv-transfer-config kv-events-config ec-transfer-config weight-transfer-config"},

    /* Several processes */
    {IGNORED, FLAG_BOOL,
     "disable-custom-all-reduce disable-nccl-for-dp-synchronization enable-nccl-comm-suspend "
     "ray-workers-use-nsight worker-use-ray numa-bind dcp-q-replicate enable-hc-sp "
     "enable-batch-sharded-sampling enable-ep-weight-filter enable-dbo enable-shm-tensor-arena "
     "disable-frontend-multiprocessing"},
    {IGNORED, FLAG_TEXT,
     "distributed-executor-backend "
     "cpu-distributed-timeout-seconds api-server-count,asc renderer-num-workers "
     "tokenizer-pool-size data-parallel-address,dpa data-parallel-rpc-port,dpp "
     "data-parallel-backend,dpb data-parallel-supervisor-port dp-supervisor-probe-interval-s "
     "dp-supervisor-probe-timeout-s dp-supervisor-probe-failure-threshold dp-sync-interval "
     "dcp-comm-backend dcp-kv-cache-interleave-size cp-kv-cache-interleave-size all2all-backend "
     "ubatch-size elastic-ep-max-dp-size dbo-decode-token-threshold dbo-prefill-token-threshold "
     "expert-placement-strategy"},
    {IGNORED, FLAG_LIST, "numa-bind-nodes numa-bind-cpus"},
    {IGNORED, FLAG_JSON, "eplb-config fault-tolerance-config"},
    {REFUSED, FLAG_BOOL,
     "headless enable-expert-parallel,ep enable-elastic-ep enable-eplb enable-fault-tolerance "
     "data-parallel-hybrid-lb,dph data-parallel-external-lb,dpe "
     "data-parallel-multi-port-external-lb,dpm"},
    {REFUSED, FLAG_TEXT,
     "data-parallel-size,dp=1 "
     "data-parallel-size-local,dpl=1 data-parallel-rank,dpn=0 data-parallel-start-rank,dpr=0 "
     "decode-context-parallel-size,dcp=1 prefill-context-parallel-size,pcp=1 nnodes,n=1 "
     "node-rank,r=0 worker-cls=auto worker-extension-cls"},

    /* Adapters, drafts, tools and media. The ignored ones only tune speed, or what is refused.
     * Those of lora_flags.c are here for the commands that lack them. */
    {IGNORED, FLAG_BOOL,
     "fully-sharded-loras specialize-active-lora enable-tower-connector-lora "
     "enable-mixed-moe-lora-format enable-moe-shared-loras enable-auto-tool-choice "
     "enable-reasoning "
     "mm-device-do-normalize skip-mm-profiling "
     "disable-chunked-mm-input disable-mm-preprocessor-cache trust-request-mm-kwargs"},
    {IGNORED, FLAG_TEXT,
     "max-loras max-cpu-loras max-lora-rank lora-dtype lora-extra-vocab-size max-lora-cls-labels "
     "guided-decoding-backend "
     "mm-processor-cache-type mm-processor-device mm-hasher-algorithm "
     "mm-shm-cache-max-object-size-mb mm-encoder-tp-mode mm-encoder-attn-backend "
     "mm-encoder-attn-dtype mm-encoder-fp8-scale-path mm-encoder-fp8-scale-save-path "
     "mm-encoder-fp8-scale-save-margin mm-tensor-ipc mm-ipc-gpu-memory-gb video-pruning-method"},
    {IGNORED, FLAG_JSON, "ec-manager-config"},
    {REFUSED, FLAG_BOOL,
     "enable-lora enable-prompt-embeds enable-mm-embeds interleave-mm-strings "
     "mm-encoder-only enable-return-routed-experts return-sampling-mask enable-trace-replay"},
    {REFUSED, FLAG_TEXT,
     "tool-strict-level=auto tool-parser-plugin tool-server reasoning-parser-plugin "
     "io-processor-plugin video-pruning-rate=0|0.0"},
    {REFUSED, FLAG_LIST, "lora-modules lora-target-modules logits-processors"},
    {REFUSED, FLAG_JSON,
     "default-mm-loras reasoning-config "
     "watermark-config aux-output-config"},

    /* The server, its log and its metrics */
    {IGNORED, FLAG_BOOL,
     "disable-log-requests enable-log-outputs enable-log-deltas log-error-stack "
     "aggregate-engine-logging enable-logging-iteration-details disable-uvicorn-access-log "
     "disable-fastapi-docs enable-offline-docs enable-server-load-tracking kv-cache-metrics "
     "cudagraph-metrics enable-mfu-metrics enable-layerwise-nvtx-tracing "
     "cohere-is-reasoning-model"},
    {IGNORED, FLAG_TEXT,
     "uvicorn-log-level log-level log-config-file max-log-len disable-access-log-for-endpoints "
     "show-hidden-metrics-for-version kv-cache-metrics-sample per-request-spec-decode-metrics "
     "cohere-format anthropic-disabled-thinking-effort"},
    {IGNORED, FLAG_LIST, "collect-detailed-traces"},
    {IGNORED, FLAG_JSON, "logging-config profiler-config"},
    {REFUSED, FLAG_BOOL,
     "grpc enable-sleep-mode enable-ssl-refresh enable-per-request-metrics tokens-only "
     "enable-scale-out"},
    {REFUSED, FLAG_TEXT,
     "middleware grpc-port otlp-traces-endpoint sse-keep-alive-interval=0 fingerprint-mode=none "
     "fingerprint-value"},
    {REFUSED, FLAG_JSON, "custom-histogram-buckets"},

    /* All but `serve`, which have no use for what it takes from a shared --config */
    {IGNORED, FLAG_BOOL,
     "async-engine prequeue-requests no-oversample disable-log-stats enable-log-requests "
     "enable-request-id-headers enable-tokenizer-info-endpoint"},
    {IGNORED, FLAG_TEXT,
     "output-tmp-dir hf-split hf-subset host port uds url root-path shutdown-timeout "
     "max-num-queued-reqs"},
    {IGNORED, FLAG_LIST, "served-model-name"},
    {REFUSED, FLAG_BOOL, "enable-metrics use-beam-search"},
    {REFUSED, FLAG_TEXT, "dataset-path lora-path"},
    {REFUSED, FLAG_LIST, "api-key ssl-certfile ssl-keyfile ssl-ca-certs", "only `serve` listens"},
};

/* Ends `word` at `separator`, and returns what followed that, or NULL. */
static const char *cut_at(char *word, char separator)
{
    char *at = strchr(word, separator);
    if (!at)
        return NULL;
    *at = '\0';
    return at + 1;
}

void vllm_flags_add(known_flags *known, struct arena *arena)
{
    for (const struct vllm_rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        char *rest = arena_format(arena, "%s", rule->names);
        for (char *word; (word = strsep(&rest, " "));) {
            struct flag *flag = arena_alloc(arena, 1, sizeof *flag);
            *flag = (struct flag){word, .kind = rule->kind};
            flag->choices = cut_at(word, '=');
            flag->alias = cut_at(word, ',');
            flags_add(known, (struct known_flag){flag, .rule = rule});
        }
    }
}

/* vLLM reads "None" and "" as no value. */
static bool changes_nothing(const struct mention *mention)
{
    const struct flag *flag = mention->known->flag;
    if (flag->kind == FLAG_BOOL)
        return mention->negated;
    const struct str text = str_from(mention->values.items[0]);
    return mention->keys.size == 0 && mention->values.count == 1 &&
           (str_is_among(text, flag->kind == FLAG_JSON ? STR("|None|{}") : STR("|None")) ||
            (flag->choices && str_is_among(text, str_from(flag->choices))));
}

bool vllm_flags_check(const struct mention *mention, struct error *error)
{
    const struct flag *flag = mention->known->flag;
    const struct vllm_rule *rule = mention->known->rule;
    if (rule->verdict == IGNORED || changes_nothing(mention))
        return true;
    if (flag->choices)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "--%s is not supported, except with the value %s", flag->name,
                          flag->choices);
    return error_fail(error, ERROR_UNSUPPORTED, "--%s is not supported%s%s", flag->name,
                      rule->advice ? ": " : "", rule->advice ? rule->advice : "");
}

void vllm_flags_log(const struct mention *mention)
{
    if (mention->known->rule->verdict == IGNORED)
        log_info("--%s%s is ignored: it has no effect in samewise", mention->negated ? "no-" : "",
                 mention->known->flag->name);
}
