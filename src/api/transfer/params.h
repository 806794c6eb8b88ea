/* `kv_transfer_params`, by which a router asks one server to prefill and another to decode. */
#pragma once

#include "api/api.h"

/* Starts as `{0}`, which asks for nothing. */
struct transfer_params {
    bool lends, borrows;
    struct lease lease; /* where to borrow; or, to lend, only the secret */
};

/* Reads a request's, which may be NULL, and checks it against the server's role. */
bool transfer_params_read(struct transfer_params *params, const struct api *api,
                          const json_t *given, struct error *error);

/* Reads what a prefill server has answered with. The ticket is for EVERY_PROMPT. */
bool transfer_params_read_lease(struct lease *lease, const json_t *given, struct error *error);

/* Appends the member of an answer that lends. */
void transfer_params_write(const struct transfer_params *params, const struct api *api,
                           size_t prompt_tokens, struct buffer *out);
