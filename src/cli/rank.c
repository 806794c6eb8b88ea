/* `samewise rank`, which a server starts for its ranks, and the ranks that the user's mpirun
 * starts. */
#include <stdlib.h>

#include "base/log.h"
#include "cli/commands.h"

static int status_of(bool ok, const struct error *error)
{
    if (!ok)
        log_error("%s", error->message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_rank(int argc, char **argv)
{
    struct error error = {0};
    return status_of(engine_follow(NULL, &error), &error);
}

void commands_follow_if_a_rank(const struct api_options *options)
{
    struct error error = {0};
    if (engine_should_follow(&options->engine))
        exit(status_of(api_follow(options, &error), &error));
}
