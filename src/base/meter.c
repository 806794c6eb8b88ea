/* Draws the bar of a job. */
#include "base/meter.h"

#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/str.h"

enum {
    BAR_WIDTH = 20,
    DEFAULT_COLUMNS = 80,
};

static const double seconds_between_bars = 0.1;
static const double seconds_between_lines = 10;

static void append_figures(struct buffer *line, const struct meter *meter)
{
    const double rate = (double)(meter->done - meter->skipped) / (meter->shown - meter->started);
    buffer_format(line, "%lld", (long long)(meter->done / meter->unit_size));
    if (meter->total > 0)
        buffer_format(line, " of %lld", (long long)(meter->total / meter->unit_size));
    buffer_format(line, " %s", meter->unit);
    if (!(rate > 0))
        return;

    buffer_format(line, ", %.2f a second", rate / (double)meter->unit_size);
    if (meter->done < meter->total) {
        const long long left = (long long)fmin((double)(meter->total - meter->done) / rate, 1e9);
        buffer_format(line, ", %lld:%02lld:%02lld left", left / 3600, left / 60 % 60, left % 60);
    }
}

static void show(struct meter *meter)
{
    if (meter->hidden)
        return;
    meter->shown = clock_seconds();
    struct buffer line = {0};
    if (meter->on_terminal && meter->total > 0) {
        buffer_append_byte(&line, '[');
        for (int i = 1; i <= BAR_WIDTH; i++)
            buffer_append_byte(
                &line, (double)meter->done / (double)meter->total * BAR_WIDTH >= i ? '#' : '.');
        buffer_append(&line, STR("] "));
    }
    append_figures(&line, meter);

    /* A line that wrapped could not be drawn over, so it is cut to the terminal's width. */
    struct winsize window = {0};
    if (meter->on_terminal && ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0)
        fprintf(stderr, "\r%.*s\033[K", (window.ws_col ? window.ws_col : DEFAULT_COLUMNS) - 1,
                line.data);
    else
        log_info("%s", line.data);
    buffer_free(&line);
}

struct meter meter_start(const char *unit, int64_t total)
{
    const double now = clock_seconds();
    return (struct meter){.unit = unit,
                          .unit_size = 1,
                          .total = total,
                          .on_terminal = isatty(STDERR_FILENO),
                          .started = now,
                          .shown = now};
}

void meter_update(struct meter *meter)
{
    const double interval = meter->on_terminal ? seconds_between_bars : seconds_between_lines;
    if (clock_seconds() - meter->shown >= interval)
        show(meter);
}

void meter_end(struct meter *meter)
{
    show(meter);
    if (meter->on_terminal && !meter->hidden)
        fputc('\n', stderr);
}
