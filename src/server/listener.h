/* The listening socket. */
#pragma once

#include <event2/listener.h>
#include <sys/stat.h>

#include "base/str.h"
#include "server/options.h"

/* Starts as `{0}`. */
struct listener {
    struct evconnlistener *socket; /* the caller frees these two */
    struct buffer url;

    const char *path; /* of the Unix socket, once it is ours */
    struct stat file;
};

/* `scheme` is for the URL. A Unix socket at which nobody listens is replaced. */
bool listener_open(struct listener *listener, struct event_base *loop, struct address address,
                   const char *scheme, struct error *error);

/* Removes the Unix socket, unless another has taken its path. A signal handler may call this. */
void listener_remove_file(const struct listener *listener);
