/* Errors are values. A call that can fail takes a `struct error *` last, returns false or NULL on
 * failure, and leaves the cause there. The first error sticks: later ones do not replace it. */
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

enum error_kind {
    ERROR_NONE,
    ERROR_MALFORMED,   /* input of the wrong syntax or type */
    ERROR_INVALID,     /* well-formed input whose value cannot be used */
    ERROR_NOT_FOUND,   /* a named thing does not exist */
    ERROR_UNSUPPORTED, /* valid elsewhere, but not built here */
    ERROR_TOO_LARGE,   /* past a stated limit of size */
    ERROR_OVERLOADED,  /* past a stated limit of load, or short of memory; try again later */
    ERROR_DENIED,      /* the caller has not shown that it may ask */
    ERROR_UNAVAILABLE, /* shutting down; try elsewhere */
    ERROR_SYSTEM,      /* the operating system or the network failed */
};

/* Starts as `{0}`, and owns no memory. */
struct error {
    enum error_kind kind;
    char field[64];    /* the request field at fault, or empty */
    char message[768]; /* one line of UTF-8 that names the cause */
};

/* Records an error unless one is there already. Control characters and broken UTF-8 become '?'. */
void error_set(struct error *error, enum error_kind kind, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* The same as an expression that is false, for `return error_fail(...)`. */
#define error_fail(...) (error_set(__VA_ARGS__), false)

/* Puts "<context>: " before the message, for instance the name of the file being read. */
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* Whether the same input may work at another time. */
bool error_is_passing(const struct error *error);

/* For the end of work in libraries that report a lack of memory or of descriptors as a fault of
 * their input. The thread cleared errno before it. If that now tells of such a lack, an error that
 * blames the input says so, and becomes ERROR_OVERLOADED. */
void error_suspect_shortage(struct error *error);

/* Names the request field at fault, unless one is named already. */
void error_name_field(struct error *error, const char *field);
