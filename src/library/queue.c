/* Takes requests by their routes to a pool of calls, and its results back as events. */
#include "api/call_pool.h"
#include "api/metrics.h"
#include "api/offline.h"
#include "base/clock.h"
#include "base/thread.h"
#include "library/library.h"

#define OFFLINE "/offline"

struct samewise_queue {
    const struct api *api;
    struct call_pool *pool;
    struct samewise_event event;
};

/* The routes that take no body. */
static const struct report {
    const char *route;
    void (*write)(const struct api *api, struct buffer *out);
} reports[] = {
    {"/v1/models", api_write_models},
    {"/metrics", metrics_write},
    {"/reset_prefix_cache", api_reset_prefix_cache},
    {OFFLINE "/model", offline_write_model},
    {OFFLINE "/vocabulary", offline_write_vocabulary},
};

static const struct report *find_report(const char *route)
{
    for (size_t i = 0; i < COUNT_OF(reports); i++) {
        if (strcmp(route, reports[i].route) == 0)
            return &reports[i];
    }
    return NULL;
}

struct samewise_queue *samewise_queue_create(struct samewise *model, struct samewise_error *error)
{
    if (!samewise_wait(model, -1, error))
        return NULL;
    struct error cause = {0};
    struct call_pool *pool = call_pool_create(model->api, &model->options.engine, &cause);
    if (!library_report(&cause, error))
        return NULL;

    call_pool_allow_streams(pool);
    struct samewise_queue *queue = memory_alloc(1, sizeof *queue);
    *queue = (struct samewise_queue){model->api, pool};
    return queue;
}

void samewise_queue_free(struct samewise_queue *queue)
{
    if (queue)
        call_pool_free(queue->pool);
    free(queue);
}

static bool resolve(const char *route, struct call_request *request, struct error *error)
{
    request->is_offline = str_starts_with(str_from(route), STR(OFFLINE));
    request->endpoint =
        strcmp(route, OFFLINE "/generate") == 0
            ? ENDPOINT_OFFLINE
            : call_find_endpoint(route + (request->is_offline ? strlen(OFFLINE) : 0));
    if (find_report(route))
        return error_fail(error, ERROR_INVALID, "%s is only for samewise_ask", route);
    const int online_only = request->is_offline ? ENDPOINT_CHAT | ENDPOINT_COMPLETIONS : 0;
    return (request->endpoint & ~online_only) ||
           error_fail(error, ERROR_NOT_FOUND, "The library has no route %.200s", route);
}

uint64_t samewise_submit(struct samewise_queue *queue, const char *route, const char *body,
                         struct samewise_error *error)
{
    const locale_t callers = thread_use_c_locale();
    struct error cause = {0};
    struct call_request request = {.body = str_from(body ? body : "")};
    const bool is_known =
        resolve(route, &request, &cause) && engine_check(queue->api->engine, &cause);
    const uint64_t id = is_known ? call_pool_start(queue->pool, request, NULL, &cause) : 0;
    uselocale(callers);
    library_report(&cause, error);
    return id;
}

void samewise_cancel(struct samewise_queue *queue, uint64_t id)
{
    call_pool_cancel(queue->pool, id);
}

static const struct call_result *await_result(struct call_pool *pool, int milliseconds)
{
    const double deadline = clock_seconds() + milliseconds / 1e3;
    for (;;) {
        const struct call_result *result = call_pool_take(pool);
        if (result || call_pool_is_empty(pool))
            return result;
        const double left = MAX_OF(deadline - clock_seconds(), 0);
        if (!call_pool_wait_for(pool, milliseconds < 0 ? -1 : (int)(left * 1e3 + 0.5)))
            return NULL;
    }
}

const struct samewise_event *samewise_take(struct samewise_queue *queue, int milliseconds)
{
    const locale_t callers = thread_use_c_locale();
    const struct call_result *result = await_result(queue->pool, milliseconds);
    uselocale(callers);
    if (!result)
        return NULL;

    struct samewise_event *event = &queue->event;
    event->id = result->id;
    event->text = result->answer.data;
    event->size = result->answer.size;
    event->is_last = result->is_last;
    library_report(&result->error, &event->error);
    return event;
}

static bool collect(struct samewise_queue *queue, struct buffer *answer, struct samewise_error *out)
{
    for (;;) {
        const struct samewise_event *event = samewise_take(queue, -1);
        if (!event)
            continue;
        buffer_append(answer, (struct str){event->text, event->size});
        *out = event->error;
        if (event->is_last)
            return out->status == 0;
    }
}

char *samewise_ask(struct samewise *model, const char *route, const char *body,
                   struct samewise_error *error)
{
    struct buffer answer = {0};
    const struct report *report = find_report(route);
    if (report) {
        if (!samewise_wait(model, -1, error))
            return NULL;
        const locale_t callers = thread_use_c_locale();
        report->write(model->api, &answer);
        uselocale(callers);
        return answer.data;
    }

    struct samewise_queue *queue = samewise_queue_create(model, error);
    if (!queue || !samewise_submit(queue, route, body, error) || !collect(queue, &answer, error))
        buffer_free(&answer);
    samewise_queue_free(queue);
    return answer.data;
}
