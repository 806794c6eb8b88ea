/* A model's folder: its config, and its tensors by name. */
#pragma once

#include "base/coding.h"
#include "checkpoint/config.h"
#include "checkpoint/safetensors.h"

struct checkpoint;

enum weight_source {
    WEIGHTS_FROM_FILES, /* safetensors or, without them, PyTorch's .bin */
    WEIGHTS_FROM_SAFETENSORS,
    WEIGHTS_FROM_PYTORCH,
    WEIGHTS_INVENTED, /* seeded random tensors of whatever shape is asked for */
};

struct checkpoint_options {
    enum weight_source source;
    const json_t *overrides;       /* of config.json, as overrides.h says; or NULL */
    int max_model_len;             /* as the user set it, or 0 */
    const _Atomic bool *cancelled; /* once true, its tensors cannot be read; or NULL */
};

/* By the value of --load-format, which may be NULL. */
enum weight_source checkpoint_source(const char *load_format);

/* Reads config.json and the tables of the files of weights, but no weights yet. */
struct checkpoint *checkpoint_open(const char *folder, struct checkpoint_options options,
                                   struct error *error);
void checkpoint_free(struct checkpoint *checkpoint);

const char *checkpoint_folder(const struct checkpoint *checkpoint);

struct stored_quantization {
    const char
        *method; /* as vLLM spells it: "gptq", "awq", "fp8" or "compressed-tensors"; or NULL */
    enum coding coding; /* the config's first; none if it is only about the cache */
    bool has_codes;     /* invented weights have none */
};

struct stored_quantization checkpoint_quantization(const struct checkpoint *checkpoint);

/* Adds the weights in a folder within the checkpoint's, as "NAME.tensor". */
bool checkpoint_add_folder(struct checkpoint *checkpoint, const char *name, struct error *error);

/* Until the next call, a missing tensor of this module is invented when it is taken. */
void checkpoint_invent_module(struct checkpoint *checkpoint, const char *module);

/* Its errors go to `error`. */
struct config checkpoint_config(struct checkpoint *checkpoint, struct error *error);

/* False for every tensor that has not been invented yet. */
bool checkpoint_has(const struct checkpoint *checkpoint, const char *name);

/* A float tensor of shape [rows][columns], or [columns] if `rows` is 0, which is marked as used.
 * It lives as long as the checkpoint. The tensors of a quantized module come as its one "weight".
 */
const struct tensor *checkpoint_take(struct checkpoint *checkpoint, const char *name, int rows,
                                     int columns, struct error *error);

/* The same for a linear's matrix that is stored as [inputs][outputs], as GPT-2's are. If it is
 * quantized it comes as [outputs][inputs], or is refused. */
const struct tensor *checkpoint_take_transposed(struct checkpoint *checkpoint, const char *name,
                                                int inputs, int outputs, struct error *error);

/* The same for a tensor of any shape, which ends with a 0. It comes as a matrix with that many
 * rows.
 */
const struct tensor *checkpoint_take_as_matrix(struct checkpoint *checkpoint, const char *name,
                                               const int *shape, int rows, struct error *error);

/* The scales that the checkpoint gives an attention module for an FP8 cache: a key or a value is
 * its code times that. They are 0 if it gives none. */
struct cache_scales {
    float keys, values;
};

struct cache_scales checkpoint_take_cache_scales(struct checkpoint *checkpoint, const char *module,
                                                 struct error *error);

/* Marks the tensors whose names start with `prefix` and end with `suffix` as used. */
void checkpoint_ignore(struct checkpoint *checkpoint, const char *prefix, const char *suffix);

/* Fails if a tensor was never used: it would have changed the model's answers. */
bool checkpoint_check_all_used(const struct checkpoint *checkpoint, struct error *error);
