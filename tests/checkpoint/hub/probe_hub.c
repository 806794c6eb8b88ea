/* probe_hub MODEL [--skip-weights] prints the model's folder, or fails with the error's line. */
#include <stdio.h>

#include "checkpoint/hub/hub.h"

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;

    const struct hub_request request = {.model = argv[1], .skip_weights = argc > 2};
    struct buffer folder = {0};
    struct error error = {0};
    const bool ok = hub_resolve(request, &folder, &error);
    puts(ok ? folder.data : error.message);
    buffer_free(&folder);
    return !ok;
}
