/* /v1/load_lora_adapter and /v1/unload_lora_adapter. A load has steps between which it waits: for a
 * download, and for the pool. One thread at a time may use an update. */
#pragma once

#include "api/lora/lora.h"

/* Appends the text of the answer. */
bool lora_update_unload(struct lora *lora, const struct fields *fields, struct buffer *answer,
                        struct error *error);

struct lora_update;

/* The waker is called whenever a step has become due, which may be before this returns. */
struct lora_update *lora_update_start(struct lora *lora, const struct fields *fields,
                                      struct waker waker, struct error *error);

bool lora_update_is_due(const struct lora_update *update);

/* Takes the step that is due. The last one appends the text of the answer. */
bool lora_update_advance(struct lora_update *update, struct buffer *answer, struct error *error);

/* An update that has not taken its last step changes no name. The waker is not called after this.
 */
void lora_update_free(struct lora_update *update);
