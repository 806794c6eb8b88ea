/* Loads a library, and looks its symbols up. */
#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

bool library_load(const char *file, const struct symbol *symbols, void *table, const char *advice,
                  struct error *error)
{
    /* Global, since such libraries load modules that call back into them. */
    void *library = dlopen(file, RTLD_NOW | RTLD_GLOBAL);
    for (; library && symbols->name; symbols++) {
        void *address = dlsym(library, symbols->name);
        if (!address)
            break;
        memcpy((char *)table + symbols->offset, &address, sizeof address);
    }
    return !symbols->name || error_fail(error, ERROR_SYSTEM, "%s (%s)", advice, dlerror());
}
