/* The pass that chooses which weights are quantized as they are loaded. */
#include <fnmatch.h>

#include "base/str.h"
#include "plan/passes.h"

/* vLLM also names a checkpoint's method by the kernels that run it, and Gaudi's "inc" is FP8. */
static const struct method {
    const char *names;
    const char *stored; /* the methods that a checkpoint may then have */
    enum coding coding; /* for one that has none */
} methods[] = {
    {"int8", "", CODING_INT8},
    {"int4", "", CODING_INT4},
    {"fp8|inc", "fp8", CODING_FP8},
    {"gptq|gptq_marlin|auto_gptq", "gptq"},
    {"awq|awq_marlin|auto_awq", "awq"},
    {"moe_wna16", "gptq|awq"},
    {"compressed-tensors", "compressed-tensors"},
};

static enum coding choose_coding(struct quantizing wanted, struct error *error)
{
    /* Invented weights get the coding that the config names, so that they run at its speed. */
    const struct stored_quantization stored = wanted.stored;
    const enum coding usual = stored.has_codes ? CODING_NONE : stored.coding;
    if (!wanted.method || str_is_among(str_from(wanted.method), STR("None|none")))
        return usual;
    const struct method *method = methods, *end = methods + COUNT_OF(methods);
    while (method < end && !str_is_among(str_from(wanted.method), str_from(method->names)))
        method++;

    if (method == end)
        error_set(error, ERROR_UNSUPPORTED,
                  "--quantization %.100s is not supported; int8, int4 and fp8 are, and a quantized "
                  "checkpoint needs no flag",
                  wanted.method);
    else if (stored.method && str_is_among(str_from(stored.method), str_from(method->stored)))
        return usual;
    else if (stored.has_codes)
        error_set(error, ERROR_INVALID,
                  "--quantization is %s, but the checkpoint is already quantized with %s",
                  wanted.method, stored.method);
    else if (method->coding == CODING_NONE)
        error_set(error, ERROR_INVALID,
                  "--quantization is %s, but the checkpoint is not quantized; int8, int4 and fp8 "
                  "quantize it while loading",
                  wanted.method);
    return error->kind ? CODING_NONE : method->coding;
}

struct pattern {
    struct str name;
    const char *glob;
    bool matched;
};

struct choosing {
    struct arena arena;
    ARRAY(struct pattern) patterns;
    struct buffer path;
};

/* A name stands for one or more whole parts of a module's path. */
static void read_patterns(struct choosing *choosing, const char *list)
{
    for (const char *at = list; at && *at;) {
        const struct str name = {at, strcspn(at, ", \t\r\n")};
        const char *glob = arena_format(&choosing->arena, "*.%.*s.*", STR_ARGS(name));
        if (name.size > 0)
            array_push(&choosing->patterns, (struct pattern){name, glob});
        at += MAX_OF(name.size, 1);
    }
}

static bool is_ignored(struct choosing *choosing, const struct weight *weight)
{
    bool ignored = false;
    for (size_t i = 0; i < choosing->patterns.count; i++) {
        struct pattern *pattern = &choosing->patterns.items[i];
        buffer_truncate(&choosing->path, 0);
        buffer_format(&choosing->path, ".%s.", weight->module);
        if (fnmatch(pattern->glob, choosing->path.data, 0) == 0)
            ignored = pattern->matched = true;
    }
    return ignored || weight->is_router;
}

/* Towers stay as they are, so naming their modules is needless but no mistake. */
static void match_towers(struct choosing *choosing, const struct plan *plan)
{
    for (int kind = 0; kind < TOWER_KINDS; kind++) {
        const struct plan *tower = plan->towers[kind];
        for (size_t i = 0; tower && i < tower->ops.count; i++) {
            if (tower->ops.items[i].weight_count > 0)
                is_ignored(choosing, tower->ops.items[i].weights);
        }
    }
}

/* A head's errors go straight into the answer, so it keeps eight bits. A classifier, which is what
 * follows the last norm, keeps all. Tables cost no time, and stay unless the head is tied to them.
 */
static void mark_weights(struct choosing *choosing, struct plan *plan, enum coding coding)
{
    size_t last_norm = plan->ops.count - 1;
    while (last_norm > 0 && plan->ops.items[last_norm].kind != OP_NORM)
        last_norm--;

    struct weight *tied = NULL;
    for (size_t i = 0; i < plan->ops.count; i++) {
        struct op *op = &plan->ops.items[i];
        const bool stays = op_looks_up(op) || i > last_norm;
        for (int part = 0; part < op->weight_count; part++) {
            if (!is_ignored(choosing, &op->weights[part]) && !stays)
                op->weights[part].coding = coding;
        }
        if (op->kind == OP_EMBED_TOKENS && op->weights[0].matrix == plan->head.matrix)
            tied = op->weights;
    }

    if (!plan->head.matrix || is_ignored(choosing, &plan->head) ||
        (tied && is_ignored(choosing, tied)))
        return;
    plan->head.coding = coding == CODING_INT4 ? CODING_INT8 : coding;
    if (tied)
        tied->coding = plan->head.coding;
}

bool plan_quantize(struct plan *plan, struct quantizing wanted, struct error *error)
{
    const enum coding coding = choose_coding(wanted, error);
    struct choosing choosing = {0};
    read_patterns(&choosing, wanted.ignored);
    match_towers(&choosing, plan);
    if (coding != CODING_NONE)
        mark_weights(&choosing, plan, coding);
    else if (choosing.patterns.count > 0)
        error_set(error, ERROR_INVALID,
                  "--quantization-ignore needs --quantization, and a checkpoint that is not "
                  "quantized yet");

    for (size_t i = 0; i < choosing.patterns.count; i++) {
        if (!choosing.patterns.items[i].matched)
            error_set(error, ERROR_INVALID,
                      "--quantization-ignore has '%.*s', which names no linear of this model",
                      STR_ARGS(choosing.patterns.items[i].name));
    }
    array_free(&choosing.patterns);
    buffer_free(&choosing.path);
    arena_free(&choosing.arena);
    return error->kind == ERROR_NONE;
}
