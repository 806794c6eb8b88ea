/* What a server and its ranks say to each other. All are one version of this program, so structs go
 * as they lie.
 *
 * On CHANNEL_STEPS: the options; a report back; the limits; a report back. Then each step with a
 * handle for each chunk's adapter, and back the results from the last stage's first rank, and
 * an empty message from each of its others. Ranks that run ahead first get an empty message, and
 * get a step that is steered late once more, with its edits.
 * On CHANNEL_ADAPTERS: an adapter_order; if that loads, with a folder, and a receipt back.
 * On CHANNEL_TRANSFERS: what a desk and a port say, in transfer/protocol.h. */
#pragma once

#include "engine/adapter.h"
#include "engine/identity.h"
#include "engine/runner.h"

void orders_pack_options(const struct engine_options *options, struct buffer *bytes);

/* The options point into `bytes`, and into what this returns. */
json_t *orders_unpack_options(struct str bytes, struct engine_options *options);

struct share orders_share_of(const struct engine_options *options, int rank);

/* What a rank's copy of the model must agree in. Ranks that the server starts read its very files.
 */
bool orders_identify(const struct plan *whole, struct share share, struct identity *identity,
                     struct error *error);

struct rank_report {
    struct error error;
    struct identity identity;
    struct step_limits limits;
    char host[64], description[128];
    int process;
    size_t weight_bytes, buffer_bytes, cache_bytes, spare_memory; /* in the second report */
};

/* An address in the rank, which the server only hands back. */
struct adapter_handle {
    struct adapter *in_rank;
};

struct adapter_order {
    struct adapter_handle to_free; /* if this is empty, the order is to load */
    unsigned char digest[ADAPTER_DIGEST_SIZE];
};

struct adapter_receipt {
    struct error error;
    struct adapter_handle handle;
};
