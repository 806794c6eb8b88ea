/* The interface that model files are written in. Each call records an op and returns a handle to
 * its result; a `name` is a module's name in the checkpoint, within the scope. The first error
 * sticks and is reported afterwards, so a description has no error paths.
 *
 * Never put two recording calls in one argument list: C leaves their order open. */
#pragma once

#include "checkpoint/architecture.h"
#include "plan/plan.h"

typedef struct {
    int index;
} value;

/* A place in the checkpoint's tree of modules. */
typedef struct {
    struct recorder *recorder;
    const char *path;
    bool transposed; /* linears here store their weights as [inputs][outputs] */
    bool biased;     /* linears and LayerNorms here have a bias */
    int layer;
} scope;

struct model_family {
    const char *architecture, *model_type; /* as in config.json; several as "this|that" */
    void (*describe)(scope root, struct config *json);
};

/* Records `family` into a plan that has only its pooler, `adapters_may_bring_heads` and
 * `skips_towers`, and then refers to the checkpoint's tensors. */
bool plan_describe(struct plan *plan, const struct model_family *family,
                   struct checkpoint *checkpoint, struct error *error);

scope scope_in(scope s, const char *name);
scope scope_layer(scope s, const char *name, int layer);
scope scope_biased(scope s, bool biased);
bool scope_has(scope s, const char *tensor);

/* The module `name` that holds all but the head, or the root if the checkpoint was saved without
 * one, as the place of its `embedding` shows. */
scope scope_body(scope root, const char *name, const char *embedding);

/* Says that tensors whose names end so are buffers that carry no learned values. */
void ignore_tensors(scope s, const char *suffix);

/* Says that a module, such as a vision tower, has no part in the answers. An empty name is the
 * scope itself. */
void ignore_module(scope s, const char *name);

/* Tells the user, in the log, of something that the family had to infer. The text must last. */
void note_inference(scope s, const char *text);

struct axis axis_hidden(int size);
struct axis axis_inner(int size);
struct axis axis_vocab(int size);
struct axis axis_heads(int heads, int head_size);

/* Heads that share `width` evenly. */
struct axis axis_split(scope s, int width, int heads);

value embed_tokens(scope s, const char *name, struct axis vocab, struct axis hidden);

/* Learned positions; the table's length becomes the model's context. */
value embed_positions(scope s, const char *name, int positions, struct axis hidden);

/* The same for a model that counts from after its padding token, as `struct plan` says. */
value embed_positions_after(scope s, const char *name, int positions, int padding_token,
                            struct axis hidden);

value embed_types(scope s, const char *name, int types, struct axis hidden);

value linear(scope s, const char *name, value x, struct axis outputs);

struct qkv {
    value q, k, v;
};

/* One matrix that holds the query, key and value projections, in that order. */
struct qkv linear_qkv(scope s, const char *name, value x, struct axis q, struct axis kv);

/* The same, stored by KV head: first the queries that share it, then its key and its value. Not
 * for a transposed scope. */
struct qkv linear_qkv_interleaved(scope s, const char *name, value x, struct axis q,
                                  struct axis kv);

struct gate_up {
    value gate, up;
};

/* One matrix that holds a gate and then its factor, each of `inner` outputs. */
struct gate_up linear_gate_up(scope s, const char *name, value x, struct axis inner);

/* Over the whole row, or over each head if `x` has heads. With "plus one", the gain is 1 + the
 * checkpoint's weight. */
value rms_norm(scope s, const char *name, value x, float eps);
value rms_norm_plus_one(scope s, const char *name, value x, float eps);
value layer_norm(scope s, const char *name, value x, float eps);

/* Over the whole row, even if it has heads. */
value layer_norm_across_heads(scope s, const char *name, value x, float eps);

/* The rope's context becomes the model's. */
value rotary(scope s, value x, const struct rope *rope);

/* A zero picks the default. */
struct alibi {
    int heads;
    int context;        /* that the model was trained for */
    double bias_max;    /* the gentlest slope is 2^-bias_max; by default 8 */
    double factor;      /* multiplies every slope; by default 1 */
    const char *stored; /* a tensor of shape [heads][1], whose slopes count if it is there */
};

/* For `struct attention`. The context becomes the model's, but as no limit. */
const float *alibi_slopes(scope s, struct alibi settings);

struct distance_bias distance_bias(scope s, const char *name, int buckets, int heads,
                                   int (*bucket_of)(int distance));
value attend(scope s, value q, value k, value v, struct attention settings);

value add(scope s, value x, value y);
value add_scaled(scope s, value x, value y, float y_factor);
value multiply(scope s, value x, float factor);
value clamp(scope s, value x, float limit);

/* For a model that was trained with the factor rounded to the type of its weights. It is rounded
 * to the type that the model runs in, as in transformers. */
value multiply_by_rounded(scope s, value x, float factor);

/* By transformers' name for it; GELU if the key is absent. */
enum activation config_activation(struct config *json, const char *key);
enum activation config_activation_or(struct config *json, const char *key, const char *fallback);

value activate(scope s, value x, enum activation activation);
value gelu_tanh_gate(scope s, value gate, value up);
value silu_gate(scope s, value gate, value up);

/* Ends a decoder's description. A tied head is the token embedding, unless the checkpoint holds a
 * different matrix under `name`: transformers then leaves them untied too. For another task than
 * generation this is output_states. */
void output_logits(scope s, const char *name, value x, struct head settings);

/* Ends an encoder's description with whatever its task needs: the pooling, and then the modules of
 * sentence-transformers or the linear that is called `classifier`. */
void output_states(scope s, const char *classifier, value x);

/* A family whose classifier of sequences is more than one linear records it by itself if this is
 * true: `pool`, then its own ops, then output_labels with the last linear. */
bool scope_labels_sequences(scope s);
value pool(scope s, value x);
value classifier_linear(scope s, const char *name, value x, struct axis outputs);
void output_labels(scope s, const char *name, value x);
