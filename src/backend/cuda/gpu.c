/* The few calls of the CUDA driver that we use. */
#include "backend/cuda/gpu.h"

#include <cuda.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "backend/cuda/images.h"
#include "base/array.h"
#include "base/library.h"

/* clang-format off */
#define FUNCTIONS(X)                                                                               \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet)         \
    X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain)                         \
    X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent) X(cuMemGetInfo) X(cuModuleLoadData)            \
    X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernelEx)             \
    X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemcpyAsync)                 \
    X(cuMemsetD8Async) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize)                 \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize)                      \
    X(cuEventElapsedTime) X(cuStreamBeginCapture) X(cuStreamEndCapture)                            \
    X(cuGraphInstantiateWithFlags) X(cuGraphDestroy) X(cuGraphLaunch) X(cuGraphExecDestroy)        \
    X(cuStreamQuery) X(cuEventQuery)
/* clang-format on */

/* cuda.h turns many names into those of their latest versions. */
#define QUOTED(name) #name
#define POINTER(name) __typeof__(name) *(name);
#define SYMBOL(name) {QUOTED(name), offsetof(struct driver, name)},

struct driver {
    FUNCTIONS(POINTER)
};

static const struct symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

struct kernel {
    char name[48];
    CUfunction function;
};

struct gpu {
    struct driver driver;
    struct gpu_facts facts;
    CUdevice device;
    CUcontext context;
    ARRAY(CUmodule) modules;
    bool is_fork; /* all the above are another's */

    CUstream stream;
    ARRAY(struct kernel) kernels; /* that have been launched */
    bool is_capturing;
    struct error failure;
    void (*watch)(void *context); /* or NULL */
    void *watched;
};

static const char *describe(const struct gpu *gpu, CUresult result)
{
    const char *text = NULL;
    gpu->driver.cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

static bool note(struct gpu *gpu, CUresult result, const char *what)
{
    if (result == CUDA_SUCCESS)
        return true;
    const bool is_full = result == CUDA_ERROR_OUT_OF_MEMORY;
    const bool is_open = gpu->stream || gpu->is_fork; /* else the caller knows what to advise */
    const char *advice = !is_open            ? ""
                         : is_full           ? "; lower --gpu-memory-utilization"
                         : gpu->is_capturing ? "; try --enforce-eager"
                                             : "; --device cpu runs without it";
    return error_fail(&gpu->failure, is_full ? ERROR_TOO_LARGE : ERROR_SYSTEM,
                      "the GPU failed in %s: %s%s", what, describe(gpu, result), advice);
}

/* A queue may move between threads. */
static bool enter(struct gpu *gpu)
{
    return !gpu->failure.kind &&
           note(gpu, gpu->driver.cuCtxSetCurrent(gpu->context), "cuCtxSetCurrent");
}

#define CALL(gpu, name, ...) (enter(gpu) && note(gpu, (gpu)->driver.name(__VA_ARGS__), #name))

static CUdeviceptr address_of(const void *memory)
{
    return (CUdeviceptr)(uintptr_t)memory;
}

static int attribute(const struct gpu *gpu, CUdevice_attribute which)
{
    int value = 0;
    gpu->driver.cuDeviceGetAttribute(&value, which, gpu->device);
    return value;
}

static bool find_device(struct gpu *gpu, int index, struct error *error)
{
    const struct driver *driver = &gpu->driver;
    struct gpu_facts *facts = &gpu->facts;
    CUresult result = driver->cuInit(0);
    if (result == CUDA_SUCCESS)
        result = driver->cuDeviceGetCount(&facts->count);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE &&
        result != CUDA_ERROR_STUB_LIBRARY)
        return error_fail(error, ERROR_SYSTEM, "NVIDIA's driver does not start (%s)",
                          describe(gpu, result));
    if (facts->count == 0)
        return error_fail(error, ERROR_NOT_FOUND, "NVIDIA's driver finds no GPU (%s)",
                          describe(gpu, result ? result : CUDA_ERROR_NO_DEVICE));

    facts->index = index % facts->count;
    driver->cuDeviceGet(&gpu->device, facts->index);
    driver->cuDeviceGetName(facts->name, sizeof facts->name, gpu->device);
    facts->capability = 10 * attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                        attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    facts->multiprocessors = attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    facts->shared_bytes = attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    if (facts->capability < 80)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "%s has compute capability %d.%d, but the kernels need 8.0", facts->name,
                          facts->capability / 10, facts->capability % 10);
    return true;
}

/* An older driver lacks some of the calls, so its version is asked for first. */
static bool load_driver(struct gpu *gpu, struct error *error)
{
    struct error missing = {0};
    library_load("libcuda.so.1", symbols, &gpu->driver, "NVIDIA's driver is not installed",
                 &missing);
    int version = 0;
    if (gpu->driver.cuDriverGetVersion && gpu->driver.cuDriverGetVersion(&version) == 0 &&
        (version / 1000 < CUDA_VERSION / 1000 || missing.kind))
        return error_fail(error, ERROR_UNSUPPORTED,
                          "NVIDIA's driver is for CUDA %d.%d, but this build needs one for %d.%d",
                          version / 1000, version % 1000 / 10, CUDA_VERSION / 1000,
                          CUDA_VERSION % 1000 / 10);
    return !missing.kind || error_fail(error, ERROR_NOT_FOUND, "%s", missing.message);
}

static CUfunction look_up(const struct gpu *gpu, const char *name)
{
    CUfunction function;
    for (size_t i = 0; i < gpu->modules.count; i++) {
        if (gpu->driver.cuModuleGetFunction(&function, gpu->modules.items[i], name) == CUDA_SUCCESS)
            return function;
    }
    return NULL;
}

static bool start(struct gpu *gpu)
{
    if (!note(gpu, gpu->driver.cuDevicePrimaryCtxRetain(&gpu->context, gpu->device), "starting"))
        return false;
    CUmodule module;
    for (int i = 0; cuda_images[i] && CALL(gpu, cuModuleLoadData, &module, cuda_images[i]); i++)
        array_push(&gpu->modules, module);

    /* The driver picks among an image's versions, so the kernels are asked which it took. */
    gpu->facts.is_hopper = look_up(gpu, "only_on_hopper") != NULL;
    return CALL(gpu, cuStreamCreate, &gpu->stream, CU_STREAM_NON_BLOCKING) &&
           CALL(gpu, cuMemGetInfo, &gpu->facts.free_memory, &gpu->facts.total_memory);
}

struct gpu *gpu_open(int index, struct error *error)
{
    struct gpu *gpu = memory_alloc(1, sizeof *gpu);
    if (load_driver(gpu, error) && find_device(gpu, index, error) && start(gpu))
        return gpu;
    gpu_check(gpu, error);
    gpu_close(gpu);
    return NULL;
}

struct gpu *gpu_fork(const struct gpu *gpu)
{
    struct gpu *fork = memory_alloc(1, sizeof *fork);
    memcpy(fork, gpu, offsetof(struct gpu, is_fork));
    fork->is_fork = true;
    (void)CALL(fork, cuStreamCreate, &fork->stream, CU_STREAM_NON_BLOCKING);
    return fork;
}

void gpu_release(struct gpu *gpu)
{
    const struct driver *driver = &gpu->driver;
    if (gpu->context)
        driver->cuCtxSetCurrent(gpu->context);
    if (gpu->stream) {
        driver->cuStreamSynchronize(gpu->stream);
        driver->cuStreamDestroy(gpu->stream);
    }
    if (gpu->context && !gpu->is_fork) {
        for (size_t i = 0; i < gpu->modules.count; i++)
            driver->cuModuleUnload(gpu->modules.items[i]);
        array_free(&gpu->modules);
        driver->cuDevicePrimaryCtxRelease(gpu->device);
    }
    gpu->context = NULL;
    gpu->stream = NULL;
    error_set(&gpu->failure, ERROR_UNAVAILABLE, "the GPU has been released");
}

void gpu_close(struct gpu *gpu)
{
    gpu_release(gpu);
    array_free(&gpu->kernels);
    free(gpu);
}

const struct gpu_facts *gpu_facts(const struct gpu *gpu)
{
    return &gpu->facts;
}

bool gpu_check(const struct gpu *gpu, struct error *error)
{
    return !gpu->failure.kind || error_fail(error, gpu->failure.kind, "%s", gpu->failure.message);
}

void gpu_fail(struct gpu *gpu, const struct error *cause)
{
    error_set(&gpu->failure, cause->kind, "%s", cause->message);
}

void gpu_watch(struct gpu *gpu, void (*watch)(void *context), void *context)
{
    gpu->watch = watch;
    gpu->watched = context;
}

/* Without an event, for the whole queue. Polling spins, as the driver's own waits do. */
static CUresult wait_for(struct gpu *gpu, CUevent event)
{
    const struct driver *driver = &gpu->driver;
    if (!gpu->watch)
        return event ? driver->cuEventSynchronize(event) : driver->cuStreamSynchronize(gpu->stream);
    for (;; sched_yield()) {
        const CUresult result =
            event ? driver->cuEventQuery(event) : driver->cuStreamQuery(gpu->stream);
        if (result != CUDA_ERROR_NOT_READY)
            return result;
        gpu->watch(gpu->watched);
        if (gpu->failure.kind)
            return result;
    }
}

bool gpu_finish(struct gpu *gpu)
{
    return enter(gpu) && note(gpu, wait_for(gpu, NULL), "its work");
}

bool gpu_finish_if_watched(struct gpu *gpu)
{
    return !gpu->watch || gpu_finish(gpu);
}

void *gpu_alloc(struct gpu *gpu, size_t bytes, const char *purpose, struct error *error)
{
    CUdeviceptr address = 0;
    const CUresult result = enter(gpu) ? gpu->driver.cuMemAlloc(&address, MAX_OF(bytes, 1)) : 0;
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        error_set(error, ERROR_TOO_LARGE,
                  "the GPU has no %zu MiB left for %s; see --gpu-memory-utilization",
                  DIVIDE_UP(bytes, 1 << 20), purpose);
        return NULL;
    }
    void *memory;
    memcpy(&memory, &address, sizeof memory);
    note(gpu, result, "cuMemAlloc");
    gpu_zero(gpu, memory, bytes);
    if (gpu_finish(gpu))
        return memory;
    gpu_check(gpu, error);
    gpu_free(gpu, memory);
    return NULL;
}

void *gpu_pin(struct gpu *gpu, size_t bytes, const char *purpose, struct error *error)
{
    void *memory = NULL;
    if (!enter(gpu)) {
        gpu_check(gpu, error);
        return NULL;
    }
    const CUresult result = gpu->driver.cuMemHostAlloc(&memory, MAX_OF(bytes, 1), 0);
    if (result == CUDA_SUCCESS)
        return memset(memory, 0, bytes);
    error_set(error, ERROR_SYSTEM, "cannot pin %zu MiB for %s: %s", DIVIDE_UP(bytes, 1 << 20),
              purpose, describe(gpu, result));
    return NULL;
}

void gpu_free(const struct gpu *gpu, void *memory)
{
    if (memory && gpu->driver.cuCtxSetCurrent(gpu->context) == CUDA_SUCCESS)
        gpu->driver.cuMemFree(address_of(memory));
}

void gpu_unpin(const struct gpu *gpu, void *memory)
{
    if (memory && gpu->driver.cuCtxSetCurrent(gpu->context) == CUDA_SUCCESS)
        gpu->driver.cuMemFreeHost(memory);
}

void gpu_copy(struct gpu *gpu, void *to, const void *from, size_t bytes)
{
    if (bytes > 0)
        (void)CALL(gpu, cuMemcpyAsync, address_of(to), address_of(from), bytes, gpu->stream);
}

void gpu_zero(struct gpu *gpu, void *to, size_t bytes)
{
    if (bytes > 0)
        (void)CALL(gpu, cuMemsetD8Async, address_of(to), 0, bytes, gpu->stream);
}

/* All kernels ask for the same split of shared memory and L1 cache, so that any two can overlap. */
static CUfunction find_kernel(struct gpu *gpu, const char *name)
{
    for (size_t i = 0; i < gpu->kernels.count; i++) {
        if (strcmp(gpu->kernels.items[i].name, name) == 0)
            return gpu->kernels.items[i].function;
    }
    struct kernel kernel = {.function = look_up(gpu, name)};
    snprintf(kernel.name, sizeof kernel.name, "%s", name);
    if (!note(gpu, kernel.function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND, name) ||
        !CALL(gpu, cuFuncSetAttribute, kernel.function,
              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)gpu->facts.shared_bytes) ||
        !CALL(gpu, cuFuncSetAttribute, kernel.function,
              CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, CU_SHAREDMEM_CARVEOUT_MAX_SHARED))
        return NULL;
    array_push(&gpu->kernels, kernel);
    return kernel.function;
}

void gpu_launch(struct gpu *gpu, struct launch launch)
{
    CUfunction function = launch.blocks[0] && enter(gpu) ? find_kernel(gpu, launch.kernel) : NULL;
    if (!function)
        return;
    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig config = {
        .gridDimX = launch.blocks[0],
        .gridDimY = MAX_OF(launch.blocks[1], 1),
        .gridDimZ = MAX_OF(launch.blocks[2], 1),
        .blockDimX = launch.threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)launch.shared_bytes,
        .hStream = gpu->stream,
        .attrs = &overlap,
        .numAttrs = gpu->facts.is_hopper,
    };
    void *parameters[] = {(void *)launch.args};
    note(gpu, gpu->driver.cuLaunchKernelEx(&config, function, parameters, NULL), launch.kernel);
}

struct gpu_event *gpu_event_create(struct gpu *gpu)
{
    CUevent event = NULL;
    (void)CALL(gpu, cuEventCreate, &event, CU_EVENT_DEFAULT);
    return (struct gpu_event *)event;
}

void gpu_event_free(struct gpu *gpu, struct gpu_event *event)
{
    if (event)
        gpu->driver.cuEventDestroy((CUevent)event);
}

void gpu_record(struct gpu *gpu, struct gpu_event *event)
{
    (void)CALL(gpu, cuEventRecord, (CUevent)event, gpu->stream);
}

void gpu_await(struct gpu *gpu, struct gpu_event *event)
{
    if (enter(gpu))
        note(gpu, wait_for(gpu, (CUevent)event), "a step");
}

double gpu_seconds_between(struct gpu *gpu, struct gpu_event *start, struct gpu_event *end)
{
    float milliseconds = 0;
    gpu_await(gpu, end);
    (void)CALL(gpu, cuEventElapsedTime, &milliseconds, (CUevent)start, (CUevent)end);
    return milliseconds / 1e3;
}

/* Relaxed, since other threads go on loading adapters and moving tiles. */
void gpu_capture(struct gpu *gpu)
{
    gpu->is_capturing =
        CALL(gpu, cuStreamBeginCapture, gpu->stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}

struct gpu_graph *gpu_end_capture(struct gpu *gpu)
{
    CUgraph graph = NULL;
    CUgraphExec ready = NULL;
    if (gpu->is_capturing)
        note(gpu, gpu->driver.cuStreamEndCapture(gpu->stream, &graph), "cuStreamEndCapture");
    if (graph) {
        (void)CALL(gpu, cuGraphInstantiateWithFlags, &ready, graph, 0);
        gpu->driver.cuGraphDestroy(graph);
    }
    gpu->is_capturing = false;
    return (struct gpu_graph *)ready;
}

void gpu_replay(struct gpu *gpu, struct gpu_graph *graph)
{
    (void)CALL(gpu, cuGraphLaunch, (CUgraphExec)graph, gpu->stream);
}

void gpu_graph_free(struct gpu *gpu, struct gpu_graph *graph)
{
    if (graph)
        gpu->driver.cuGraphExecDestroy((CUgraphExec)graph);
}

void *gpu_stream(struct gpu *gpu)
{
    enter(gpu);
    return gpu->stream;
}
