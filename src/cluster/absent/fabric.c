/* Stands for cluster/fabric.c in a build without UCX's headers. No fabric can be opened, so the
 * other calls are never made. */
#include "cluster/fabric.h"

#include <stdlib.h>

struct fabric *fabric_open(const struct fabric_options *options, struct error *error)
{
    error_set(error, ERROR_UNSUPPORTED,
              "KV transfers need UCX; install libucx-dev, and build again");
    return NULL;
}

void fabric_close(struct fabric *fabric)
{
    abort();
}

struct str fabric_address(const struct fabric *fabric)
{
    abort();
}

struct route *fabric_dial(struct fabric *fabric, struct str address)
{
    abort();
}

void fabric_release(struct route *route)
{
    abort();
}

void fabric_ask(struct route *route, struct str question)
{
    abort();
}

void fabric_note_answer(struct route *route)
{
    abort();
}

double fabric_last_answer(const struct route *route)
{
    abort();
}

const char *fabric_failure(const struct route *route)
{
    abort();
}

void fabric_cut(struct route *route, const char *why)
{
    abort();
}

bool fabric_wait(struct fabric *fabric, int other, int milliseconds)
{
    abort();
}
