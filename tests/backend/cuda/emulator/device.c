/* The driver's calls for devices, contexts and kernels. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"
#include "driver.h"
#include "settings.h"

enum {
    PLAIN_SHARED_BYTES = 48 << 10,
    MOST_ARGS_BYTES = 4096,
    MOST_BLOCKS_ACROSS = 65535, /* in y and in z */
};

struct queued_launch {
    struct emulated_launch launch;
    _Alignas(16) char args[MOST_ARGS_BYTES];
};

static struct emulated_kernel *kernels;
static atomic_bool has_faulted;
static atomic_int contexts;
static int lock_file = -1;
static char handle; /* of every context and module */

/* LeakSanitizer now and then crashes on the usual model, in a library that is loaded late. */
static _Thread_local CUcontext current __attribute__((tls_model("initial-exec")));

CUresult device_status(void)
{
    return !current      ? CUDA_ERROR_INVALID_CONTEXT
           : has_faulted ? CUDA_ERROR_ILLEGAL_ADDRESS
                         : CUDA_SUCCESS;
}

bool device_has_faulted(void)
{
    return has_faulted;
}

void device_fault(void)
{
    has_faulted = true;
}

CUresult cuInit(unsigned Flags)
{
    if (settings_get()->devices < 0)
        return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    return settings_get()->devices > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = settings_get()->driver;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    static const struct {
        CUresult error;
        const char *text;
    } texts[] = {
        {CUDA_ERROR_INVALID_VALUE, "invalid argument"},
        {CUDA_ERROR_OUT_OF_MEMORY, "out of memory"},
        {CUDA_ERROR_NO_DEVICE, "no device"},
        {CUDA_ERROR_DEVICE_UNAVAILABLE, "another process has the device"},
        {CUDA_ERROR_INVALID_CONTEXT, "no current context"},
        {CUDA_ERROR_NOT_FOUND, "no such kernel"},
        {CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"},
        {CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too few resources for the launch"},
        {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"},
        {CUDA_ERROR_CAPTURED_EVENT, "the event was recorded during a capture"},
    };
    *pStr = NULL;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (texts[i].error == error)
            *pStr = texts[i].text;
    }
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = settings_get()->devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return ordinal < settings_get()->devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    snprintf(name, len, "Emulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    const struct settings *settings = settings_get();
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *pi = settings->capability / 10;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *pi = settings->capability % 10;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *pi = settings->multiprocessors;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        *pi = (int)settings_shared_bytes();
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    const char *path = settings_get()->exclusive;
    if (*path && lock_file < 0)
        lock_file = open(path, O_WRONLY | O_CLOEXEC);
    const struct flock byte = {.l_type = F_WRLCK, .l_start = dev, .l_len = 1};
    if (*path && fcntl(lock_file, F_SETLK, &byte) != 0)
        return CUDA_ERROR_DEVICE_UNAVAILABLE;
    contexts++;
    *pctx = (CUcontext)&handle;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    if (--contexts == 0 && lock_file >= 0)
        fcntl(lock_file, F_SETLK, &(struct flock){.l_type = F_UNLCK});
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    current = ctx;
    return CUDA_SUCCESS;
}

void emulate_register(struct emulated_kernel *kernel)
{
    kernel->shared_bytes = PLAIN_SHARED_BYTES;
    kernel->next = kernels;
    kernels = kernel;
}

/* Every module has all the kernels, whatever its image. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    *module = (CUmodule)&handle;
    return device_status();
}

CUresult cuModuleUnload(CUmodule hmod)
{
    return device_status();
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    RETURN_IF_FAILED(device_status());
    const bool is_hopper = settings_get()->capability == 90;
    for (struct emulated_kernel *kernel = kernels; kernel; kernel = kernel->next) {
        if (kernel->is_hopper == is_hopper && strcmp(kernel->name, name) == 0) {
            *hfunc = (CUfunction)kernel;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value)
{
    if (attrib == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        return device_status();
    if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
        (size_t)value > settings_shared_bytes())
        return CUDA_ERROR_INVALID_VALUE;
    ((struct emulated_kernel *)hfunc)->shared_bytes = value;
    return device_status();
}

static bool is_to_fail(const struct emulated_kernel *kernel, const char *prefix)
{
    static atomic_int launches;
    return *prefix && strncmp(kernel->name, prefix, strlen(prefix)) == 0 &&
           launches++ == settings_get()->after;
}

static void run_launch(void *data)
{
    struct queued_launch *queued = data;
    queued->launch.args = queued->args;
    if (is_to_fail(queued->launch.kernel, settings_get()->fault))
        device_fault();
    else
        block_run_all(&queued->launch);
}

static bool is_within_limits(const CUlaunchConfig *config, const struct emulated_kernel *kernel)
{
    const bool blocks_fit = config->gridDimX - 1 < INT32_MAX &&
                            config->gridDimY - 1 < MOST_BLOCKS_ACROSS &&
                            config->gridDimZ - 1 < MOST_BLOCKS_ACROSS;
    const bool threads_fit = config->blockDimX - 1 < MIN_OF(kernel->most_threads, MOST_THREADS) &&
                             config->blockDimY == 1 && config->blockDimZ == 1;
    return blocks_fit && threads_fit && config->sharedMemBytes <= kernel->shared_bytes &&
           kernel->args_bytes <= MOST_ARGS_BYTES;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra)
{
    struct emulated_kernel *kernel = (struct emulated_kernel *)f;
    if (!is_within_limits(config, kernel))
        return CUDA_ERROR_INVALID_VALUE;
    if (is_to_fail(kernel, settings_get()->refuse))
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;

    struct queued_launch queued;
    queued.launch = (struct emulated_launch){
        .kernel = kernel,
        .blocks = {config->gridDimX, config->gridDimY, config->gridDimZ},
        .threads = config->blockDimX,
        .shared_bytes = config->sharedMemBytes,
    };
    memcpy(queued.args, kernelParams[0], kernel->args_bytes);
    const size_t bytes = offsetof(struct queued_launch, args) + kernel->args_bytes;
    return stream_add(config->hStream, (struct work){run_launch, &queued, bytes});
}
