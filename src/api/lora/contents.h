/* A version of an adapter while it is in memory. For the loader's thread. */
#pragma once

#include "api/lora/text.h"
#include "engine/adapter.h"

/* Where a version comes from, and what it must turn out to be. */
struct lora_source {
    char *name, *folder;
    const char *within;           /* --lora-dir, if it was found there; otherwise NULL */
    struct lora_digest signature; /* that it was found with */

    bool was_loaded;
    struct lora_digest weights, text; /* as of the first load */
};

struct lora_contents {
    struct api api; /* the model's, but for what the adapter changes */
    const char *name;
    struct lora_text *text;
    struct lora_text_files text_files;
    struct lora_digest signature; /* before anything was read */
};

/* Reads all but the weights, whose size is then known. `source` must outlive any use of the api. */
struct lora_contents *lora_contents_open(const struct lora_source *source, const struct api *model,
                                         struct lora_texts *texts, struct error *error);

/* Reads the weights. The first load notes in `source` what it has read, and later ones fail unless
 * they read the same. */
bool lora_contents_load(struct lora_contents *contents, struct lora_source *source,
                        struct error *error);

void lora_contents_free(struct lora_contents *contents);
