/* The list of model families. */
#pragma once

#include "plan/describe.h"

/* The family that the config's `architectures` names, or NULL with an error that lists ours. */
const struct model_family *families_find(struct config *config);
