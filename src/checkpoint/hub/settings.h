/* The environment variables of huggingface_hub, and its token file. */
#pragma once

#include "base/arena.h"
#include "checkpoint/hub/hub.h"

struct hub_settings {
    const char *cache;      /* the folder that holds models--OWNER--NAME */
    const char *endpoint;   /* without a trailing slash */
    const char *token;      /* NULL when neither the request nor the environment has one */
    const char *token_name; /* the flag or the variable, for messages */
    const char *token_path; /* NULL when no file may supply one */
    const char *ca_file;    /* NULL for the system's certificates */
    long stall_seconds;     /* how long a server may stay silent */
    bool offline, hide_progress;
    bool shares_log;  /* others write to the log meanwhile, so progress is shown in whole lines */
    const char *noun; /* "model" or "adapter", for messages */
    const _Atomic bool *cancelled; /* never NULL */
};

/* The request's cache folder and token come before the environment's. Reads no file. The strings
 * live in `arena`, the request or the environment. */
bool hub_settings_read(struct hub_settings *settings, struct hub_request request,
                       struct arena *arena, struct error *error);

/* Completes `token`, from the token file if the environment had none. */
bool hub_settings_load_token(struct hub_settings *settings, struct arena *arena,
                             struct error *error);
