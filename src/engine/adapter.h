/* A LoRA adapter, checked against one engine's model and read for its back end. Opening and loading
 * take time, and any thread may do them while the engine runs. A loaded adapter never changes. */
#pragma once

#include "engine/engine.h"

enum {
    ADAPTER_DIGEST_SIZE = 32
};

struct adapter {
    int vocab_size; /* of its requests; it may be above or below the model's */
    size_t bytes;   /* that its weights take once they are loaded */

    /* Once checked: SHA-256 of all that decides what it computes. It keys the prefix cache. */
    unsigned char digest[ADAPTER_DIGEST_SIZE];

    /* For the engine alone. */
    struct backend_adapter *weights;
    struct backend_adapter *tower_weights[TOWER_KINDS]; /* NULL where it changes nothing */
    struct adapter_source *source;
    const struct runner *runner;
    _Atomic int holders;
};

/* For keys: the digest of a request's adapter, or zeros if that is NULL. */
static inline const unsigned char *adapter_key(const struct adapter *adapter)
{
    static const unsigned char none[ADAPTER_DIGEST_SIZE];
    return adapter ? adapter->digest : none;
}

/* Reads a folder that PEFT saved: adapter_config.json, adapter_model.safetensors or .bin, and any
 * new_embeddings.safetensors or .bin. Keeps no weights yet. Errors begin with the file's path. The
 * engine must have `enable_lora`, and must outlive the adapter. */
struct adapter *adapter_open(const struct engine *engine, const char *folder, struct error *error);

/* Makes the digest and refuses weights that are not finite, in a few kilobytes of memory. */
bool adapter_check(struct adapter *adapter, struct error *error);

/* Reads a checked adapter's weights and closes the files. Fails if they have changed since they
 * were opened. */
bool adapter_load(struct adapter *adapter, struct error *error);

/* Opening gives one hold, and the engine takes its own for each sample. The last release frees. */
struct adapter *adapter_hold(struct adapter *adapter);
void adapter_release(struct adapter *adapter);
