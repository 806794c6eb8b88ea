/* What the parts behind lora.h share. One lock guards all that changes, and nobody holds it while
 * reading a file or freeing weights. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "api/lora/contents.h"
#include "api/lora/lora.h"
#include "checkpoint/hub/hub.h"

enum {
    MAX_LORA_NAME_SIZE = 1024
};

enum claim_kind {
    CLAIM_OF_REQUEST,
    CLAIM_OF_REGISTRATION,
};

struct lora_claim {
    struct lora_version *version;
    struct waker waker;
    enum claim_kind kind;

    _Atomic bool settled; /* it then has a pin or a failure */
    struct error failure;
    TAILQ_ENTRY(lora_claim) in_line;
};

struct lora_version {
    struct lora *lora;
    struct lora_source source; /* owns its texts */
    char *root;                /* the path or the Hub id, as it was given */
    const char *parent;

    int holders; /* each claim that has not settled or has failed, each pin, and the loader */
    int pins;
    bool listed;                    /* its name leads to it */
    bool condemned;                 /* a load waits for its room, so it gets no new claims */
    struct lora_contents *contents; /* NULL unless it is resident */
    TAILQ_HEAD(, lora_claim) line;
    _Atomic int waiting_samples, running_samples;

    LIST_ENTRY(lora_version) in_bucket;
    TAILQ_ENTRY(lora_version) in_names, in_resident, in_wanted;
};

TAILQ_HEAD(lora_versions, lora_version);

/* A hash table of the listed versions. */
struct lora_names {
    LIST_HEAD(lora_bucket, lora_version) * buckets;
    size_t count, bucket_count;
    struct lora_versions all; /* oldest first */
};

struct lora {
    const struct api *model;
    struct hub_request hub; /* all but the id */
    const char *folder;     /* --lora-dir, or NULL */
    int max_resident, most_in_step;
    size_t max_bytes;
    struct lora_texts *texts;
    pthread_t loader;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct lora_names names;
    struct lora_versions resident; /* least recently used first */
    struct lora_versions wanted;   /* those with a line, in order of its first claim */
    int resident_count, waiting_requests, downloads;
    size_t weight_bytes;
    uint64_t loads, evictions;
    bool stopping;
};

/* lora.c; these take the lock */

/* Why the module cannot be registered, as far as its name tells. */
bool lora_check_name(struct lora *lora, const char *name, bool replace, struct error *error);

/* Claims a new version of the module, whose files are in `folder`. No name leads to it yet. */
struct lora_claim *lora_claim_module(struct lora *lora, const struct lora_module *module,
                                     const char *folder, struct waker waker);

/* Waits for such a claim and, if its version has loaded, lists it. */
bool lora_register(struct lora_claim *claim, bool replace, struct error *error);

bool lora_unregister(struct lora *lora, struct str name, struct error *error);

/* Words a failure to load as vLLM does. `path` is NULL unless the adapter is being registered. */
void lora_blame_module(const char *name, const char *path, struct error *error);

/* names.c; the caller has the lock */

struct lora_version *lora_names_find(const struct lora_names *names, struct str name);
void lora_names_add(struct lora_names *names, struct lora_version *version);
void lora_names_remove(struct lora_names *names, struct lora_version *version);

/* claims.c; the caller has the lock */

struct lora_claim *lora_claims_add(struct lora_version *version, struct waker waker,
                                   enum claim_kind kind);

/* Settles all the claims in the version's line: with the failure, or with pins if that is NULL. */
void lora_claims_settle(struct lora_version *version, const struct error *failure);

/* If nothing needs the version any more, frees it or has the loader do so. */
void lora_claims_tidy(struct lora_version *version);

/* pool.c */

/* The loader's thread, for a `struct lora`. Once `stopping` is set it empties the pool, and ends.
 */
void *lora_pool_run(void *argument);
