/* An adapter's folder as PEFT saves it: its tensors, sorted by module and role. It knows nothing of
 * the model. One thread at a time. */
#pragma once

#include <sys/stat.h>

#include "checkpoint/adapter_config.h"
#include "checkpoint/checkpoint.h"

enum role {
    ROLE_A, /* [rank][inputs] */
    ROLE_B, /* [outputs][rank] */
    ROLE_B_BIAS,
    ROLE_EMBEDDING_A, /* [rank][rows] */
    ROLE_EMBEDDING_B, /* [width][rank] */
    ROLE_MAGNITUDE,   /* DoRA's */
    ROLE_TOKENS,      /* rows that replace those of the trainable tokens */
    ROLE_OWN_WEIGHT,  /* replaces the module's alone */
    ROLE_BASE_WEIGHT, /* replaces the model's, and so that of a tied module too */
    ROLE_BIAS,
    ROLES,
};

struct adapter_module {
    const char *path; /* as PEFT knew it */
    struct module_settings settings;
    struct tensor *tensors[ROLES]; /* NULL where the adapter has none */
};

struct adapter_file {
    const char *path;
    int descriptor;
    struct stat status; /* when it was opened */
};

struct adapter_files {
    struct arena arena;
    struct adapter_config *config;
    ARRAY(struct adapter_file) files; /* the first holds all but the new rows */
    tensor_array tensors;             /* those that nothing else supersedes are not `used` yet */
    ARRAY(struct adapter_module) modules;
    json_t *indices;                         /* into `modules`, by short name */
    bool has_old_names;                      /* for Mixtral's mixture */
    struct tensor *new_inputs, *new_outputs; /* of vLLM's new_embeddings; or NULL */
};

/* Reads the config and the tables of the tensors into a zeroed struct. Free it even on failure. */
bool adapter_files_open(struct adapter_files *files, const char *folder, struct error *error);
void adapter_files_free(struct adapter_files *files);

/* A module's name without the wrappers around the model, such as "model.". Those differ between a
 * checkpoint and the class that an adapter was trained on. */
const char *adapter_short_name(const char *module);

/* By any of its names. A module that the adapter does not have comes back with no tensors, and
 * named as the adapter would name it. */
struct adapter_module adapter_files_find(struct adapter_files *files, const char *module);

/* Fails if a file has been written to since it was opened. */
bool adapter_files_check_unchanged(const struct adapter_files *files, struct error *error);
