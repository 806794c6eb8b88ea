/* The driver's calls for streams, events and graphs. Each stream has a thread, which does only the
 * work that somebody has waited for. */
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "base/array.h"
#include "driver.h"

enum {
    SECOND = 1000000000 /* in nanoseconds */
};

struct CUgraph_st {
    ARRAY(struct work) works;
    bool is_spoiled;
};

struct CUgraphExec_st {
    struct CUgraph_st graph;
};

struct CUstream_st {
    pthread_t thread;
    ARRAY(struct work) works;
    size_t next;                /* among `works` */
    size_t added, wanted, done; /* counts of all work ever */
    int waiters;
    bool is_closing;
    CUgraph capture;
};

struct CUevent_st {
    CUstream stream; /* until the event is reached */
    size_t place;
    bool is_captured;
    double seconds;
};

struct mark {
    CUevent event;
    CUstream stream;
    size_t place;
};

struct host_call {
    CUhostFn function;
    void *data;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t change = PTHREAD_COND_INITIALIZER;
static ARRAY(CUstream) streams;

static void run_mark(void *data)
{
    const struct mark *mark = data;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    pthread_mutex_lock(&lock);
    if (mark->event->stream == mark->stream && mark->event->place == mark->place) {
        mark->event->stream = NULL;
        mark->event->seconds = (double)now.tv_sec + (double)now.tv_nsec / 1e9;
    }
    pthread_mutex_unlock(&lock);
}

static void *serve(void *argument)
{
    CUstream stream = argument;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    pthread_mutex_lock(&lock);
    while (!stream->is_closing) {
        if (stream->done == stream->wanted) {
            pthread_cond_wait(&change, &lock);
            continue;
        }
        const struct work work = stream->works.items[stream->next++];
        if (stream->next == stream->works.count)
            stream->next = stream->works.count = 0;
        pthread_mutex_unlock(&lock);
        if (!device_has_faulted() || work.run == run_mark)
            work.run((void *)work.data);
        free((void *)work.data);
        pthread_mutex_lock(&lock);
        if (++stream->done == stream->wanted || stream->waiters > 1 || work.run == run_mark)
            pthread_cond_broadcast(&change);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* These two need the lock. */
static void ask_for(CUstream stream, size_t place)
{
    stream->wanted = MAX_OF(stream->wanted, place);
    pthread_cond_broadcast(&change);
}

static void wait_for(CUstream stream, size_t place)
{
    ask_for(stream, place);
    stream->waiters++;
    while (stream->done < place)
        pthread_cond_wait(&change, &lock);
    stream->waiters--;
    pthread_cond_broadcast(&change);
}

/* It needs the lock too. It lingers, so that whoever polls leaves the cores to the kernels. */
static CUresult query(CUstream stream, size_t place)
{
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_nsec += SECOND / 50;
    end.tv_sec += end.tv_nsec / SECOND;
    end.tv_nsec %= SECOND;
    ask_for(stream, place);
    while (stream->done < place) {
        if (pthread_cond_timedwait(&change, &lock, &end) != 0)
            return CUDA_ERROR_NOT_READY;
    }
    return device_status();
}

static struct work copy_of(struct work work)
{
    work.data = memory_copy(work.data, work.bytes);
    return work;
}

CUresult stream_add(CUstream stream, struct work work)
{
    RETURN_IF_FAILED(device_status());
    if (stream->capture) {
        array_push(&stream->capture->works, copy_of(work));
        return CUDA_SUCCESS;
    }
    pthread_mutex_lock(&lock);
    array_push(&stream->works, copy_of(work));
    stream->added++;
    if (work.is_urgent)
        ask_for(stream, stream->added);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

bool stream_is_capturing(CUstream stream)
{
    return stream->capture != NULL;
}

void streams_finish(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = streams.count; i > 0; i = MIN_OF(i - 1, streams.count))
        wait_for(streams.items[i - 1], streams.items[i - 1]->added);
    pthread_mutex_unlock(&lock);
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    RETURN_IF_FAILED(device_status());
    CUstream stream = *phStream = memory_alloc(1, sizeof *stream);
    if (pthread_create(&stream->thread, NULL, serve, stream) != 0)
        abort();
    pthread_mutex_lock(&lock);
    array_push(&streams, stream);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream)
{
    pthread_mutex_lock(&lock);
    wait_for(hStream, hStream->added);
    while (hStream->waiters > 0)
        pthread_cond_wait(&change, &lock);
    size_t i = 0;
    while (streams.items[i] != hStream)
        i++;
    streams.items[i] = streams.items[--streams.count];
    hStream->is_closing = true;
    pthread_cond_broadcast(&change);
    pthread_mutex_unlock(&lock);

    pthread_join(hStream->thread, NULL);
    array_free(&hStream->works);
    free(hStream);
    return device_status();
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    if (hStream->capture) {
        hStream->capture->is_spoiled = true;
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    pthread_mutex_lock(&lock);
    wait_for(hStream, hStream->added);
    pthread_mutex_unlock(&lock);
    return device_status();
}

CUresult cuStreamQuery(CUstream hStream)
{
    if (hStream->capture)
        return cuStreamSynchronize(hStream);
    pthread_mutex_lock(&lock);
    const CUresult result = query(hStream, hStream->added);
    pthread_mutex_unlock(&lock);
    return result;
}

static void run_host_call(void *data)
{
    const struct host_call *call = data;
    call->function(call->data);
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    const struct host_call call = {fn, userData};
    return stream_add(hStream, (struct work){run_host_call, &call, sizeof call, .is_urgent = true});
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    RETURN_IF_FAILED(device_status());
    *phEvent = memory_alloc(1, sizeof **phEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    RETURN_IF_FAILED(device_status());
    hEvent->is_captured = hStream->capture != NULL;
    if (hEvent->is_captured)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    const struct mark mark = {hEvent, hStream, ++hStream->added};
    array_push(&hStream->works, copy_of((struct work){run_mark, &mark, sizeof mark}));
    hEvent->stream = hStream;
    hEvent->place = mark.place;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    if (hEvent->is_captured)
        return CUDA_ERROR_CAPTURED_EVENT;
    pthread_mutex_lock(&lock);
    if (hEvent->stream)
        wait_for(hEvent->stream, hEvent->place);
    pthread_mutex_unlock(&lock);
    return device_status();
}

CUresult cuEventQuery(CUevent hEvent)
{
    if (hEvent->is_captured)
        return CUDA_ERROR_CAPTURED_EVENT;
    pthread_mutex_lock(&lock);
    const CUresult result = hEvent->stream ? query(hEvent->stream, hEvent->place) : device_status();
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    if (hStart->stream || hEnd->stream)
        return CUDA_ERROR_NOT_READY;
    *pMilliseconds = (float)(1e3 * (hEnd->seconds - hStart->seconds));
    return device_status();
}

CUresult cuEventDestroy(CUevent hEvent)
{
    hEvent->is_captured = false;
    const CUresult result = cuEventSynchronize(hEvent);
    free(hEvent);
    return result;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    RETURN_IF_FAILED(device_status());
    if (hStream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    hStream->capture = memory_alloc(1, sizeof *hStream->capture);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    CUgraph graph = hStream->capture;
    if (!graph)
        return CUDA_ERROR_ILLEGAL_STATE;
    hStream->capture = NULL;
    *phGraph = graph->is_spoiled ? NULL : graph;
    if (*phGraph)
        return CUDA_SUCCESS;
    cuGraphDestroy(graph);
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    RETURN_IF_FAILED(device_status());
    CUgraphExec ready = *phGraphExec = memory_alloc(1, sizeof *ready);
    for (size_t i = 0; i < hGraph->works.count; i++)
        array_push(&ready->graph.works, copy_of(hGraph->works.items[i]));
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    for (size_t i = 0; i < hGraphExec->graph.works.count; i++)
        RETURN_IF_FAILED(stream_add(hStream, hGraphExec->graph.works.items[i]));
    return device_status();
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    for (size_t i = 0; i < hGraph->works.count; i++)
        free((void *)hGraph->works.items[i].data);
    array_free(&hGraph->works);
    free(hGraph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    return cuGraphDestroy(&hGraphExec->graph);
}
