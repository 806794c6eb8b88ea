/* Names an adapter by what it computes, whatever its files are called or how they are laid out. */
#pragma once

#include "engine/adapter.h"
#include "plan/adapt.h"

/* Reads every weight that is used, and fails for one that is infinite or NaN. */
bool adapter_digest(const struct adaptation *adaptation, unsigned char digest[ADAPTER_DIGEST_SIZE],
                    struct error *error);
