/* DistilBERT: BERT under other names, with no token types and a ReLU in its classifier. */
#include "models/bert.h"

static const struct bert_names names = {
    .layers = "transformer.layer",
    .query = "attention.q_lin",
    .key = "attention.k_lin",
    .value = "attention.v_lin",
    .mixed = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .inner = "ffn.lin1",
    .outer = "ffn.lin2",
    .output_norm = "output_layer_norm",
};

static struct bert read_config(struct config *json)
{
    struct bert c = {
        .padding_token = NO_PADDING_TOKEN, .eps = 1e-12f, .attention.bidirectional = true};
    c.layers = config_layers_or(json, "n_layers", 6);
    c.hidden = config_size_or(json, "dim", 768);
    c.intermediate = config_size_or(json, "hidden_dim", 3072);
    c.heads = config_size_or(json, "n_heads", 12);
    c.vocab = config_size(json, "vocab_size");
    c.positions = config_size_or(json, "max_position_embeddings", 512);
    c.activation = config_activation(json, "activation");
    return c;
}

static void describe(scope root, struct config *json)
{
    const struct bert c = read_config(json);
    value x = bert_encode(bert_scope(root, "distilbert"), &c, &names);

    root.biased = true;
    ignore_module(root, "vocab_transform");
    ignore_module(root, "vocab_layer_norm");
    ignore_module(root, "vocab_projector");
    if (scope_labels_sequences(root)) {
        x = classifier_linear(root, "pre_classifier", pool(root, x), axis_hidden(c.hidden));
        output_labels(root, "classifier", activate(root, x, ACTIVATION_RELU));
    } else {
        ignore_module(root, "pre_classifier");
        output_states(root, "classifier", x);
    }
}

const struct model_family distilbert_family = {"DistilBertModel", "distilbert", describe};
