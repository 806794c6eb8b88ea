/* Takes a request through the api layer: fields, task, the engine's work, answer. */
#include "api/call.h"

#include <errno.h>

#include "api/answer/response.h"
#include "api/errors.h"
#include "api/lora/update.h"
#include "api/media/media.h"
#include "api/request/body.h"
#include "api/tokenize.h"
#include "api/vector/answer.h"
#include "api/vector/job.h"
#include "base/clock.h"

enum {
    SLOW_READ = 64 << 10, /* bytes; writing so many takes about a millisecond */
    MAX_CLAIMS = 4,       /* for an adapter whose files keep changing under its load */
};

struct call {
    const struct api *model;
    struct buffer answer; /* of an endpoint that needs no engine, or the start of a job's */

    /* Until the call has begun, it has some of these. Media come before an adapter. */
    struct media_job *media;
    struct lora_update *update;
    struct lora_claim *claim;
    int claims;
    struct call_request kept; /* while media or a claim wait; the call owns its texts */

    struct vector_job *job;

    struct transfer_params unused; /* a lease that is ours to give back, until work begins */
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
    {"/v1/embeddings", ENDPOINT_EMBEDDINGS},
    {"/pooling", ENDPOINT_POOLING},
    {"/classify", ENDPOINT_CLASSIFY},
    {"/score", ENDPOINT_SCORE},
    {"/v1/score", ENDPOINT_SCORE},
    {"/rerank", ENDPOINT_RERANK},
    {"/v1/rerank", ENDPOINT_RERANK},
    {"/v2/rerank", ENDPOINT_RERANK},
    {"/tokenize", ENDPOINT_TOKENIZE},
    {"/detokenize", ENDPOINT_DETOKENIZE},
    {"/v1/load_lora_adapter", ENDPOINT_LOAD_ADAPTER},
    {"/v1/unload_lora_adapter", ENDPOINT_UNLOAD_ADAPTER},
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

static struct str id_of(const struct call_request *request, const struct fields *fields)
{
    const bool from_body = !request->id || (request->id_is_default && fields->request_id);
    return from_body ? str_from_json(fields->request_id) : str_from(request->id);
}

static bool generate(struct call *call, const struct api *api, const struct call_request *request,
                     struct fields *fields, struct error *error)
{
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
    call->unused.borrows = false;
    response_init(&call->response, api, generation_task(call->generation), id_of(request, fields));
    return true;
}

static bool pool(struct call *call, const struct api *api, const struct call_request *request,
                 const struct fields *fields, struct error *error)
{
    struct vector_task task;
    if (!vector_task_prepare(&task, api, fields, error)) {
        vector_task_free(&task);
        return false;
    }
    if (request->arrived > 0)
        task.arrived = request->arrived;

    vector_answer_begin(api, request->endpoint, id_of(request, fields), &call->answer);
    call->job = vector_job_start(api, &task, request->waker, error);
    return call->job != NULL;
}

static bool begin(struct call *call, const struct api *api, const struct call_request *request,
                  struct fields *fields, struct error *error)
{
    if (request->endpoint == ENDPOINT_TOKENIZE)
        return tokenize_answer(api, fields, &call->answer, error);
    if (request->endpoint == ENDPOINT_DETOKENIZE)
        return tokenize_answer_inverse(api, fields, &call->answer, error);
    if (request->priority)
        read_priority(request->priority, &fields->priority);
    return request->endpoint & ENDPOINTS_OF_VECTORS ? pool(call, api, request, fields, error)
                                                    : generate(call, api, request, fields, error);
}

static void drop_claim(struct call *call)
{
    if (call->claim)
        lora_claim_free(call->claim);
    call->claim = NULL;
}

/* Keeps the claim if it has to wait. */
static bool begin_with_adapter(struct call *call, const struct call_request *request,
                               struct fields *fields, struct error *error)
{
    const struct api *model = call->model;
    const struct str name = str_from_json(fields->model);
    if (!call->claim && model->lora) {
        call->claim = lora_claim(model->lora, name, request->waker);
        call->claims++;
    }
    if (!call->claim) {
        error_name_field(error, "model");
        return error_fail(error, ERROR_NOT_FOUND, "The model `%.200s` does not exist. Try `%s`.",
                          name.data, model->names[0]);
    }
    if (!lora_claim_is_settled(call->claim))
        return true;

    const struct api *api = lora_claim_api(call->claim, error);
    const bool ok = api && begin(call, api, request, fields, error);
    drop_claim(call);
    if (api || error->kind != ERROR_UNAVAILABLE || call->claims == MAX_CLAIMS)
        return ok;
    *error = (struct error){0};
    return begin_with_adapter(call, request, fields, error);
}

static bool update_adapters(struct call *call, const struct fields *fields, struct waker waker,
                            struct error *error)
{
    struct lora *lora = call->model->lora;
    if (!lora)
        return error_fail(error, ERROR_UNSUPPORTED, "Adapters need --enable-lora.");
    if (fields->endpoint == ENDPOINT_UNLOAD_ADAPTER)
        return lora_update_unload(lora, fields, &call->answer, error);
    call->update = lora_update_start(lora, fields, waker, error);
    return call->update != NULL;
}

static void drop_media(struct call *call)
{
    if (call->media)
        media_job_leave(call->media);
    call->media = NULL;
}

static bool dispatch(struct call *call, const struct call_request *request, struct fields *fields,
                     struct error *error)
{
    if (request->endpoint & ENDPOINTS_OF_ADAPTERS)
        return update_adapters(call, fields, request->waker, error);
    fields->is_offline = request->is_offline;
    const struct str name = str_from_json(fields->model);
    const bool wants_adapter = name.size > 0 && !api_find_name(call->model, name);
    const bool reads_media =
        request->endpoint & (ENDPOINT_CHAT | ENDPOINT_TOKENIZE | ENDPOINT_OFFLINE);
    if (reads_media && !call->media && (!wants_adapter || call->model->lora) &&
        !media_job_start(&call->media, call->model, fields, request->waker, error))
        return false;
    if (call->media && !media_job_has_ended(call->media))
        return true;
    if (call->media && !media_job_layout(call->media, error))
        return false;

    fields->media = call->media;
    const bool ok = wants_adapter ? begin_with_adapter(call, request, fields, error)
                                  : begin(call, call->model, request, fields, error);
    if (!call->claim)
        drop_media(call);
    return ok;
}

/* Parsed, a body takes many times its size. So a call that had to wait parses it once more. */
static bool attempt(struct call *call, const struct call_request *request, struct error *error)
{
    errno = 0;
    json_t *body = body_parse(request->body, &call->model->settings.limits, error);
    struct fields fields;
    if (request->endpoint & (ENDPOINT_CHAT | ENDPOINT_COMPLETIONS))
        transfer_params_read(&call->unused, call->model,
                             json_object_get(body, "kv_transfer_params"), &(struct error){0});
    const bool ok = body && fields_read(&fields, call->model, request->endpoint, body, error) &&
                    dispatch(call, request, &fields, error);
    error_suspect_shortage(error);
    json_decref(body);
    return ok;
}

static void keep_request(struct call *call, const struct call_request *request)
{
    struct call_request *kept = &call->kept;
    *kept = *request;
    kept->body.data = memory_copy(request->body.data, request->body.size);
    if (request->id)
        kept->id = memory_copy(request->id, strlen(request->id));
    if (request->priority)
        kept->priority = memory_copy(request->priority, strlen(request->priority));
    if (request->arrived == 0)
        kept->arrived = clock_seconds();
}

static void drop_request(struct call *call)
{
    free((char *)call->kept.body.data);
    free((char *)call->kept.id);
    free((char *)call->kept.priority);
    call->kept = (struct call_request){0};
}

struct call *call_start(const struct api *api, const struct call_request *request,
                        struct error *error)
{
    struct call *call = memory_alloc(1, sizeof *call);
    call->model = api;
    if (!vector_task_check_endpoint(api, request->endpoint, error) ||
        !attempt(call, request, error)) {
        call_free(call);
        return NULL;
    }
    if (call->claim || call->media)
        keep_request(call, request);
    return call;
}

bool call_has_begun(const struct call *call)
{
    return !call->claim && !call->update && !call->media;
}

bool call_resume(struct call *call, struct error *error)
{
    const bool ok = call->update ? lora_update_advance(call->update, &call->answer, error)
                                 : attempt(call, &call->kept, error);
    if (call->update && call->answer.size > 0) {
        lora_update_free(call->update);
        call->update = NULL;
    }
    if (call_has_begun(call))
        drop_request(call);
    return ok;
}

bool call_streams(const struct call *call)
{
    return call->generation && generation_task(call->generation)->stream;
}

enum call_state call_state(const struct call *call)
{
    if (call->update)
        return lora_update_is_due(call->update) ? CALL_DUE : CALL_WAITING;
    if (call->claim)
        return lora_claim_is_settled(call->claim) ? CALL_DUE : CALL_WAITING;
    if (call->media)
        return media_job_has_ended(call->media) ? CALL_DUE : CALL_WAITING;

    size_t size = call->job ? vector_answer_size(vector_job_task(call->job)) : 0;
    if (call->job && !vector_job_ended(call->job))
        return CALL_WAITING;
    if (call->generation && !generation_peek(call->generation, &size))
        return CALL_WAITING;
    return size > SLOW_READ ? CALL_READY_SLOW : CALL_READY;
}

static bool read_vectors(struct call *call, struct buffer *out, struct error *error)
{
    if (!vector_job_ended(call->job))
        return false;
    float *values = vector_job_values(call->job, error);
    if (values) {
        buffer_append(out, buffer_str(&call->answer));
        vector_answer_end(vector_job_task(call->job), values, out);
    }
    return true;
}

bool call_read(struct call *call, struct buffer *out, struct error *error)
{
    if (call->job)
        return read_vectors(call, out, error);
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
    else if (call_streams(call) && !generation_task(call->generation)->is_offline)
        errors_write_events(error, out);
    return true;
}

void call_free(struct call *call)
{
    if (call->update)
        lora_update_free(call->update);
    drop_claim(call);
    drop_media(call);
    drop_request(call);
    if (call->unused.borrows)
        engine_borrow(call->model->engine, 0, &call->unused.lease, NULL);
    if (call->job)
        vector_job_free(call->job);
    response_free(&call->response);
    if (call->generation)
        generation_free(call->generation);
    progress_free(&call->progress);
    buffer_free(&call->answer);
    free(call);
}
