/* Writes log lines. */
#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "base/str.h"

static _Atomic enum log_level lowest_level = LOG_INFO;

static _Thread_local char rank_label[32];

void log_set_rank(int rank)
{
    snprintf(rank_label, sizeof rank_label, "rank %d: ", rank);
}

void log_set_level(enum log_level level)
{
    lowest_level = level;
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const names[] = {"INFO", "WARNING", "ERROR"};
    if (level < lowest_level)
        return;

    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    str_make_printable(message);

    char stamp[32];
    struct tm local;
    time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%m-%d %H:%M:%S", localtime_r(&now, &local));
    fprintf(stderr, "%s %s %s%s\n", names[level], stamp, rank_label, message);
}
