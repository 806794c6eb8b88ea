/* Maps errors to vLLM's statuses and error body. */
#include "api/errors.h"

#include "api/emit.h"
#include "base/log.h"

/* What is not supported gets a 400, not a 501: clients retry a 5xx, and no retry would help. */
static const struct {
    int status;
    const char *type;
} classes[] = {
    [ERROR_NONE] = {500, "InternalServerError"},
    [ERROR_MALFORMED] = {400, "Bad Request"},
    [ERROR_INVALID] = {400, "BadRequestError"},
    [ERROR_NOT_FOUND] = {404, "NotFoundError"},
    [ERROR_UNSUPPORTED] = {400, "BadRequestError"},
    [ERROR_TOO_LARGE] = {413, "RequestTooLargeError"},
    [ERROR_OVERLOADED] = {429, "RateLimitError"},
    [ERROR_DENIED] = {401, NULL},
    [ERROR_UNAVAILABLE] = {503, "ServiceUnavailableError"},
    [ERROR_SYSTEM] = {500, "InternalServerError"},
};

void errors_blame(struct error *error, const char *field)
{
    const struct error rest = *error;
    error->kind = ERROR_NONE;
    error_set(error, rest.kind, "`%s` %s", field, rest.message);
    error_name_field(error, field);
}

void errors_set_not_finite(struct error *error)
{
    error_set(error, ERROR_SYSTEM,
              "The model's numbers are not finite: its weights hold NaN, or it overflows and needs "
              "--dtype float32.");
    log_error("a request failed. %s", error->message);
}

int errors_status(const struct error *error)
{
    return classes[error->kind].status;
}

void errors_write(const struct error *error, int status, struct buffer *out)
{
    /* vLLM's one error of another shape. */
    if (error->kind == ERROR_DENIED) {
        buffer_append(out, STR("{\"error\":\"Unauthorized\"}"));
        return;
    }

    emit_object(out, NULL);
    emit_object(out, "error");
    emit_string(out, "message", error->message);
    emit_string(out, "type", classes[error->kind].type);
    emit_string(out, "param", error->field[0] ? error->field : NULL);
    emit_int(out, "code", status);
    emit_object_end(out);
    emit_object_end(out);
}

void errors_write_events(const struct error *error, struct buffer *out)
{
    buffer_append(out, STR("data: "));
    errors_write(error, errors_status(error), out);
    buffer_append(out, STR("\n\ndata: [DONE]\n\n"));
}
