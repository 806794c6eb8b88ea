/* Takes a request through the api layer: fields, task, generation, response. */
#include "api/call.h"

#include "api/body.h"
#include "api/errors.h"
#include "api/response.h"
#include "api/tokenize.h"

enum {
    SLOW_READ = 64 << 10 /* bytes; writing so many takes about a millisecond */
};

struct call {
    struct buffer answer; /* of an endpoint that needs no engine */

    struct generation *generation;
    struct progress progress;
    struct response response;
};

static const struct {
    const char *path;
    enum endpoint endpoint;
} endpoints[] = {
    {"/v1/chat/completions", ENDPOINT_CHAT},
    {"/v1/completions", ENDPOINT_COMPLETIONS},
    {"/tokenize", ENDPOINT_TOKENIZE},
    {"/detokenize", ENDPOINT_DETOKENIZE},
};

enum endpoint call_find_endpoint(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        if (strcmp(path, endpoints[i].path) == 0)
            return endpoints[i].endpoint;
    }
    return ENDPOINT_NONE;
}

/* As in vLLM, a header that is no integer leaves the body's priority, and so changes no answer. */
static void read_priority(const char *text, int64_t *priority)
{
    char *end;
    const int64_t number = strtoll(text, &end, 10);
    if (end != text && *end == '\0')
        *priority = number;
}

static bool generate(struct call *call, const struct api *api, const struct call_request *request,
                     struct fields *fields, struct error *error)
{
    if (request->priority)
        read_priority(request->priority, &fields->priority);
    fields->seed_key = request->seed_key;
    struct task task;
    if (!task_prepare(&task, api, fields, error)) {
        task_free(&task);
        return false;
    }
    if (request->arrived > 0)
        task.arrived = request->arrived;

    call->generation = generation_start(api, &task, request->waker, error);
    if (!call->generation)
        return false;
    const bool from_body = !request->id || (request->id_is_default && fields->request_id);
    response_init(&call->response, api, generation_task(call->generation),
                  from_body ? fields_text(fields->request_id) : str_from(request->id));
    return true;
}

static bool begin(struct call *call, const struct api *api, const struct call_request *request,
                  const json_t *body, struct error *error)
{
    struct fields fields;
    if (!fields_read(&fields, api, request->endpoint, body, error))
        return false;
    if (request->endpoint == ENDPOINT_TOKENIZE)
        return tokenize_answer(api, &fields, &call->answer, error);
    if (request->endpoint == ENDPOINT_DETOKENIZE)
        return tokenize_answer_inverse(api, &fields, &call->answer, error);
    return generate(call, api, request, &fields, error);
}

struct call *call_start(const struct api *api, const struct call_request *request,
                        struct error *error)
{
    json_t *body = body_parse(request->body, &api->settings.limits, error);
    if (!body)
        return NULL;

    struct call *call = memory_alloc(1, sizeof *call);
    const bool ok = begin(call, api, request, body, error);
    json_decref(body);
    if (!ok) {
        call_free(call);
        return NULL;
    }
    return call;
}

bool call_streams(const struct call *call)
{
    return call->generation && generation_task(call->generation)->stream;
}

enum call_state call_state(const struct call *call)
{
    size_t size = 0;
    if (call->generation && !generation_peek(call->generation, &size))
        return CALL_WAITING;
    return size > SLOW_READ ? CALL_READY_SLOW : CALL_READY;
}

bool call_read(struct call *call, struct buffer *out, struct error *error)
{
    if (!call->generation) {
        buffer_append(out, buffer_str(&call->answer));
        return true;
    }

    /* All the choices of a body become ready at once, so it is never read in part. */
    while (generation_take(call->generation, &call->progress))
        response_write(&call->response, &call->progress, out);
    if (!generation_ended(call->generation, error))
        return false;

    if (error->kind == ERROR_NONE)
        response_finish(&call->response, out);
    else if (call_streams(call))
        errors_write_events(error, out);
    return true;
}

void call_free(struct call *call)
{
    if (call->generation)
        generation_free(call->generation);
    response_free(&call->response);
    progress_free(&call->progress);
    buffer_free(&call->answer);
    free(call);
}
