/* What the parts of libsamewise share. Its interface is include/samewise.h. */
#pragma once

#include <pthread.h>
#include <samewise.h>

#include "flags/lora_flags.h"

struct samewise {
    struct flag_storage storage; /* also holds the arguments */
    struct lora_flags lora;
    struct api_options options;

    pthread_t loader;
    _Atomic bool is_closing;
    int loaded; /* an eventfd, which can be read once the next two are settled */
    struct api *_Atomic api;
    struct error failure;
};

/* Fills in `out`. True if there is no error. */
bool library_report(const struct error *error, struct samewise_error *out);
