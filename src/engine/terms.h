/* What a server tells a peer of its model, before one takes the other's keys and values. */
#pragma once

#include "engine/runner.h"
#include "transfer/protocol.h"

/* Reads the weights, to digest them. */
bool terms_write(struct terms *terms, const struct runner *runner,
                 const struct engine_options *options, struct error *error);
