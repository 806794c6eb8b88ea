/* Takes a request through the api layer: fields, task, generation, response. */
#include "api/call.h"

#include "api/body.h"
#include "api/response.h"
#include "api/tokenize.h"

enum {
    SLOW_READ = 2048 /* tokens and logprobs; writing so many takes about a millisecond */
};

struct call {
    struct buffer answer; /* of an endpoint that needs no engine */

    struct task task;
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

static bool begin(struct call *call, const struct api *api, const struct fields *fields,
                  struct waker waker, struct error *error)
{
    if (fields->endpoint == ENDPOINT_TOKENIZE)
        return tokenize_answer(api, fields, &call->answer, error);
    if (fields->endpoint == ENDPOINT_DETOKENIZE)
        return tokenize_answer_inverse(api, fields, &call->answer, error);

    if (!task_prepare(&call->task, api, fields, error))
        return false;
    response_init(&call->response, api, &call->task);
    call->generation = generation_start(api, &call->task, waker, error);
    return call->generation != NULL;
}

struct call *call_start(const struct api *api, enum endpoint endpoint, struct str body,
                        struct waker waker, struct error *error)
{
    json_t *json = body_parse(body, error);
    if (!json)
        return NULL;

    struct fields fields;
    struct call *call = memory_alloc(1, sizeof *call);
    const bool ok =
        fields_read(&fields, api, endpoint, json, error) && begin(call, api, &fields, waker, error);
    json_decref(json);
    if (!ok) {
        call_free(call);
        return NULL;
    }
    return call;
}

bool call_streams(const struct call *call)
{
    return call->task.stream;
}

enum call_state call_state(const struct call *call)
{
    if (!call->generation)
        return CALL_READY;
    size_t entries;
    if (!generation_peek(call->generation, &entries))
        return CALL_WAITING;

    const struct task *task = &call->task;
    if (!call->response.started && (task->echo || task->return_token_ids))
        entries += task->prompt.count;
    return entries > SLOW_READ ? CALL_READY_SLOW : CALL_READY;
}

bool call_read(struct call *call, struct buffer *out)
{
    if (!call->generation) {
        buffer_append(out, buffer_str(&call->answer));
        return true;
    }
    if (!generation_take(call->generation, &call->progress))
        return false;
    response_write(&call->response, &call->progress, out);
    return call->progress.finish != FINISH_NONE;
}

void call_free(struct call *call)
{
    if (call->generation)
        generation_free(call->generation);
    response_free(&call->response);
    progress_free(&call->progress);
    task_free(&call->task);
    buffer_free(&call->answer);
    free(call);
}
