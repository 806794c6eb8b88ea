/* The adapters that requests may name, and the pool that keeps some of them in memory. A name
 * stands for one version at a time, and a version always computes the same, however often it is
 * evicted and loaded again. Any thread may call. */
#pragma once

#include "api/answer/generation.h"

/* Loads each of the options' modules once. `model` must be complete but for its `lora`. */
struct lora *lora_create(const struct api *model, const struct api_options *options,
                         const char *tokenizer_folder, struct error *error);

/* Every claim must have been freed. Waits for cancelled generations and downloads to end. */
void lora_free(struct lora *lora);

/* A request's place in line for a version and then, until it is freed, a pin that keeps the version
 * in memory. One thread at a time may use a claim. */
struct lora_claim;

/* NULL if no adapter has the name. Looks at the files under --lora-dir, but never waits for a load:
 * unless the claim is settled at once, the waker (which may be `{0}`) is called when it is. */
struct lora_claim *lora_claim(struct lora *lora, struct str name, struct waker waker);

bool lora_claim_is_settled(const struct lora_claim *claim);

/* Waits until the claim is settled, and gives the api that answers as the adapter. The error is
 * ERROR_UNAVAILABLE if files under --lora-dir changed meanwhile, so that a new claim may do better.
 */
const struct api *lora_claim_api(const struct lora_claim *claim, struct error *error);

/* The waker is not called after this returns. */
void lora_claim_free(struct lora_claim *claim);

/* One more pin on a version that has one, for work that may outlast the claim. */
void lora_pin(struct lora_version *version);
void lora_unpin(struct lora_version *version);

/* Changes how many of a pinned version's samples wait in the engine, and how many run there. */
void lora_count_samples(struct lora_version *version, int waiting, int running);

/* Appends an entry of /v1/models for each name that is registered, and for each adapter under
 * --lora-dir that is in memory. */
void lora_write_models(struct lora *lora, struct buffer *out);

/* Whether there is a --lora-dir, whose adapters need not be listed to be asked. */
bool lora_has_folder(const struct lora *lora);

struct lora_stats {
    int resident;
    size_t resident_bytes;
    uint64_t loads, evictions;
    int waiting_requests; /* for a load */
    int most_in_step;
    struct buffer running, waiting; /* names, with commas between; the caller frees them */
};

struct lora_stats lora_stats(struct lora *lora);
