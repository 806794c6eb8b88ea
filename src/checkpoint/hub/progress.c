/* Draws the progress bar. */
#include "checkpoint/hub/progress.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/str.h"

enum {
    SMALLEST_SHOWN = 1000000, /* bytes */
    DEFAULT_COLUMNS = 80,
    WIDEST_BAR = 40,
};

static const double seconds_between_bars = 0.1;
static const double seconds_between_lines = 10;

static void append_figures(struct buffer *line, const struct progress *progress, int64_t done)
{
    const double elapsed = MAX_OF(clock_seconds() - progress->started, 1e-3);
    const double rate = (double)MAX_OF(done - progress->resumed_at, 0) / elapsed;
    buffer_format(line, "%3d%% of %.1f MB, %5.1f MB/s",
                  (int)(100 * (double)done / (double)progress->total),
                  (double)progress->total / 1e6, rate / 1e6);
    if (rate > 0 && done < progress->total) {
        const int left = (int)MIN_OF((double)(progress->total - done) / rate, 999 * 60);
        buffer_format(line, ", %d:%02d left", left / 60, left % 60);
    }
}

/* A line that wrapped could not be drawn over, so it is cut to the terminal's width. */
static void draw_bar(const struct progress *progress, int64_t done)
{
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    const int columns = (window.ws_col ? window.ws_col : DEFAULT_COLUMNS) - 1;
    const int taken =
        (int)(strlen(progress->name) + sizeof " [] 100% of 10000.0 MB, 100.0 MB/s, 10:00 left");
    const int width = MIN_OF(columns - taken, WIDEST_BAR);

    struct buffer line = {0};
    buffer_format(&line, "%s %s", progress->name, width > 0 ? "[" : "");
    for (int i = 1; i <= width; i++)
        buffer_append_byte(&line, (double)done / (double)progress->total * width >= i ? '#' : '.');
    buffer_format(&line, "%s", width > 0 ? "] " : "");
    append_figures(&line, progress, done);
    str_make_printable(line.data);
    fprintf(stderr, "\r%.*s\033[K", columns, line.data);
    buffer_free(&line);
}

static void log_figures(const struct progress *progress, int64_t done)
{
    struct buffer figures = {0};
    append_figures(&figures, progress, done);
    log_info("downloading %s: %s", progress->name, figures.data);
    buffer_free(&figures);
}

static void show(struct progress *progress, int64_t done)
{
    progress->shown = clock_seconds();
    if (progress->on_terminal)
        draw_bar(progress, done);
    else
        log_figures(progress, done);
}

void progress_start(struct progress *progress)
{
    progress->hidden |= progress->total < SMALLEST_SHOWN;
    progress->on_terminal = isatty(STDERR_FILENO);
    progress->started = clock_seconds();
    if (!progress->hidden)
        show(progress, progress->resumed_at);
}

void progress_update(struct progress *progress, int64_t done)
{
    const double interval = progress->on_terminal ? seconds_between_bars : seconds_between_lines;
    if (!progress->hidden && clock_seconds() - progress->shown >= interval)
        show(progress, done);
}

void progress_end(struct progress *progress, int64_t done)
{
    if (progress->hidden || !progress->on_terminal)
        return;
    draw_bar(progress, done);
    fputc('\n', stderr);
}
