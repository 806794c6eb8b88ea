/* A model's towers, each on a back end of its own in the server's process, whatever ranks there
 * are. They work in short goes, between the language model's steps. For the engine's thread. */
#pragma once

#include "engine/embeddings.h"
#include "engine/runner.h"

/* Once the language model is loaded; the towers take their memory from what that has left. They
 * then are `runner->towers`, unless the plan has none. */
bool towers_load(struct runner *runner, const struct engine_options *options, struct error *error);
void towers_free(struct towers *towers);

void towers_log_sizes(const struct towers *towers);

/* Any thread may call these three. The first may give NULL. */
const struct backend *towers_backend(const struct towers *towers, enum tower_kind kind);
int towers_max_picture_tokens(const struct towers *towers);
size_t towers_cache_bytes(const struct towers *towers);

/* An entry that is not whole, and what it is to be made of. */
struct tower_order {
    struct embedding *embedding; /* NULL for no order */
    const struct media_item *item;
    const struct adapter *adapter; /* or NULL */
};

/* Works on the entry's next few pieces, until they are done or clock_seconds reaches the deadline,
 * and keeps no pointer from the order. A later call goes on from there; but one for another entry
 * of the same tower loses what was begun. */
void towers_advance(struct towers *towers, struct tower_order order, double deadline);
bool towers_have_begun(const struct towers *towers, struct tower_order order);

/* Drops any unfinished piece, and gives back its memory. */
void towers_rest(struct towers *towers);

/* As backend_check. */
bool towers_check(const struct towers *towers, struct error *error);

/* How much of a GPU's spare memory to keep from the KV cache, for the towers of its model. */
size_t towers_wanted_memory(const struct backend *backend, size_t spare_memory);
