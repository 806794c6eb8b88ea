/* What the pickle of torch.save says: each tensor's name, and which part of which storage it is.
 * The storages' bytes lie elsewhere in the file. */
#pragma once

#include "checkpoint/pickle.h"
#include "checkpoint/torch_view.h"

/* Every element lies within the storage's stated size. */
struct state_entry {
    struct tensor tensor; /* its name, type and shape; `offset` counts from the storage's start */
    struct torch_view view;
    int64_t elements;
    const char *storage;  /* its key */
    int64_t storage_size; /* in bytes */
    int storage_item_size;
};

typedef ARRAY(struct state_entry) state_dict;

/* Reads a pickle of at most `size` bytes that holds one flat dict of tensors. Appends them, with
 * names that are UTF-8 and differ, and strings that live in `arena`. */
bool state_dict_load(FILE *file, uint64_t size, struct arena *arena, state_dict *entries,
                     struct error *error);

/* The text of a value that can be a storage's key, or NULL. */
const char *state_dict_key(const struct pickle_value *value);
