/* The emulated GPU, as SAMEWISE_EMULATOR describes it: "capability=80,devices=2". */
#pragma once

#include <stddef.h>

struct settings {
    int capability;      /* 90; only that one runs the kernels that were compiled with HOPPER */
    int multiprocessors; /* 3 */
    int memory;          /* 2048, in MiB */
    int devices;         /* 1; with -1 the driver does not start */
    int driver;          /* its version, as CUDA_VERSION */

    /* A file that processes lock, so that only one at a time can have a context on each GPU. */
    char exclusive[256];

    /* Once `after` launches of kernels whose names start so have gone well, the next is refused, or
     * faults as it runs. */
    char refuse[48], fault[48];
    int after;
};

const struct settings *settings_get(void);

/* The most that one block can have. */
size_t settings_shared_bytes(void);
