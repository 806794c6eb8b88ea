/* One prompt on its way into a rank's cache, from whichever ranks of the lender have its heads. */
#pragma once

#include "cluster/fabric.h"
#include "transfer/piece.h"

struct pull {
    const struct store *store;
    struct ticket ticket;
    struct holding *holding;
    ARRAY(struct source *) sources;
    size_t missing; /* bytes */
    double started; /* clock_seconds */
    struct port_receipt receipt;
};

/* `rest` is what follows the order. */
struct pull *pull_start(const struct store *store, struct fabric *fabric,
                        const struct port_order *order, struct str rest);

/* Takes an answer whose header is `piece`, and asks for more. */
void pull_accept(struct pull *pull, const struct piece *piece, struct str answer);

/* Whether all has come, or the receipt has the cause of a failure. */
bool pull_has_ended(struct pull *pull, double timeout_seconds);

void pull_free(struct pull *pull);
