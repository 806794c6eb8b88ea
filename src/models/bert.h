/* The parts of BERT that its relatives share. */
#pragma once

#include "plan/describe.h"

struct bert {
    int layers, hidden, intermediate, heads, vocab, positions;
    int token_types;   /* 0 for a model without them */
    int padding_token; /* if positions count on from it; otherwise NO_PADDING_TOKEN */
    float eps;
    enum activation activation;
    struct attention attention;
};

/* What a family calls the modules of a layer. */
struct bert_names {
    const char *layers;
    const char *query, *key, *value, *mixed, *attention_norm;
    const char *inner, *outer, *output_norm;
};

/* With BERT's keys, and the positions from 0. */
struct bert bert_read_config(struct config *json);

/* The encoder's scope. Its prefix is there only in checkpoints that have a head. */
scope bert_scope(scope root, const char *prefix);

/* From the tokens to the last layer's states. */
value bert_encode(scope s, const struct bert *c, const struct bert_names *names);

/* Ends a description as RoBERTa does. */
void roberta_output(scope root, const struct bert *c, value x);
