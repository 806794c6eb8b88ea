/* What a quantization_config says of each module. Whether a module is quantized at all shows in its
 * tensors, since published configs leave that unsaid: DeepSeek's does not list its routers. */
#pragma once

#include "base/array.h"
#include "base/coding.h"
#include "checkpoint/config.h"

enum layout {
    LAYOUT_NONE,  /* the config leaves the module alone */
    LAYOUT_GPTQ,  /* qweight: [words of inputs][outputs] */
    LAYOUT_AWQ,   /* qweight: [inputs][words of outputs] */
    LAYOUT_WORDS, /* weight_packed: [outputs][words of inputs] */
    LAYOUT_BYTES, /* weight: [outputs][inputs], of int8 or FP8 */
};

enum {
    WHOLE_AXIS = MAX_CONFIG_SIZE,
    ROWS_AS_STORED =
        0, /* a scale for each output, each fused part or the tensor: its shape tells */
};

struct scheme {
    enum layout layout;
    enum coding coding;
    int rows, group; /* the outputs and the inputs that share a scale */
    bool symmetric;  /* every zero point lies in the middle */
    bool reordered;  /* the groups are not runs of inputs */
    bool zeros_less_one;
};

struct schemes {
    const char *method;     /* as vLLM spells it; NULL if the config has none */
    const char *path;       /* of the config */
    struct scheme fallback; /* for a module that nothing names */
    ARRAY(struct scheme) list;
    json_t *names; /* indices into `list`, by the name of a module or a class */
    ARRAY(struct scheme_rule *) rules;
};

/* The section of a model's config that tells of its quantization. It has no keys if none does. */
struct config schemes_section(struct config *model);

/* Fills `schemes`, which starts as `{0}`, from such a section, and refuses what we lack. */
void schemes_read(struct schemes *schemes, struct config *section);

/* The same from the file that AutoGPTQ or AutoAWQ once wrote, which need not name its method. */
void schemes_read_legacy(struct schemes *schemes, struct config *file);

/* CODING_NONE if the config is only about the cache. */
enum coding schemes_first_coding(const struct schemes *schemes);

/* Its own name counts first, then the first pattern that matches, and then its class. */
struct scheme schemes_find(const struct schemes *schemes, const char *module, struct error *error);

void schemes_free(struct schemes *schemes);

/* For the readers of each method: */

/* The pattern is matched at the start of a name. One that `overrules` counts even before names. */
void schemes_add_pattern(struct schemes *schemes, struct config *config, const char *pattern,
                         struct scheme scheme, bool overrules);
void schemes_add_name(struct schemes *schemes, const char *name, struct scheme scheme);

/* A size of group, where -1 stands for all the inputs. */
int scheme_group_or(struct config *config, const char *key, int fallback);

/* Sets `rows` and `group` from a list of those two. */
void scheme_read_block(struct scheme *scheme, struct config *config, const char *key);

enum coding scheme_integer_coding(struct config *config, const char *key);

void schemes_read_compressed_tensors(struct schemes *schemes, struct config *config);
