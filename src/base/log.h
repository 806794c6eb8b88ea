/* The log: one line an event, on standard error, from any thread. */
#pragma once

#include "base/error.h"

enum log_level {
    LOG_INFO,
    LOG_WARNING,
    LOG_ERROR,
};

/* Lines below `level` are dropped. */
void log_set_level(enum log_level level);

/* The calling thread's lines then name that rank. */
void log_set_rank(int rank);

/* Control characters become '?', so a user's text cannot forge a line. */
void log_line(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_ERROR, __VA_ARGS__)
