/* Reads the files that sentence-transformers saves beside a model, in their old and new forms. */
#pragma once

#include "checkpoint/pooler.h"

/* What they say beyond the pooler's own fields. */
struct sentence_files {
    bool has_pooling;
    bool normalizes;        /* at the very end, which is then left out of the stages */
    bool is_cross_encoder;  /* its modules give scores */
    struct config settings; /* config_sentence_transformers.json */
};

/* Whether the folder has them. False with an error if the system cannot tell. */
bool sentence_files_exist(const struct checkpoint *checkpoint, struct error *error);

/* Sets the pooler's modes, stages, length and prompts, and opens the stages' weights. A module or a
 * setting that we lack is refused by name. */
struct sentence_files sentence_files_read(struct pooler *pooler, struct checkpoint *checkpoint,
                                          struct error *error);
