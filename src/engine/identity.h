/* Tells whether two processes have the same model. It guards against mistakes, not against a peer
 * that lies, so the hash is one that keeps up with the disk. */
#pragma once

#include "plan/plan.h"

enum {
    IDENTITY_SIZE = 16
};

/* Digests of the ops with their settings, and of the weights. */
struct identity {
    unsigned char layout[IDENTITY_SIZE], weights[IDENTITY_SIZE];
};

#define EVERY_LAYER ((struct columns){0, MAX_LAYERS})

/* Reads every weight of those layers, which may be none. The head counts with the last layer,
 * and towers only with EVERY_LAYER. */
bool identity_of(const struct plan *whole, struct columns layers, struct identity *identity,
                 struct error *error);

/* "other weights" and the like, or NULL if they are equal. */
const char *identity_difference(const struct identity *a, const struct identity *b);
