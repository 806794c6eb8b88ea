/* Records what follows a model's last layer: its head, or its pooling and the modules after that.
 */
#include "plan/recorder.h"

/* A tied matrix may be stored under the head's name alone, but adapters tell the two apart. */
static void name_embedding(struct plan *plan)
{
    for (size_t i = 0; i < plan->ops.count; i++) {
        struct op *op = &plan->ops.items[i];
        if (op->kind == OP_EMBED_TOKENS && strcmp(op->weights[0].module, plan->head.module) == 0)
            op->weights[0].module = "embed_tokens";
    }
}

static void record_head(scope s, value x, struct head settings)
{
    struct recorder *recorder = s.recorder;
    struct weight embedding = recorder->embedding;
    struct weight head = embedding;
    if (!settings.tied || scope_has(s, "weight"))
        head = recorder_take_linear(s, x, embedding.columns);

    /* Many tied checkpoints store the matrix twice; one copy in memory is enough. */
    if (settings.tied && !recorder_failed(s) && head.matrix != embedding.matrix && !head.bias &&
        tensor_equal(head.matrix, embedding.matrix, recorder->config.error))
        head = embedding;
    head.module = s.path;
    recorder->plan->head = head;
    recorder->plan->result = x.index;
    recorder->plan->logit_scale = settings.scale == 0 ? 1 : settings.scale;
    recorder->plan->logit_cap = settings.cap;
    recorder->plan->head_has_unit_rows = settings.unit_rows;
    name_embedding(recorder->plan);
}

static const struct pooler *pooler_of(scope s)
{
    return &s.recorder->plan->pooler;
}

bool scope_labels_sequences(scope s)
{
    return pooler_of(s)->has_head && pooler_of(s)->task == TASK_CLASSIFY;
}

/* One token's state needs no op: a step asks for that token's row alone. */
value pool(scope s, value x)
{
    struct plan *plan = s.recorder->plan;
    struct pooler *pooler = &plan->pooler;
    if (pooler_is_per_token(pooler))
        return x;
    if (pooler->mode_count == 0) {
        pooler->modes[pooler->mode_count++] = plan->bidirectional ? POOL_FIRST : POOL_LAST;
        pooler->modes_are_guessed = !pooler->has_head;
    }
    if (pooler_picks(pooler, POOL_FIRST) || pooler_picks(pooler, POOL_LAST))
        return x;
    return recorder_add(s, (struct op){OP_POOL, .inputs = {x.index}},
                        axis_hidden(recorder_axis(s, x).count * pooler->mode_count));
}

value classifier_linear(scope s, const char *name, value x, struct axis outputs)
{
    struct recorder *recorder = s.recorder;
    scope module = scope_in(s, name);
    if (!recorder_failed(s) && recorder->plan->adapters_may_bring_heads &&
        !scope_has(module, "weight")) {
        checkpoint_invent_module(recorder->checkpoint, module.path);
        array_push(&recorder->plan->untrained, module.path);
    }
    return linear(s, name, x, outputs);
}

void output_labels(scope s, const char *name, value x)
{
    value scores = classifier_linear(s, name, x, axis_hidden(pooler_of(s)->label_count));
    s.recorder->plan->result = scores.index;
}

/* By the name of a class in torch.nn. */
static value activate_by_class(scope s, value x, struct config *config)
{
    static const char *const classes[ACTIVATIONS] = {
        [ACTIVATION_NONE] = ".Identity", [ACTIVATION_SILU] = ".SiLU",
        [ACTIVATION_GELU] = ".GELU",     [ACTIVATION_RELU] = ".ReLU",
        [ACTIVATION_TANH] = ".Tanh",     [ACTIVATION_SIGMOID] = ".Sigmoid"};
    const struct str name =
        str_from(config_text_or(config, "activation_function", "torch.nn.Tanh"));
    for (enum activation kind = 0; kind < ACTIVATIONS; kind++) {
        if (classes[kind] && str_starts_with(name, STR("torch.")) &&
            str_ends_with(name, str_from(classes[kind])))
            return activate(s, x, kind);
    }
    config_refuse(config, "activation_function '%.200s' is not supported", name.data);
    return x;
}

static value dense(scope s, value x, struct config *config)
{
    const int inputs = config_size(config, "in_features");
    const struct axis outputs = axis_hidden(config_size(config, "out_features"));
    if (inputs != recorder_axis(s, x).count)
        config_refuse(config, "in_features is %d, but the module before it gives %d values", inputs,
                      recorder_axis(s, x).count);

    value y = linear(scope_biased(s, config_bool_or(config, "bias", true)), "linear", x, outputs);
    y = activate_by_class(s, y, config);
    if (!config_bool_or(config, "use_residual", false))
        return y;
    if (inputs != outputs.count)
        x = linear(s, "residual", x, outputs);
    return add(s, y, x);
}

static value run_stage(scope root, value x, struct pooler_stage *stage)
{
    scope s = scope_in(root, stage->folder);
    if (stage->kind == STAGE_DENSE)
        return dense(s, x, &stage->config);
    if (stage->kind == STAGE_LAYER_NORM)
        return layer_norm(scope_biased(s, true), "norm", x, 1e-5f);
    return recorder_add(s, (struct op){OP_UNIT_LENGTH, .inputs = {x.index}}, recorder_axis(s, x));
}

void output_states(scope s, const char *classifier, value x)
{
    struct plan *plan = s.recorder->plan;
    x = pool(s, x);
    if (plan->pooler.has_head) {
        output_labels(s, classifier, x);
        return;
    }

    ignore_module(s, classifier);
    for (size_t i = 0; i < plan->pooler.stages.count; i++)
        x = run_stage((scope){s.recorder, ""}, x, &plan->pooler.stages.items[i]);
    if (plan->pooler.dimensions > recorder_axis(s, x).count)
        config_refuse(&s.recorder->config, "the vectors have %d dimensions, not the %d asked for",
                      recorder_axis(s, x).count, plan->pooler.dimensions);
    plan->result = x.index;
}

void output_logits(scope s, const char *name, value x, struct head settings)
{
    const struct pooler *pooler = pooler_of(s);
    if (pooler->task == TASK_GENERATE) {
        record_head(scope_in(s, name), x, settings);
        return;
    }

    /* transformers gives a decoder's classifier a bias only if it labels tokens. */
    ignore_module(s, name);
    const char *classifier = scope_has(s, "classifier.weight") ? "classifier" : "score";
    output_states(scope_biased(s, scope_has(scope_in(s, classifier), "bias")), classifier, x);
}
