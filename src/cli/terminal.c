/* Line editing through libedit, and plain reading from a pipe. */
#include "cli/terminal.h"

#include <assert.h>
#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/memory.h"

enum {
    HISTORY_LINES = 1000
};

struct terminal {
    EditLine *editor; /* NULL unless a person is typing */
    History *history;
    char *piped_line;
    size_t piped_capacity;
    bool to_screen;
    sem_t wakes;
    _Atomic bool interrupted;
};

/* A signal handler takes no argument, so the one terminal has to be where it can find it. */
static struct terminal the_terminal;

static void on_interrupt(int signal_number)
{
    the_terminal.interrupted = true;
    sem_post(&the_terminal.wakes);
}

static const char *prompt(EditLine *editor)
{
    return "> ";
}

static void open_editor(struct terminal *terminal)
{
    /* Under the user's own locale libedit would drop all but ASCII wherever LANG is unset. */
    setlocale(LC_CTYPE, "C.UTF-8");
    terminal->editor = el_init("samewise", stdin, terminal->to_screen ? stdout : stderr, stderr);
    terminal->history = history_init();
    if (!terminal->editor || !terminal->history)
        memory_exhausted();

    history(terminal->history, &(HistEvent){0}, H_SETSIZE, HISTORY_LINES);
    el_set(terminal->editor, EL_HIST, history, terminal->history);
    el_set(terminal->editor, EL_PROMPT, prompt);
    el_set(terminal->editor, EL_EDITOR, "emacs");
    el_set(terminal->editor, EL_SIGNAL, 1);

    /* Without SA_RESTART, so that Ctrl-C also abandons the line being typed. */
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
}

struct terminal *terminal_open(void)
{
    struct terminal *terminal = &the_terminal;
    terminal->to_screen = isatty(STDOUT_FILENO);
    sem_init(&terminal->wakes, 0, 0);
    if (isatty(STDIN_FILENO))
        open_editor(terminal);
    return terminal;
}

void terminal_close(struct terminal *terminal)
{
    if (terminal->editor) {
        signal(SIGINT, SIG_DFL);
        el_end(terminal->editor);
        history_end(terminal->history);
    }
    free(terminal->piped_line);
    sem_destroy(&terminal->wakes);
}

bool terminal_is_interactive(const struct terminal *terminal)
{
    return terminal->editor != NULL;
}

static bool read_typed(struct terminal *terminal, struct str *line)
{
    int count;
    const char *typed = el_gets(terminal->editor, &count);
    if (!typed) {
        const bool abandoned = count < 0 && errno == EINTR;
        fputc('\n', stderr);
        *line = STR("");
        return abandoned;
    }
    if (typed[0] != '\n')
        history(terminal->history, &(HistEvent){0}, H_ENTER, typed);
    *line = str_from(typed);
    return true;
}

static bool read_piped(struct terminal *terminal, struct str *line)
{
    const ssize_t size = getline(&terminal->piped_line, &terminal->piped_capacity, stdin);
    if (size < 0)
        return false;

    *line = str_skip_byte_order_mark((struct str){terminal->piped_line, (size_t)size});
    return true;
}

bool terminal_read(struct terminal *terminal, struct str *line)
{
    do {
        if (!(terminal->editor ? read_typed(terminal, line) : read_piped(terminal, line)))
            return false;
        while (line->size > 0 && strchr(" \t\r\n", line->data[line->size - 1]))
            line->size--;
    } while (line->size == 0);

    terminal->interrupted = false;
    return true;
}

static bool steers_screen(utf8proc_int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_CC && code != '\n' && code != '\t';
}

void terminal_print(const struct terminal *terminal, struct str text)
{
    while (text.size > 0) {
        utf8proc_int32_t code;
        const utf8proc_ssize_t size =
            utf8proc_iterate((const uint8_t *)text.data, (utf8proc_ssize_t)text.size, &code);
        assert(size > 0);
        if (!terminal->to_screen || !steers_screen(code))
            fwrite(text.data, 1, (size_t)size, stdout);
        text = str_slice(text, (size_t)size, text.size);
    }
    fflush(stdout);
}

bool terminal_wait(struct terminal *terminal)
{
    while (sem_wait(&terminal->wakes) != 0 && errno == EINTR)
        continue;
    return !terminal->interrupted;
}

void terminal_wake(void *terminal)
{
    sem_post(&((struct terminal *)terminal)->wakes);
}
