/* Records a model file's calls as ops, and checks their shapes against the checkpoint. */
#include <assert.h>
#include <math.h>

#include "plan/recorder.h"

static const char *join(scope s, const char *path, const char *name)
{
    if (recorder_failed(s))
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
    if (!recorder_failed(s))
        s.path = arena_format(&s.recorder->plan->arena, "%s.%d", join(s, s.path, name), layer);
    s.layer = layer;
    return s;
}

scope scope_biased(scope s, bool biased)
{
    s.biased = biased;
    return s;
}

static const char *stored_name(scope s, const char *tensor)
{
    const char *name = join(s, s.path, tensor);
    const struct str prefix = STR("model.");
    return s.recorder->bare && str_starts_with(str_from(name), prefix) ? name + prefix.size : name;
}

bool scope_has(scope s, const char *tensor)
{
    return !recorder_failed(s) && checkpoint_has(s.recorder->checkpoint, stored_name(s, tensor));
}

scope scope_body(scope root, const char *name, const char *embedding)
{
    return scope_has(scope_in(root, embedding), "weight") ? root : scope_in(root, name);
}

void ignore_tensors(scope s, const char *suffix)
{
    checkpoint_ignore(s.recorder->checkpoint, "", suffix);
}

void ignore_module(scope s, const char *name)
{
    const char *prefix = join(s, *name ? join(s, s.path, name) : s.path, "");
    checkpoint_ignore(s.recorder->checkpoint, prefix, "");
    array_push(&s.recorder->plan->ignored, prefix);
}

void note_inference(scope s, const char *text)
{
    s.recorder->plan->inference = text;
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

struct axis axis_split(scope s, int width, int heads)
{
    if (width % heads != 0)
        config_refuse(&s.recorder->config, "%d heads cannot share a width of %d", heads, width);
    return axis_heads(heads, MAX_OF(width / heads, 1));
}

int recorder_width(scope s, struct axis axis)
{
    if (axis.size <= MAX_HEAD_SIZE && (int64_t)axis.count * axis.size <= MAX_CONFIG_SIZE)
        return axis.count * axis.size;
    config_refuse(&s.recorder->config, "%d heads of size %d are too large", axis.count, axis.size);
    return 1;
}

const struct tensor *recorder_take(scope module, const char *name, int rows, int columns)
{
    if (recorder_failed(module))
        return NULL;
    return checkpoint_take(module.recorder->checkpoint, stored_name(module, name), rows, columns,
                           module.recorder->config.error);
}

const struct tensor *recorder_take_as_matrix(scope module, const char *name, const int *shape,
                                             int rows)
{
    if (recorder_failed(module))
        return NULL;
    return checkpoint_take_as_matrix(module.recorder->checkpoint, stored_name(module, name), shape,
                                     rows, module.recorder->config.error);
}

value recorder_add(scope s, struct op op, struct axis axis)
{
    struct plan *plan = s.recorder->plan;
    if (recorder_failed(s))
        return (value){NO_VALUE};
    op.name = s.path;
    op.layer = s.layer;
    op.outputs[0] = plan_add_value(plan, axis, plan->values.items[op.inputs[0]].rows);
    array_last(&plan->values).top_k = plan->values.items[op.inputs[0]].top_k;
    array_push(&plan->ops, op);
    return (value){op.outputs[0]};
}

static struct weight take_table(scope module, int rows, int columns)
{
    return (struct weight){recorder_take(module, "weight", rows, columns), .inputs = columns,
                           .columns = rows, .module = module.path};
}

value embed_tokens(scope s, const char *name, struct axis vocab, struct axis hidden)
{
    s = scope_in(s, name);
    struct weight table = take_table(s, vocab.count, hidden.count);
    s.recorder->embedding = table;
    s.recorder->plan->vocab_size = vocab.count;
    return recorder_add(s, (struct op){OP_EMBED_TOKENS, .weights = {table}, .weight_count = 1},
                        hidden);
}

value embed_positions(scope s, const char *name, int positions, struct axis hidden)
{
    return embed_positions_after(s, name, positions, NO_PADDING_TOKEN, hidden);
}

value embed_positions_after(scope s, const char *name, int positions, int padding_token,
                            struct axis hidden)
{
    s = scope_in(s, name);
    struct weight table = take_table(s, positions, hidden.count);
    struct plan *plan = s.recorder->plan;
    plan->padding_token = padding_token;
    plan->context = positions - (padding_token + 1);
    if (plan->context < 1)
        config_refuse(&s.recorder->config, "the padding token %d leaves none of the %d positions",
                      padding_token, positions);
    return recorder_add(s, (struct op){OP_EMBED_POSITIONS, .weights = {table}, .weight_count = 1},
                        hidden);
}

value embed_types(scope s, const char *name, int types, struct axis hidden)
{
    s = scope_in(s, name);
    struct weight table = take_table(s, types, hidden.count);
    s.recorder->plan->token_types = types;
    return recorder_add(s, (struct op){OP_EMBED_TYPES, .weights = {table}, .weight_count = 1},
                        hidden);
}

static void take_transposed(scope module, struct weight *weight)
{
    if (!recorder_failed(module))
        weight->matrix = checkpoint_take_transposed(module.recorder->checkpoint,
                                                    stored_name(module, "weight"), weight->inputs,
                                                    weight->columns, module.recorder->config.error);
    weight->turned = weight->matrix && weight->matrix->quantized;
    weight->transposed = !weight->turned;
}

struct weight recorder_take_linear(scope module, value x, int outputs)
{
    int inputs = recorder_width(module, recorder_axis(module, x));
    struct weight weight = {.inputs = inputs, .columns = outputs, .module = module.path};
    if (module.transposed)
        take_transposed(module, &weight);
    else
        weight.matrix = recorder_take(module, "weight", outputs, inputs);
    if (module.biased)
        weight.bias = recorder_take(module, "bias", 0, outputs);
    return weight;
}

value recorder_add_bank(scope s, value x, const struct weight *weights, struct bank bank,
                        struct axis outputs)
{
    struct plan *plan = s.recorder->plan;
    const value y =
        recorder_add(s,
                     (struct op){OP_LINEAR, .inputs = {x.index}, .weights = {weights[0]},
                                 .weight_count = 1, .bank = bank},
                     outputs);
    for (int i = 1; i < bank.count && !recorder_failed(s); i++) {
        struct op member = array_last(&plan->ops);
        member.weights[0] = weights[i];
        member.bank.index = i;
        array_push(&plan->ops, member);
    }
    return y;
}

const struct tensor *recorder_rows(scope s, const struct tensor *matrix, int first, int count)
{
    if (recorder_failed(s))
        return NULL;
    struct tensor *rows = arena_alloc(&s.recorder->plan->arena, 1, sizeof *rows);
    *rows = tensor_rows(matrix, first, count);
    return rows;
}

value recorder_add_linear(scope s, value x, struct weight weight, int first, struct axis outputs)
{
    weight.first = first;
    weight.columns = recorder_width(s, outputs);
    struct op op = {OP_LINEAR, .inputs = {x.index}, .weights = {weight}, .weight_count = 1};
    return recorder_add(s, op, outputs);
}

value linear(scope s, const char *name, value x, struct axis outputs)
{
    s = scope_in(s, name);
    return recorder_add_linear(s, x, recorder_take_linear(s, x, recorder_width(s, outputs)), 0,
                               outputs);
}

struct qkv linear_qkv(scope s, const char *name, value x, struct axis q, struct axis kv)
{
    s = scope_in(s, name);
    int q_width = recorder_width(s, q);
    int kv_width = recorder_width(s, kv);
    struct weight weight = recorder_take_linear(s, x, q_width + 2 * kv_width);

    struct qkv result;
    result.q = recorder_add_linear(s, x, weight, 0, q);
    result.k = recorder_add_linear(s, x, weight, q_width, kv);
    result.v = recorder_add_linear(s, x, weight, q_width + kv_width, kv);
    return result;
}

struct qkv linear_qkv_interleaved(scope s, const char *name, value x, struct axis q, struct axis kv)
{
    assert(!s.transposed);
    s = scope_in(s, name);
    const int q_width = recorder_width(s, q);
    struct weight weight = recorder_take_linear(s, x, q_width + 2 * recorder_width(s, kv));
    const int sharing = q_width / kv.count; /* `attend` refuses heads that do not divide */
    weight.period = sharing + 2 * kv.size;

    struct qkv result;
    weight.run = sharing;
    result.q = recorder_add_linear(s, x, weight, 0, q);
    weight.run = kv.size;
    result.k = recorder_add_linear(s, x, weight, sharing, kv);
    result.v = recorder_add_linear(s, x, weight, sharing + kv.size, kv);
    return result;
}

struct gate_up linear_gate_up(scope s, const char *name, value x, struct axis inner)
{
    s = scope_in(s, name);
    int width = recorder_width(s, inner);
    struct weight weight = recorder_take_linear(s, x, 2 * width);

    struct gate_up result;
    result.gate = recorder_add_linear(s, x, weight, 0, inner);
    result.up = recorder_add_linear(s, x, weight, width, inner);
    return result;
}

static value record_norm(scope module, value x, struct norm norm)
{
    struct axis axis = recorder_axis(module, x);
    if (norm.size == 0)
        norm.size = axis.kind == AXIS_HEADS ? axis.size : axis.count;

    /* Checkpoints that came from TensorFlow have its names. */
    const bool is_old = scope_has(module, "gamma");
    norm.gain = recorder_take(module, is_old ? "gamma" : "weight", 0, norm.size);
    if (norm.centered && module.biased)
        norm.bias = recorder_take(module, is_old ? "beta" : "bias", 0, norm.size);
    return recorder_add(module, (struct op){OP_NORM, .inputs = {x.index}, .norm = norm}, axis);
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

value layer_norm_across_heads(scope s, const char *name, value x, float eps)
{
    const struct norm norm = {
        .size = recorder_width(s, recorder_axis(s, x)), .eps = eps, .centered = true};
    return record_norm(scope_in(s, name), x, norm);
}

static bool same_rope(const struct rope *a, const struct rope *b)
{
    bool same = a->size == b->size && a->gain == b->gain &&
                memcmp(a->spatial, b->spatial, sizeof a->spatial) == 0;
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
    return recorder_add(s, (struct op){OP_ANGLES, .rope = copy}, axis_hidden(rope->size));
}

value rotary(scope s, value x, const struct rope *rope)
{
    if (recorder_failed(s))
        return (value){NO_VALUE};
    struct op op = {OP_ROTARY, .inputs = {x.index, angles_of(s, rope).index},
                    .interleaved = rope->interleaved};
    return recorder_add(s, op, recorder_axis(s, x));
}

struct distance_bias distance_bias(scope s, const char *name, int buckets, int heads,
                                   int (*bucket_of)(int distance))
{
    return (struct distance_bias){recorder_take(scope_in(s, name), "weight", buckets, heads),
                                  bucket_of};
}

value attend(scope s, value q, value k, value v, struct attention settings)
{
    assert(!settings.bidirectional || !settings.slopes);
    struct axis heads = recorder_axis(s, q);
    int kv_heads = recorder_axis(s, k).count;
    if (heads.count % kv_heads != 0)
        config_refuse(&s.recorder->config, "%d attention heads cannot share %d key-value heads",
                      heads.count, kv_heads);
    s.recorder->plan->bidirectional |= settings.bidirectional;
    if (settings.scale == 0)
        settings.scale = (float)(1 / sqrt(heads.size));
    if (!recorder_failed(s))
        settings.cache_scales =
            checkpoint_take_cache_scales(s.recorder->checkpoint, s.path, s.recorder->config.error);
    struct op op = {OP_ATTENTION, .inputs = {q.index, k.index, v.index}, .attention = settings};
    return recorder_add(s, op, settings.latent ? axis_heads(heads.count, settings.latent) : heads);
}

value add(scope s, value x, value y)
{
    return add_scaled(s, x, y, 1);
}

value add_scaled(scope s, value x, value y, float y_factor)
{
    struct op op = {OP_ADD, .inputs = {x.index, y.index}, .factor = y_factor};
    return recorder_add(s, op, recorder_axis(s, x));
}

value multiply(scope s, value x, float factor)
{
    return recorder_add(s, (struct op){OP_SCALE, .inputs = {x.index}, .factor = factor},
                        recorder_axis(s, x));
}

value clamp(scope s, value x, float limit)
{
    return recorder_add(s, (struct op){OP_CLAMP, .inputs = {x.index}, .factor = limit},
                        recorder_axis(s, x));
}

value multiply_by_rounded(scope s, value x, float factor)
{
    struct op op = {OP_SCALE, .inputs = {x.index}, .factor = factor, .round_factor = true};
    return recorder_add(s, op, recorder_axis(s, x));
}

enum activation config_activation(struct config *json, const char *key)
{
    return config_activation_or(json, key, "gelu");
}

enum activation config_activation_or(struct config *json, const char *key, const char *fallback)
{
    static const struct {
        const char *name;
        enum activation kind;
    } kinds[] = {
        {"gelu", ACTIVATION_GELU},
        {"gelu_python", ACTIVATION_GELU},
        {"gelu_new", ACTIVATION_GELU_TANH},
        {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
        {"gelu_fast", ACTIVATION_GELU_TANH},
        {"relu", ACTIVATION_RELU},
        {"silu", ACTIVATION_SILU},
        {"swish", ACTIVATION_SILU},
        {"quick_gelu", ACTIVATION_GELU_QUICK},
    };
    const char *name = config_text_or(json, key, fallback);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(name, kinds[i].name) == 0)
            return kinds[i].kind;
    }
    config_refuse(json, "%s '%s' is not supported", key, name);
    return ACTIVATION_NONE;
}

value activate(scope s, value x, enum activation activation)
{
    struct op op = {OP_ACTIVATE, .inputs = {x.index}, .activation = activation};
    return activation == ACTIVATION_NONE ? x : recorder_add(s, op, recorder_axis(s, x));
}

static value record_gate(scope s, value gate, value up, enum activation activation)
{
    struct op op = {OP_GATE, .inputs = {gate.index, up.index}, .activation = activation};
    return recorder_add(s, op, recorder_axis(s, gate));
}

value gelu_tanh_gate(scope s, value gate, value up)
{
    return record_gate(s, gate, up, ACTIVATION_GELU_TANH);
}

value silu_gate(scope s, value gate, value up)
{
    return record_gate(s, gate, up, ACTIVATION_SILU);
}

bool plan_describe(struct plan *plan, const struct model_family *family,
                   struct checkpoint *checkpoint, struct error *error)
{
    struct recorder recorder = {plan, checkpoint, checkpoint_config(checkpoint, error)};
    recorder.bare = checkpoint_has(checkpoint, "embed_tokens.weight");
    plan->padding_token = NO_PADDING_TOKEN;
    plan_add_value(plan, axis_hidden(1), ROWS_TOKENS);
    config_require(&recorder.config, "model_type", family->model_type);
    if (!config_bool_or(&recorder.config, "is_causal", true))
        config_refuse(&recorder.config, "is_causal: false is not supported");
    family->describe((scope){&recorder, ""}, &recorder.config);
    if (plan->pooler.task == TASK_GENERATE && !plan->head.matrix)
        config_refuse(&recorder.config, "a %s model cannot generate text", family->model_type);
    return error->kind == ERROR_NONE && checkpoint_check_all_used(checkpoint, error);
}
