/* Listens to the engine on behalf of one vector task, and only copies what it hears. */
#include "api/vector/job.h"

#include <pthread.h>

#include "api/errors.h"
#include "api/lora/lora.h"
#include "api/vector/answer.h"
#include "base/clock.h"
#include "base/machine.h"

enum {
    INPUTS_PER_PLACE = 16 /* in the queue; so many take about the memory of a choice */
};

struct item {
    size_t first_value;
    double started; /* 0 until then */
};

struct vector_job {
    const struct api *api;
    struct vector_task task;
    struct waker waker;
    double queued;
    uint64_t id;

    pthread_mutex_t lock; /* guards the rest */
    struct item *items;
    float *values;
    size_t unfinished;
    struct error failure;
    bool abandoned; /* by the owner; whoever comes last frees the job */
};

static int places_of(const struct api *api, const struct vector_task *task)
{
    const int places = (int)DIVIDE_UP(task->inputs.items.count, INPUTS_PER_PLACE);
    return MIN_OF(places, api->settings.max_open_choices);
}

static void destroy(struct vector_job *job)
{
    free(job->items);
    free(job->values);
    vector_task_free(&job->task);
    pthread_mutex_destroy(&job->lock);
    if (job->api->version)
        lora_unpin(job->api->version);
    free(job);
}

static void count_inputs(const struct vector_job *job, int waiting, int running)
{
    if (job->api->version)
        lora_count_samples(job->api->version, waiting, running);
}

static bool has_ended(const struct vector_job *job)
{
    return job->unfinished == 0 || job->failure.kind != ERROR_NONE;
}

static void finish_input(struct vector_job *job, int index, enum finish_reason finish)
{
    const struct timeline timeline = {job->task.arrived, job->queued, job->items[index].started,
                                      .prompt_tokens = job->task.inputs.items.items[index].length};
    const bool started = timeline.started > 0;
    count_inputs(job, -!started, -started);
    statistics_add_choice(job->api->statistics, &timeline, MIN_OF(finish, FINISH_ERROR));
    job->unfinished--;
    if (finish == FINISH_ERROR && job->failure.kind == ERROR_NONE)
        errors_set_not_finite(&job->failure);
    if (finish == FINISH_LOST)
        engine_check(job->api->engine, &job->failure);
    if (finish == FINISH_ABORT)
        error_set(&job->failure, ERROR_UNAVAILABLE, "The request was cancelled.");
}

static bool listen_to_engine(void *context, const struct engine_event *event)
{
    struct vector_job *job = context;
    pthread_mutex_lock(&job->lock);
    const bool had_ended = has_ended(job);
    struct item *item = &job->items[event->sample];
    const size_t width = job->task.model.width;
    if (event->kind == EVENT_STARTED) {
        item->started = clock_seconds();
        count_inputs(job, -1, 1);
    } else if (event->kind == EVENT_VECTORS) {
        memcpy(job->values + item->first_value + event->first_vector * width, event->vectors,
               event->vector_count * width * sizeof(float));
    } else {
        finish_input(job, event->sample, event->finish);
    }

    if (!had_ended && has_ended(job) && !job->abandoned)
        job->waker.wake(job->waker.context);
    const bool last = job->abandoned && job->unfinished == 0;
    pthread_mutex_unlock(&job->lock);
    if (last)
        destroy(job);
    return true;
}

static struct vector_job *create(const struct api *api, const struct vector_task *task,
                                 struct waker waker)
{
    const size_t count = task->inputs.items.count;
    struct vector_job *job = memory_alloc(1, sizeof *job);
    *job = (struct vector_job){api, *task, waker, clock_seconds(), .unfinished = count};
    pthread_mutex_init(&job->lock, NULL);
    if (api->version)
        lora_pin(api->version);

    job->values = memory_resize(NULL, task->values, sizeof *job->values);
    job->items = memory_alloc(count, sizeof *job->items);
    for (size_t i = 1; i < count; i++)
        job->items[i].first_value =
            job->items[i - 1].first_value + vector_task_rows(task, i - 1) * task->model.width;
    return job;
}

struct vector_job *vector_job_start(const struct api *api, struct vector_task *task,
                                    struct waker waker, struct error *error)
{
    if (!machine_check_room(task->values * sizeof(float) + 2 * vector_answer_size(task), error) ||
        !api_take_room(api, places_of(api, task), error)) {
        vector_task_free(task);
        return NULL;
    }

    struct vector_job *job = create(api, task, waker);
    const struct engine_request request = {
        .inputs = job->task.inputs.items.items,
        .samples = (int)job->task.inputs.items.count,
        .priority = job->task.priority,
        .cache_salt = buffer_str(&job->task.cache_salt),
        .adapter = api->adapter,
        .listener = listen_to_engine,
        .context = job,
    };
    count_inputs(job, request.samples, 0);
    job->id = engine_submit(api->engine, &request, error);
    if (job->id != 0)
        return job;

    count_inputs(job, -request.samples, 0);
    job->unfinished = 0;
    vector_job_free(job);
    return NULL;
}

const struct vector_task *vector_job_task(const struct vector_job *job)
{
    return &job->task;
}

bool vector_job_ended(struct vector_job *job)
{
    pthread_mutex_lock(&job->lock);
    const bool ended = has_ended(job);
    pthread_mutex_unlock(&job->lock);
    return ended;
}

float *vector_job_values(struct vector_job *job, struct error *error)
{
    pthread_mutex_lock(&job->lock);
    *error = job->failure;
    pthread_mutex_unlock(&job->lock);
    return error->kind == ERROR_NONE ? job->values : NULL;
}

void vector_job_free(struct vector_job *job)
{
    job->api->counters->open_choices -= places_of(job->api, &job->task);
    pthread_mutex_lock(&job->lock);
    job->abandoned = true;
    const bool last = job->unfinished == 0;
    if (!last)
        engine_abort(job->api->engine, job->id);
    pthread_mutex_unlock(&job->lock);
    if (last)
        destroy(job);
}
