/* The user's side of a chat: lines in, text out, and Ctrl-C. Standard input may be a pipe. There is
 * one terminal in a process. */
#pragma once

#include "base/str.h"

struct terminal;

/* From now on Ctrl-C does not end the process, if a person is typing. */
struct terminal *terminal_open(void);
void terminal_close(struct terminal *terminal);

bool terminal_is_interactive(const struct terminal *terminal);

/* Reads the next line that is not blank, without its ending. It is valid until the next read.
 * False at the end of input. */
bool terminal_read(struct terminal *terminal, struct str *line);

/* Prints whole UTF-8 at once. A screen gets no control characters but newlines and tabs. */
void terminal_print(const struct terminal *terminal, struct str text);

/* Sleeps until terminal_wake is called, from any thread. False if Ctrl-C has been pressed since
 * the last line was read. */
bool terminal_wait(struct terminal *terminal);
void terminal_wake(void *terminal);
