/* Chooses the kernels to run. */
#include "backend/cpu/select.h"

#include <stdlib.h>

#include "backend/cpu/kernels/tiers.h"
#include "base/str.h"

const struct kernels *select_kernels(struct error *error)
{
    struct tiers tiers = tiers_available();
    const char *wanted = getenv("SAMEWISE_KERNELS");
    if (!wanted || !*wanted)
        return tiers.items[tiers.count - 1];
    for (int i = 0; i < tiers.count; i++) {
        if (strcmp(wanted, tiers.items[i]->name) == 0)
            return tiers.items[i];
    }

    struct buffer names = {0};
    for (int i = 0; i < tiers.count; i++)
        buffer_format(&names, "%s%s", i ? ", " : "", tiers.items[i]->name);
    error_set(error, ERROR_UNSUPPORTED, "SAMEWISE_KERNELS is '%s', but this CPU runs only %s",
              wanted, names.data);
    buffer_free(&names);
    return NULL;
}

const struct integer_kernels *select_integer_kernels(const struct kernels *kernels)
{
    const struct tiers tiers = tiers_available();
    int index = 0;
    while (tiers.items[index] != kernels)
        index++;
    return tiers.integers[index];
}
