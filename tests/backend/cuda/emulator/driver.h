/* What the files that stand in for the driver's calls share. */
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "block.h"

/* device.c. A call fails without a current context, and ever after a fault. */
CUresult device_status(void);
bool device_has_faulted(void);
void device_fault(void);

#define RETURN_IF_FAILED(call)                                                                     \
    do {                                                                                           \
        const CUresult failure = (call);                                                           \
        if (failure != CUDA_SUCCESS)                                                               \
            return failure;                                                                        \
    } while (0)

/* streams.c. Work is a function of some bytes, which are copied. */
struct work {
    void (*run)(void *data);
    const void *data;
    size_t bytes;
    bool is_urgent; /* it starts though nobody waits, since another process may */
};

CUresult stream_add(CUstream stream, struct work work);
bool stream_is_capturing(CUstream stream);
void streams_finish(void);
