/* What the Python package asks beyond the HTTP interface. It ships with the library, so these
 * shapes may change in any release.
 *
 * ENDPOINT_OFFLINE takes the fields of /v1/completions and one prompt: a `prompt`, with URLs in
 * `multi_modal_data`, or `messages`. As in vLLM's offline interface, `max_tokens` is cut to the
 * room in the context, and a chat's answer stays plain text. The answer is a line of JSON for each
 * part of each choice, whether it streams or not. A logprob of minus infinity is left out.
 *
 * On the other endpoints, an offline call adds the rendered `prompt` to /tokenize, and the inputs'
 * `token_ids` to vectors and scores. */
#pragma once

#include "api/api.h"

/* Appends JSON with the model's task, its sampling defaults, and the rate at which it hears or 0.
 */
void offline_write_model(const struct api *api, struct buffer *out);

/* Appends JSON with every token's spelling, the special ids, the special tokens by role, and the
 * default chat template. All are missing with skip_tokenizer. */
void offline_write_vocabulary(const struct api *api, struct buffer *out);
