/* The tokenizers and chat templates of adapters. Trainers save a copy beside nearly every adapter,
 * so those whose files are equal share one, with the model too. For one thread at a time. */
#pragma once

#include <sys/queue.h>

#include "api/api.h"
#include "api/lora/files.h"

struct lora_text {
    struct tokenizer *tokenizer;    /* NULL if the model has none */
    struct chat_template *template; /* likewise */
    struct lora_text_files files;

    /* For text.c alone. */
    struct lora_texts *all;
    struct lora_text *lender; /* owns the tokenizer; NULL if this does */
    size_t bytes;
    int holders;
    LIST_ENTRY(lora_text) link;
};

/* `folder` is where the model's own came from. */
struct lora_texts *lora_texts_create(const struct api *model, const char *folder,
                                     struct error *error);

/* Every text must have been released. */
void lora_texts_free(struct lora_texts *texts);

/* What an adapter's folder brings, and the model's for the rest. `files` gets that folder's
 * digests.
 */
struct lora_text *lora_texts_hold(struct lora_texts *texts, const char *folder,
                                  struct lora_text_files *files, struct error *error);
void lora_text_release(struct lora_text *text);

/* Roughly the memory beyond the model's that all take (any thread may ask), and that one needs. */
size_t lora_texts_bytes(const struct lora_texts *texts);
size_t lora_text_bytes(const struct lora_text *text);

/* The part of that which falls to each of its holders. */
size_t lora_text_share(const struct lora_text *text);
