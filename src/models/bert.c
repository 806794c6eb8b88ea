/* BERT, RoBERTa and XLM-RoBERTa: post-norm encoders with learned positions. The last two count
 * their positions from after the padding token's id, and have a classifier of their own. */
#include "models/bert.h"

struct bert bert_read_config(struct config *json)
{
    struct bert c = {.padding_token = NO_PADDING_TOKEN, .attention.bidirectional = true};
    c.layers = config_layers_or(json, "num_hidden_layers", 12);
    c.hidden = config_size_or(json, "hidden_size", 768);
    c.intermediate = config_size_or(json, "intermediate_size", 3072);
    c.heads = config_size_or(json, "num_attention_heads", 12);
    c.vocab = config_size(json, "vocab_size");
    c.positions = config_size_or(json, "max_position_embeddings", 512);
    c.token_types = config_size_or(json, "type_vocab_size", 2);
    c.eps = (float)config_float_or(json, "layer_norm_eps", 1e-12);
    c.activation = config_activation(json, "hidden_act");
    config_require(json, "position_embedding_type", "absolute");
    if (config_bool_or(json, "is_decoder", false))
        config_refuse(json, "is_decoder is not supported");
    return c;
}

scope bert_scope(scope root, const char *prefix)
{
    ignore_tensors(root, "embeddings.position_ids");
    ignore_tensors(root, "embeddings.token_type_ids");
    bool bare = scope_has(root, "embeddings.word_embeddings.weight");
    return scope_biased(bare ? root : scope_in(root, prefix), true);
}

static value embeddings(scope s, const struct bert *c)
{
    struct axis hidden = axis_hidden(c->hidden);
    value x = embed_tokens(s, "word_embeddings", axis_vocab(c->vocab), hidden);
    if (c->token_types > 0)
        x = add(s, x, embed_types(s, "token_type_embeddings", c->token_types, hidden));
    x = add(
        s, x,
        embed_positions_after(s, "position_embeddings", c->positions, c->padding_token, hidden));
    return layer_norm(s, "LayerNorm", x, c->eps);
}

static value encoder_layer(scope s, const struct bert *c, const struct bert_names *names, value x)
{
    struct axis heads = axis_split(s, c->hidden, c->heads);
    value q = linear(s, names->query, x, heads);
    value k = linear(s, names->key, x, heads);
    value v = linear(s, names->value, x, heads);
    value h = linear(s, names->mixed, attend(s, q, k, v, c->attention), axis_hidden(c->hidden));
    x = layer_norm(s, names->attention_norm, add(s, h, x), c->eps);

    h = linear(s, names->inner, x, axis_inner(c->intermediate));
    h = linear(s, names->outer, activate(s, h, c->activation), axis_hidden(c->hidden));
    return layer_norm(s, names->output_norm, add(s, h, x), c->eps);
}

value bert_encode(scope s, const struct bert *c, const struct bert_names *names)
{
    value x = embeddings(scope_in(s, "embeddings"), c);
    for (int i = 0; i < c->layers; i++)
        x = encoder_layer(scope_layer(s, names->layers, i), c, names, x);
    return x;
}

static const struct bert_names names = {
    .layers = "encoder.layer",
    .query = "attention.self.query",
    .key = "attention.self.key",
    .value = "attention.self.value",
    .mixed = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .inner = "intermediate.dense",
    .outer = "output.dense",
    .output_norm = "output.LayerNorm",
};

static void describe_bert(scope root, struct config *json)
{
    const struct bert c = bert_read_config(json);
    scope s = bert_scope(root, "bert");
    root.biased = true;
    ignore_module(root, "cls");

    value x = bert_encode(s, &c, &names);
    if (scope_labels_sequences(root)) {
        x = classifier_linear(s, "pooler.dense", pool(s, x), axis_hidden(c.hidden));
        output_labels(root, "classifier", activate(s, x, ACTIVATION_TANH));
    } else {
        ignore_module(s, "pooler");
        output_states(root, "classifier", x);
    }
}

void roberta_output(scope root, const struct bert *c, value x)
{
    root.biased = true;
    ignore_module(root, "lm_head");
    if (scope_labels_sequences(root)) {
        x = classifier_linear(root, "classifier.dense", pool(root, x), axis_hidden(c->hidden));
        output_labels(root, "classifier.out_proj", activate(root, x, ACTIVATION_TANH));
    } else {
        output_states(root, "classifier", x);
    }
}

static void describe_roberta(scope root, struct config *json)
{
    struct bert c = bert_read_config(json);
    c.padding_token = config_count_or(json, "pad_token_id", 1);
    scope s = bert_scope(root, "roberta");
    ignore_module(s, "pooler");
    roberta_output(root, &c, bert_encode(s, &c, &names));
}

const struct model_family bert_family = {"BertModel", "bert", describe_bert};
const struct model_family roberta_family = {"RobertaModel", "roberta", describe_roberta};
const struct model_family xlm_roberta_family = {"XLMRobertaModel", "xlm-roberta", describe_roberta};
