/* The custom_ids of a batch, by their digests, so that an id costs the same whatever its length. */
#pragma once

#include "base/str.h"

/* The first half of a SHA-256. */
struct digest {
    uint64_t words[2];
};

struct digest batch_digest(struct str text);

struct batch_id {
    struct digest key;
    int64_t line;     /* of the input that has used it, or 0 */
    uint64_t request; /* the fingerprint of the request that an earlier run answered, or 0 */
};

/* Starts as `{0}`. */
struct batch_ids {
    struct batch_id *entries;
    size_t count, capacity;
};

/* The id's entry, which is added if it is new. Valid until the next call. */
struct batch_id *batch_ids_get(struct batch_ids *ids, struct str custom_id);

void batch_ids_free(struct batch_ids *ids);
