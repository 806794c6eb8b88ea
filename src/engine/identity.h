/* Tells whether two processes have the same model, without reading all of it. */
#pragma once

#include "plan/plan.h"

enum {
    IDENTITY_SIZE = 32
};

/* SHA-256 of the ops with their settings, and of some numbers from every tensor. Two checkpoints
 * that differ only in a few rows of a matrix can pass for one. */
struct identity {
    unsigned char layout[IDENTITY_SIZE], weights[IDENTITY_SIZE];
};

bool identity_of(const struct plan *whole, struct identity *identity, struct error *error);

/* "other weights" and the like, or NULL if they are equal. */
const char *identity_difference(const struct identity *a, const struct identity *b);
