/* For --prefill-url: a thread that has other servers prefill our prompts, as a router would. Any
 * thread may call, and no call waits. */
#pragma once

#include "api/api.h"

struct prefill *prefill_create(struct engine *engine, const struct prefill_options *options,
                               double timeout_seconds, struct error *error);
void prefill_free(struct prefill *prefill);

/* For a request that borrows, and that the engine has under `id`. Unless it is cancelled, this ends
 * in engine_borrow. */
void prefill_ask(const struct api *api, uint64_t id, const struct engine_request *request,
                 json_t *chat);
void prefill_cancel(struct prefill *prefill, uint64_t id);
