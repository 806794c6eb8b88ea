/* Errors as a client sees them: this is the one place where a kind gets its HTTP status. */
#pragma once

#include "base/str.h"

/* Records "`field` <the rest>" and names the field. False, like error_fail. */
#define field_fail(error, kind, field, ...)                                                        \
    (error_set(error, kind, __VA_ARGS__), errors_blame(error, field), false)

/* Puts the field's name before a message that goes on from it, and names it as the one at fault. */
void errors_blame(struct error *error, const char *field);

/* For FINISH_ERROR. Logs it too, since it is the operator's to mend. */
void errors_set_not_finite(struct error *error);

int errors_status(const struct error *error);

/* Appends vLLM's error body. `status` is errors_status, unless HTTP has a more exact one. */
void errors_write(const struct error *error, int status, struct buffer *out);

/* Appends the events that end a stream with the error. */
void errors_write_events(const struct error *error, struct buffer *out);
