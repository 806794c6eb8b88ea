/* Formats error messages. */
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/str.h"

void error_set(struct error *error, enum error_kind kind, const char *format, ...)
{
    if (error->kind != ERROR_NONE)
        return;

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);

    str_make_printable(error->message);
    error->kind = kind;
}

void error_prefix(struct error *error, const char *format, ...)
{
    char context[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);

    const struct error inner = *error;
    error->kind = ERROR_NONE;
    error_set(error, inner.kind, "%s: %s", context, inner.message);
}

bool error_is_passing(const struct error *error)
{
    return error->kind == ERROR_OVERLOADED || error->kind == ERROR_UNAVAILABLE ||
           error->kind == ERROR_SYSTEM;
}

void error_suspect_shortage(struct error *error)
{
    const int cause = errno;
    const bool is_shortage = cause == ENOMEM || cause == EMFILE || cause == ENFILE;
    if (!is_shortage || error->kind == ERROR_NONE || error_is_passing(error))
        return;
    error->kind = ERROR_OVERLOADED;
    error_prefix(error, "the system ran short (%s), which may be the cause", strerror(cause));
}

void error_name_field(struct error *error, const char *field)
{
    if (error->field[0] != '\0')
        return;
    snprintf(error->field, sizeof error->field, "%s", field);
    str_make_printable(error->field);
}
