/* probe_hub MODEL [MEMBER=VALUE]... prints the model's folder, or fails with the error's line. A
 * member is one of the request's, and a boolean is true if it is given. SIGTERM cancels. */
#include <signal.h>
#include <stdio.h>

#include "checkpoint/hub/hub.h"

static _Atomic bool cancelled;

static void cancel(int number)
{
    cancelled = true;
}

static const char *member(char **arguments, const char *prefix)
{
    for (; *arguments; arguments++)
        if (str_starts_with(str_from(*arguments), str_from(prefix)))
            return *arguments + strlen(prefix);
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;

    signal(SIGTERM, cancel);
    const struct hub_request request = {
        .model = argv[1],
        .revision = member(argv + 2, "revision="),
        .cache_folder = member(argv + 2, "cache_folder="),
        .token = member(argv + 2, "token="),
        .load_format = member(argv + 2, "load_format="),
        .skip_weights = member(argv + 2, "skip_weights=") != NULL,
        .tokenizer_only = member(argv + 2, "tokenizer_only=") != NULL,
        .adapter = member(argv + 2, "adapter=") != NULL,
        .cancelled = &cancelled,
    };
    struct buffer folder = {0};
    struct error error = {0};
    const bool ok = hub_resolve(request, &folder, &error);
    puts(ok ? folder.data : error.message);
    buffer_free(&folder);
    return !ok;
}
