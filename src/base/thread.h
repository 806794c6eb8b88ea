/* Starts our threads, which may live in another program. */
#pragma once

#include <locale.h>
#include <pthread.h>
#include <string.h>

#include "base/error.h"

/* The thread has the C locale, and a broken pipe gives it an error and no signal. */
bool thread_start(pthread_t *thread, void *(*run)(void *), void *context, struct error *error);

/* Gives the calling thread the C locale, in which numbers have the syntax of JSON. Returns the one
 * that it had, for uselocale. */
locale_t thread_use_c_locale(void);
