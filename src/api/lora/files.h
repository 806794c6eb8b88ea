/* The files of an adapter's folder: where they are, and whether they have changed. */
#pragma once

#include "base/str.h"

/* A SHA-256. */
struct lora_digest {
    unsigned char bytes[32];
};

static inline bool lora_digest_equal(const struct lora_digest *a, const struct lora_digest *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Digests the inodes, sizes and times of all the files that a load may read, and reads none. They
 * must be regular files and, unless `within` is NULL, lie inside that folder. */
bool lora_files_sign(const char *folder, const char *within, struct lora_digest *signature,
                     struct error *error);

/* Appends and signs the folder of the adapter that `name` leads to inside `within`. False, with no
 * word of why, if there is none, or if the name or a link leads outside. Where the system cannot
 * tell, the signature is one that no files have, so a load will look again. */
bool lora_files_find(const char *within, struct str name, struct buffer *folder,
                     struct lora_digest *signature);

/* Digests of contents. */
struct lora_text_files {
    bool any, has_tokenizer;
    bool has_pieces;              /* the tokenizer is a tokenizer.model */
    bool has_settings;            /* tokenizer_config.json */
    struct lora_digest tokenizer; /* of the files that tokenizer_load reads */
    struct lora_digest all;       /* of those, and all else about tokens and templates */
    size_t tokenizer_size, settings_size;
};

bool lora_files_digest_text(const char *folder, struct lora_text_files *files, struct error *error);
