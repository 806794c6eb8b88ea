/* Reads SAMEWISE_EMULATOR. */
#include "settings.h"

#include <cuda.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

static struct settings settings = {
    .capability = 90, .multiprocessors = 3, .memory = 2048, .devices = 1, .driver = CUDA_VERSION};

static const struct {
    const char *format;
    void *to;
} fields[] = {
    {"capability=%d", &settings.capability},
    {"multiprocessors=%d", &settings.multiprocessors},
    {"memory=%d", &settings.memory},
    {"devices=%d", &settings.devices},
    {"driver=%d", &settings.driver},
    {"refuse=%47[^,]", settings.refuse},
    {"fault=%47[^,]", settings.fault},
    {"after=%d", &settings.after},
    {"exclusive=%255[^,]", settings.exclusive},
};

__attribute__((constructor)) static void read_settings(void)
{
    const char *text = getenv("SAMEWISE_EMULATOR");
    while (text && *text) {
        size_t i = 0;
        while (i < COUNT_OF(fields) && sscanf(text, fields[i].format, fields[i].to) != 1)
            i++;
        if (i == COUNT_OF(fields)) {
            fprintf(stderr, "emulator: cannot read the setting %s\n", text);
            abort();
        }
        text += strcspn(text, ",");
        text += *text == ',';
    }
}

const struct settings *settings_get(void)
{
    return &settings;
}

size_t settings_shared_bytes(void)
{
    const int capability = settings.capability;
    return (size_t)(capability == 90 || capability == 100 ? 227
                    : capability == 80                    ? 163
                                                          : 99)
           << 10;
}
