/* modules.json, in which sentence-transformers lists the parts of a model. */
#pragma once

#include "base/arena.h"
#include "checkpoint/config.h"

#define MODULES_FILE "modules.json"

enum {
    MAX_MODULES = 32
};

struct module {
    const char *type;   /* "Pooling" for a class of sentence-transformers; else the whole path */
    const char *folder; /* a plain name within the model's folder, or "" for that itself */
};

struct modules {
    int count; /* 0 if there is no such file */
    struct module items[MAX_MODULES];
};

/* Reads the file at `path`, if it exists. The texts live in the arena. */
bool modules_read(struct modules *modules, const char *path, struct arena *arena,
                  struct error *error);

/* Appends the folder that holds config.json and the tokenizer. It is the model's own, except in the
 * oldest files. */
bool modules_find_transformer(const char *folder, struct buffer *found, struct error *error);
