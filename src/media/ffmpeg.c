/* Runs ffmpeg or ffprobe on a stranger's file: with no other file in reach, with bounded time and
 * memory, and with its complaints turned into errors. */
#include "media/ffmpeg.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/child.h"
#include "base/clock.h"

/* By name, since ffmpeg cannot seek in what it takes for a pipe. */
#define INPUT "file:/proc/self/fd/0"

/* 512 MiB hold any frame. A few bytes of an index may claim far more. */
#define MAX_ALLOCATION "536870912"

enum {
    CHECK_MILLISECONDS = 20,
    LINE_SIZE = 256,
    MAX_GIB = 4, /* 8K at 10 bits needs about two */
};

enum complaint {
    FOREIGN_FORMAT,
    NO_TRACK,
    LARGE_PICTURE,
    CUT_SHORT,
    DAMAGE,
    MP3_GAP, /* which is also what files that were joined end to end have */
    COMPLAINT_COUNT
};

static const char *const complaint_phrases[COMPLAINT_COUNT] = {
    [FOREIGN_FORMAT] = "Format not on whitelist",
    [NO_TRACK] = "matches no streams",
    [LARGE_PICTURE] = "exceeds specified max pixel count",
    [CUT_SHORT] = "partial file|File ended prematurely",
    [DAMAGE] = ("Error while decoding stream|Decoding error|Error submitting packet to decoder|"
                "CRC mismatch|first byte of an EBML number"),
    [MP3_GAP] = "Header missing",
};

struct ffmpeg {
    struct ffmpeg_job job;
    pid_t pid;
    double deadline;
    int output, log; /* pipes; -1 after their ends */

    char unread[1 << 16];
    size_t unread_start, unread_end;

    char line[LINE_SIZE], last_line[LINE_SIZE];
    size_t line_size;
    bool complained[COMPLAINT_COUNT];
};

int ffmpeg_hold(struct str file, struct error *error)
{
    const int descriptor = memfd_create("media", MFD_CLOEXEC);
    size_t done = 0;
    while (descriptor >= 0 && done < file.size) {
        const ssize_t written = write(descriptor, file.data + done, file.size - done);
        if (written < 0)
            break;
        done += (size_t)written;
    }
    if (descriptor >= 0 && done == file.size)
        return descriptor;

    error_set(error, ERROR_SYSTEM, "cannot hold the file in memory: %s", strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

static void push_all(word_array *words, const char *const *more)
{
    for (; *more; more++)
        array_push(words, *more);
}

/* The demuxers that follow names in a file (concat, hls, dash, image2) are on no caller's list, and
 * mov follows none unless asked to. */
static word_array make_arguments(const struct ffmpeg_job *job, const char *max_pixels)
{
    word_array words = {0};
    push_all(&words, (const char *[]){job->program, "-loglevel", "repeat+error", NULL});
    push_all(&words, (const char *[]){"-protocol_whitelist", "file", NULL});
    push_all(&words, (const char *[]){"-format_whitelist", job->demuxers, NULL});
    push_all(&words, (const char *[]){"-max_pixels", max_pixels, NULL});
    push_all(&words, (const char *[]){"-max_alloc", MAX_ALLOCATION, NULL});
    push_all(&words, job->before);
    push_all(&words, (const char *[]){"-i", INPUT, NULL});
    push_all(&words, job->after);
    array_push(&words, NULL);
    return words;
}

/* Ours may hold keys, and FFREPORT would make the child write to disk. Debian's ffmpeg loads a
 * BLAS, which would reserve memory for each core. */
static word_array make_environment(void)
{
    word_array words = {0};
    array_push(&words, "OPENBLAS_NUM_THREADS=1");
    for (char **next = environ; *next; next++) {
        const struct str name = {*next, strcspn(*next, "=")};
        if (str_is_among(name, STR("PATH|LD_LIBRARY_PATH")))
            array_push(&words, *next);
    }
    array_push(&words, NULL);
    return words;
}

static int spawn(struct ffmpeg *child, int output, int log)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    const bool has_actions =
        posix_spawn_file_actions_adddup2(&actions, child->job.file, STDIN_FILENO) == 0 &&
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO) == 0 &&
        posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1) == 0;

    char max_pixels[16];
    snprintf(max_pixels, sizeof max_pixels, "%d", FFMPEG_MAX_PIXELS);
    word_array arguments = make_arguments(&child->job, max_pixels);
    word_array environment = make_environment();
    const int failure = has_actions
                            ? child_spawn(&child->pid, arguments.items, environment.items, &actions)
                            : ENOMEM;
    array_free(&arguments);
    array_free(&environment);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

/* posix_spawn cannot set limits, so they come while the child loads its libraries. A call fails
 * only if the child has ended, or has inherited a stricter limit. */
static void limit(pid_t pid)
{
    const rlim_t bytes = (rlim_t)MAX_GIB << 30;
    prlimit(pid, RLIMIT_DATA, &(struct rlimit){bytes, bytes}, NULL);
    prlimit(pid, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL);
}

static void close_pipe(int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static void release(struct ffmpeg *child)
{
    close_pipe(&child->output);
    close_pipe(&child->log);
    free(child);
}

struct ffmpeg *ffmpeg_start(struct ffmpeg_job job, struct error *error)
{
    struct ffmpeg *child = memory_alloc(1, sizeof *child);
    child->job = job;
    child->deadline = clock_seconds() + job.seconds;

    int output[2] = {-1, -1}, log[2] = {-1, -1};
    const bool has_pipes = pipe2(output, O_CLOEXEC) == 0 && pipe2(log, O_CLOEXEC) == 0;
    const int failure = has_pipes ? spawn(child, output[1], log[1]) : errno;
    child->output = output[0];
    child->log = log[0];
    close_pipe(&output[1]);
    close_pipe(&log[1]);
    if (!failure) {
        limit(child->pid);
        return child;
    }

    if (failure == ENOENT)
        error_set(error, ERROR_UNSUPPORTED,
                  "reading this file needs the %s program; install ffmpeg on the server",
                  job.program);
    else
        error_set(error, ERROR_SYSTEM, "cannot start %s: %s", job.program, strerror(failure));
    release(child);
    return NULL;
}

/* Keeps the line without what means nothing to a user: "[h264 @ 0x55d0] ", and the input's name. */
static void end_log_line(struct ffmpeg *child)
{
    child->line[child->line_size] = 0;
    child->line_size = 0;
    for (int i = 0; i < COMPLAINT_COUNT; i++) {
        for (struct str phrases = str_from(complaint_phrases[i]); phrases.size > 0;)
            child->complained[i] |=
                str_find(str_from(child->line), str_next_choice(&phrases)) != STR_NOT_FOUND;
    }

    const char *text = child->line;
    for (const char *end; *text == '[' && (end = strstr(text, "] "));)
        text = end + 2;
    if (str_starts_with(str_from(text), STR(INPUT ": ")))
        text += strlen(INPUT ": ");
    if (*text)
        snprintf(child->last_line, sizeof child->last_line, "%s", text);
}

/* From a pipe that is ready. */
static size_t take(int *descriptor, char *bytes, size_t size)
{
    const ssize_t got = read(*descriptor, bytes, size);
    if (got <= 0)
        close_pipe(descriptor);
    return got > 0 ? (size_t)got : 0;
}

static void read_log(struct ffmpeg *child)
{
    char bytes[4096];
    const size_t size = take(&child->log, bytes, sizeof bytes);
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] == '\n')
            end_log_line(child);
        else if (child->line_size + 1 < sizeof child->line)
            child->line[child->line_size++] = bytes[i];
    }
}

static bool is_cancelled(const struct ffmpeg *child)
{
    return child->job.cancelled && atomic_load(child->job.cancelled);
}

static bool must_stop(const struct ffmpeg *child)
{
    return is_cancelled(child) || clock_seconds() > child->deadline;
}

/* Waits until there is unread output. False once both pipes have ended, or the child must stop. */
static bool await_output(struct ffmpeg *child)
{
    while (child->unread_start == child->unread_end) {
        if ((child->output < 0 && child->log < 0) || must_stop(child))
            return false;
        struct pollfd pipes[] = {{child->output, POLLIN}, {child->log, POLLIN}};
        poll(pipes, COUNT_OF(pipes), CHECK_MILLISECONDS);
        if (pipes[1].revents)
            read_log(child);
        if (pipes[0].revents) {
            child->unread_start = 0;
            child->unread_end = take(&child->output, child->unread, sizeof child->unread);
        }
    }
    return true;
}

size_t ffmpeg_read(struct ffmpeg *child, void *bytes, size_t size)
{
    size_t done = 0;
    while (done < size && await_output(child)) {
        const size_t piece = MIN_OF(size - done, child->unread_end - child->unread_start);
        memcpy((char *)bytes + done, child->unread + child->unread_start, piece);
        child->unread_start += piece;
        done += piece;
    }
    return done;
}

bool ffmpeg_read_line(struct ffmpeg *child, char *line, size_t size)
{
    for (size_t length = 0; await_output(child);) {
        const char next = child->unread[child->unread_start++];
        if (next == '\n') {
            line[length] = 0;
            return true;
        }
        if (length + 1 < size)
            line[length++] = next;
    }
    return false;
}

bool ffmpeg_check_pictures(const struct ffmpeg *child, struct error *error)
{
    return !child->complained[LARGE_PICTURE] ||
           error_fail(error, ERROR_TOO_LARGE, "a frame has over %d pixels", FFMPEG_MAX_PIXELS);
}

void ffmpeg_abandon(struct ffmpeg *child)
{
    kill(child->pid, SIGKILL);
    while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    release(child);
}

static void explain_stop(const struct ffmpeg *child, struct error *error)
{
    if (is_cancelled(child))
        error_set(error, ERROR_UNAVAILABLE, "decoding was cancelled");
    else
        error_set(error, ERROR_TOO_LARGE, "decoding takes over %d seconds", child->job.seconds);
}

static void explain_status(const struct ffmpeg *child, int status, struct error *error)
{
    const struct ffmpeg_job *job = &child->job;
    if (child->complained[FOREIGN_FORMAT])
        error_set(error, ERROR_UNSUPPORTED, "the file is not %s", job->expected);
    else if (child->complained[NO_TRACK])
        error_set(error, ERROR_INVALID, "the file has no sound track");
    else if (child->complained[LARGE_PICTURE])
        ffmpeg_check_pictures(child, error);
    else if (WIFSIGNALED(status))
        error_set(error, ERROR_INVALID, "%s ended with signal %d while reading the file",
                  job->program, WTERMSIG(status));
    else
        error_set(error, ERROR_INVALID, "the file is damaged, or is not %s (%s: %s)", job->expected,
                  job->program, child->last_line);
}

/* ffmpeg skips what it cannot read, and still succeeds. */
static bool check_whole(const struct ffmpeg *child, struct error *error)
{
    if (child->complained[CUT_SHORT])
        return error_fail(error, ERROR_INVALID, "the file is cut short");
    return !child->complained[DAMAGE] || child->complained[MP3_GAP] ||
           error_fail(error, ERROR_INVALID, "the file is damaged: a part of it does not decode");
}

bool ffmpeg_finish(struct ffmpeg *child, struct error *error)
{
    while (await_output(child))
        child->unread_start = child->unread_end;

    int status = 0;
    while (!must_stop(child)) {
        if (waitpid(child->pid, &status, WNOHANG) != 0) {
            if (status != 0)
                explain_status(child, status, error);
            const bool ok = status == 0 && check_whole(child, error);
            release(child);
            return ok;
        }
        usleep(1000); /* its pipes close a moment before it can be reaped */
    }
    explain_stop(child, error);
    ffmpeg_abandon(child);
    return false;
}
