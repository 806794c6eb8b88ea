/* Records a model file's calls as ops, and checks their shapes against the checkpoint. */
#include "plan/describe.h"

#include <math.h>

struct recorder {
    struct plan *plan;
    struct checkpoint *checkpoint;
    struct config config;
    struct weight embedding;
};

static bool failed(scope s)
{
    return s.recorder->config.error->kind != ERROR_NONE;
}

static const char *join(scope s, const char *path, const char *name)
{
    if (failed(s))
        return "";
    return arena_format(&s.recorder->plan->arena, "%s%s%s", path, *path ? "." : "", name);
}

scope scope_in(scope s, const char *name)
{
    s.path = join(s, s.path, name);
    return s;
}

scope scope_layer(scope s, const char *name, int layer)
{
    if (!failed(s))
        s.path = arena_format(&s.recorder->plan->arena, "%s.%d", join(s, s.path, name), layer);
    return s;
}

scope scope_biased(scope s, bool biased)
{
    s.biased = biased;
    return s;
}

bool scope_has(scope s, const char *tensor)
{
    return !failed(s) && checkpoint_has(s.recorder->checkpoint, join(s, s.path, tensor));
}

void ignore_tensors(scope s, const char *suffix)
{
    checkpoint_ignore(s.recorder->checkpoint, "", suffix);
}

void ignore_module(scope s, const char *name)
{
    const char *prefix = join(s, join(s, s.path, name), "");
    checkpoint_ignore(s.recorder->checkpoint, prefix, "");
    array_push(&s.recorder->plan->ignored, prefix);
}

struct axis axis_hidden(int size)
{
    return (struct axis){AXIS_HIDDEN, size, 1};
}

struct axis axis_inner(int size)
{
    return (struct axis){AXIS_INNER, size, 1};
}

struct axis axis_vocab(int size)
{
    return (struct axis){AXIS_VOCAB, size, 1};
}

struct axis axis_heads(int heads, int head_size)
{
    return (struct axis){AXIS_HEADS, heads, head_size};
}

static int width_of(scope s, struct axis axis)
{
    if (axis.size <= MAX_HEAD_SIZE && (int64_t)axis.count * axis.size <= MAX_CONFIG_SIZE)
        return axis.count * axis.size;
    config_refuse(&s.recorder->config, "%d heads of size %d are too large", axis.count, axis.size);
    return 1;
}

static struct axis axis_of(scope s, value x)
{
    return s.recorder->plan->values.items[x.index].axis;
}

static const struct tensor *take(scope module, const char *name, int rows, int columns)
{
    if (failed(module))
        return NULL;
    return checkpoint_take(module.recorder->checkpoint, join(module, module.path, name), rows,
                           columns, module.recorder->config.error);
}

static value record(scope s, struct op op, struct axis axis)
{
    struct plan *plan = s.recorder->plan;
    if (failed(s))
        return (value){NO_VALUE};
    op.name = s.path;
    op.outputs[0] = plan_add_value(plan, axis, ROWS_TOKENS);
    array_push(&plan->ops, op);
    return (value){op.outputs[0]};
}

static struct weight take_table(scope module, int rows, int columns)
{
    return (struct weight){take(module, "weight", rows, columns), .inputs = columns,
                           .columns = rows, .module = module.path};
}

value embed_tokens(scope s, const char *name, struct axis vocab, struct axis hidden)
{
    s = scope_in(s, name);
    struct weight table = take_table(s, vocab.count, hidden.count);
    s.recorder->embedding = table;
    return record(s, (struct op){OP_EMBED_TOKENS, .weights = {table}, .weight_count = 1}, hidden);
}

value embed_positions(scope s, const char *name, int positions, struct axis hidden)
{
    s = scope_in(s, name);
    struct weight table = take_table(s, positions, hidden.count);
    s.recorder->plan->context = positions;
    return record(s, (struct op){OP_EMBED_POSITIONS, .weights = {table}, .weight_count = 1},
                  hidden);
}

static struct weight take_linear(scope module, value x, int outputs)
{
    int inputs = width_of(module, axis_of(module, x));
    struct weight weight = {.transposed = module.transposed,
                            .inputs = inputs,
                            .columns = outputs,
                            .module = module.path};
    weight.matrix = module.transposed ? take(module, "weight", inputs, outputs)
                                      : take(module, "weight", outputs, inputs);
    if (module.biased)
        weight.bias = take(module, "bias", 0, outputs);
    return weight;
}

static value record_linear(scope s, value x, struct weight weight, int first, struct axis outputs)
{
    weight.first = first;
    weight.columns = width_of(s, outputs);
    struct op op = {OP_LINEAR, .inputs = {x.index}, .weights = {weight}, .weight_count = 1};
    return record(s, op, outputs);
}

value linear(scope s, const char *name, value x, struct axis outputs)
{
    s = scope_in(s, name);
    return record_linear(s, x, take_linear(s, x, width_of(s, outputs)), 0, outputs);
}

struct qkv linear_qkv(scope s, const char *name, value x, struct axis q, struct axis kv)
{
    s = scope_in(s, name);
    int q_width = width_of(s, q);
    int kv_width = width_of(s, kv);
    struct weight weight = take_linear(s, x, q_width + 2 * kv_width);

    struct qkv result;
    result.q = record_linear(s, x, weight, 0, q);
    result.k = record_linear(s, x, weight, q_width, kv);
    result.v = record_linear(s, x, weight, q_width + kv_width, kv);
    return result;
}

struct gate_up linear_gate_up(scope s, const char *name, value x, struct axis inner)
{
    s = scope_in(s, name);
    int width = width_of(s, inner);
    struct weight weight = take_linear(s, x, 2 * width);

    struct gate_up result;
    result.gate = record_linear(s, x, weight, 0, inner);
    result.up = record_linear(s, x, weight, width, inner);
    return result;
}

static value record_norm(scope module, value x, struct norm norm)
{
    struct axis axis = axis_of(module, x);
    norm.size = axis.kind == AXIS_HEADS ? axis.size : axis.count;
    norm.gain = take(module, "weight", 0, norm.size);
    if (norm.centered && module.biased)
        norm.bias = take(module, "bias", 0, norm.size);
    return record(module, (struct op){OP_NORM, .inputs = {x.index}, .norm = norm}, axis);
}

value rms_norm(scope s, const char *name, value x, float eps)
{
    return record_norm(scope_in(s, name), x, (struct norm){.eps = eps});
}

value rms_norm_plus_one(scope s, const char *name, value x, float eps)
{
    return record_norm(scope_in(s, name), x, (struct norm){.eps = eps, .plus_one = true});
}

value layer_norm(scope s, const char *name, value x, float eps)
{
    return record_norm(scope_in(s, name), x, (struct norm){.eps = eps, .centered = true});
}

static bool same_rope(const struct rope *a, const struct rope *b)
{
    bool same = a->size == b->size && a->gain == b->gain;
    for (int i = 0; same && i < a->size / 2; i++)
        same = a->frequencies[i] == b->frequencies[i];
    return same;
}

/* All the layers with equal settings share one set of angles. */
static value angles_of(scope s, const struct rope *rope)
{
    struct plan *plan = s.recorder->plan;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind == OP_ANGLES && same_rope(op->rope, rope))
            return (value){op->outputs[0]};
    }
    struct rope *copy = arena_alloc(&plan->arena, 1, sizeof *copy);
    *copy = *rope;
    plan->context = rope->context;
    return record(s, (struct op){OP_ANGLES, .rope = copy}, axis_hidden(rope->size));
}

value rotary(scope s, value x, const struct rope *rope)
{
    if (failed(s))
        return (value){NO_VALUE};
    struct op op = {OP_ROTARY, .inputs = {x.index, angles_of(s, rope).index}};
    return record(s, op, axis_of(s, x));
}

value attend(scope s, value q, value k, value v, struct attention settings)
{
    struct axis heads = axis_of(s, q);
    int kv_heads = axis_of(s, k).count;
    if (heads.count % kv_heads != 0)
        config_refuse(&s.recorder->config, "%d attention heads cannot share %d key-value heads",
                      heads.count, kv_heads);
    if (settings.scale == 0)
        settings.scale = (float)(1 / sqrt(heads.size));
    struct op op = {OP_ATTENTION, .inputs = {q.index, k.index, v.index}, .attention = settings};
    return record(s, op, heads);
}

value add(scope s, value x, value y)
{
    return add_scaled(s, x, y, 1);
}

value add_scaled(scope s, value x, value y, float y_factor)
{
    struct op op = {OP_ADD, .inputs = {x.index, y.index}, .factor = y_factor};
    return record(s, op, axis_of(s, x));
}

value multiply(scope s, value x, float factor)
{
    return record(s, (struct op){OP_SCALE, .inputs = {x.index}, .factor = factor}, axis_of(s, x));
}

value multiply_by_rounded(scope s, value x, float factor)
{
    struct op op = {OP_SCALE, .inputs = {x.index}, .factor = factor, .round_factor = true};
    return record(s, op, axis_of(s, x));
}

value gelu_tanh(scope s, value x)
{
    struct op op = {OP_ACTIVATE, .inputs = {x.index}, .activation = ACTIVATION_GELU_TANH};
    return record(s, op, axis_of(s, x));
}

static value record_gate(scope s, value gate, value up, enum activation activation)
{
    struct op op = {OP_GATE, .inputs = {gate.index, up.index}, .activation = activation};
    return record(s, op, axis_of(s, gate));
}

value gelu_tanh_gate(scope s, value gate, value up)
{
    return record_gate(s, gate, up, ACTIVATION_GELU_TANH);
}

value silu_gate(scope s, value gate, value up)
{
    return record_gate(s, gate, up, ACTIVATION_SILU);
}

/* A tied matrix may be stored under the head's name alone, but adapters tell the two apart. */
static void name_embedding(struct plan *plan)
{
    for (size_t i = 0; i < plan->ops.count; i++) {
        struct op *op = &plan->ops.items[i];
        if (op->kind == OP_EMBED_TOKENS && strcmp(op->weights[0].module, plan->head.module) == 0)
            op->weights[0].module = "embed_tokens";
    }
}

void output_logits(scope s, const char *name, value x, struct head settings)
{
    struct recorder *recorder = s.recorder;
    struct weight embedding = recorder->embedding;
    struct weight head = embedding;
    s = scope_in(s, name);
    if (!settings.tied || scope_has(s, "weight"))
        head = take_linear(s, x, embedding.columns);

    /* Many tied checkpoints store the matrix twice; one copy in memory is enough. */
    if (settings.tied && !failed(s) && head.matrix != embedding.matrix && !head.bias &&
        tensor_equal(head.matrix, embedding.matrix, recorder->config.error))
        head = embedding;
    head.module = s.path;
    recorder->plan->head = head;
    recorder->plan->head_input = x.index;
    recorder->plan->logit_scale = settings.scale == 0 ? 1 : settings.scale;
    recorder->plan->logit_cap = settings.cap;
    name_embedding(recorder->plan);
}

bool plan_describe(struct plan *plan, const struct model_family *family,
                   struct checkpoint *checkpoint, struct error *error)
{
    struct recorder recorder = {plan, checkpoint, checkpoint_config(checkpoint, error)};
    plan_add_value(plan, axis_hidden(1), ROWS_TOKENS);
    config_require(&recorder.config, "model_type", family->model_type);
    if (!config_bool_or(&recorder.config, "is_causal", true))
        config_refuse(&recorder.config, "is_causal: false is not supported");
    family->describe((scope){&recorder, ""}, &recorder.config);
    return error->kind == ERROR_NONE && checkpoint_check_all_used(checkpoint, error);
}
