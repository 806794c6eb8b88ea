/* The engine's state in Prometheus' text format, under vLLM's names. */
#pragma once

#include "api/api.h"

void metrics_write(const struct api *api, struct buffer *out);
