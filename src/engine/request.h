/* What the engine refuses to run. */
#pragma once

#include "engine/engine.h"

/* Gives the errors of engine_submit. */
bool request_check(const struct engine *engine, const struct engine_request *request,
                   struct error *error);

bool request_stops_at(const struct engine_request *request, int32_t token);
