/* Sends a request to a tiny model, and reads the answer. The parts are the HTTP head, whose Host
 * names the model, the body, and a file whose base64 takes the place of @FILE@ in the body.
 *
 * A request reaches nothing outside: no model has adapters or transfers, a URL that is not data:
 * ends here, and ffmpeg cannot be found. */
#include <openssl/evp.h>
#include <semaphore.h>

#include "api/call.h"
#include "api/errors.h"
#include "api/transfer/params.h"
#include "fuzz/fuzz.h"
#include "media/fetch_scheme.h"
#include "server/request.h"

/* These two are linked in place of the real ones. */
bool fetch_http(const struct fetch *fetch, struct str rest, struct buffer *bytes,
                struct error *error)
{
    return error_fail(error, ERROR_INVALID, "a fuzz target downloads nothing");
}

bool fetch_file(const struct fetch *fetch, struct str rest, struct buffer *bytes,
                struct error *error)
{
    return error_fail(error, ERROR_INVALID, "a fuzz target reads no file");
}

static const char *const model_names[] = {"chat", "omni", "embedder", "reranker"};
static struct api *models[COUNT_OF(model_names)];
static json_t *short_answers;
static sem_t woken;

static struct api *load(const char *const *name)
{
    struct api_options options = {
        .model = fuzz_fixture(*name),
        .names = {name, 1},
        .settings = api_default_settings,
        .engine = {.device = "cpu",
                   .threads = 1,
                   .max_model_len = 160,
                   .max_num_seqs = 4,
                   .kv_cache_memory_bytes = 4 << 20,
                   .scheduling_policy = "priority"},
    };
    options.settings.seed = 0;
    options.settings.override_generation_config = short_answers;
    options.settings.limits.max_choices = 4;
    options.settings.limits.max_inputs = 8;
    options.settings.media.cache_gib = 0.01;

    struct error error = {0};
    struct api *api = api_create(&options, &error);
    fuzz_outcome(api != NULL, &error);
    assert(api);
    return api;
}

static void free_models(void)
{
    for (size_t i = 0; i < COUNT_OF(models); i++)
        api_free(models[i]);
}

static void load_models(void)
{
    setenv("PATH", fuzz_folder(), 1);
    sem_init(&woken, 0, 0);
    short_answers = json_pack("{si}", "max_new_tokens", 32);
    for (size_t i = 0; i < COUNT_OF(models); i++)
        models[i] = load(&model_names[i]);
    atexit(free_models);
}

/* A token may be a NUL and a key, which is JSON though Jansson refuses it. */
static void check_json(struct str text)
{
    json_error_t why;
    json_t *value = json_loadb(text.data, text.size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &why);
    assert(value ? json_is_object(value) : json_error_code(&why) == json_error_null_byte_in_key);
    json_decref(value);
}

static void check_events(struct str text)
{
    const struct str start = STR("data: "), end = STR("\n\n");
    while (!str_equal(text, STR("data: [DONE]\n\n"))) {
        const size_t size = str_find(text, end);
        assert(str_starts_with(text, start) && size != STR_NOT_FOUND);
        check_json(str_slice(text, start.size, size));
        text = str_slice(text, size + end.size, text.size);
    }
}

/* Whatever is wrong is the request's fault, but for the ffmpeg that we have hidden. */
static void check_refusal(struct error *error)
{
    struct buffer body = {0};
    errors_write(error, errors_status(error), &body);
    check_json(buffer_str(&body));
    buffer_free(&body);
    const bool is_refusal = errors_status(error) < 500 || strstr(error->message, "ffmpeg");
    fuzz_outcome(false, error);
    assert(is_refusal);
}

static void wake(void *context)
{
    sem_post(&woken);
}

static void finish(struct call *call, struct buffer *answer, struct error *error)
{
    for (;;) {
        const enum call_state state = call_state(call);
        if (state == CALL_WAITING)
            sem_wait(&woken);
        else if (state == CALL_DUE ? !call_resume(call, error) : call_read(call, answer, error))
            return;
    }
}

static void ask(const struct api *api, const struct request *head, struct str body)
{
    const struct call_request request = {
        .endpoint = call_find_endpoint(head->path),
        .body = body,
        .id = head->id,
        .id_is_default = !request_header(head, "X-Request-Id"),
        .priority = request_header(head, "X-Vllm-Priority"),
        .seed_key = 1,
        .waker = {wake},
    };
    if (request.endpoint == ENDPOINT_NONE)
        return;
    struct error error = {0};
    struct buffer answer = {0};
    struct call *call = call_start(api, &request, &error);
    if (call)
        finish(call, &answer, &error);

    if (error.kind || !call)
        check_refusal(&error);
    else if (call_streams(call))
        check_events(buffer_str(&answer));
    else
        check_json(buffer_str(&answer));
    if (call)
        call_free(call);
    buffer_free(&answer);
}

static struct buffer with_file(struct str body, struct str file)
{
    const struct str mark = STR("@FILE@");
    const size_t at = MIN_OF(str_find(body, mark), body.size);
    struct buffer whole = {0};
    buffer_append(&whole, str_slice(body, 0, at));
    if (at < body.size) {
        EVP_EncodeBlock((uint8_t *)buffer_extend(&whole, 4 * DIVIDE_UP(file.size, 3)),
                        (const uint8_t *)file.data, (int)file.size);
        buffer_append(&whole, str_slice(body, at + mark.size, body.size));
    }
    return whole;
}

/* A model without transfers refuses a lease before it reads it. */
static void read_lease(struct str body)
{
    json_t *json = fuzz_next_json(&body);
    const json_t *given = json_object_get(json, "kv_transfer_params");
    struct lease lease;
    struct error error = {0};
    if (given)
        fuzz_outcome(transfer_params_read_lease(&lease, given, &error), &error);
    json_decref(json);
}

/* In two pieces, as it might arrive. False unless it is whole and sound. */
static bool read_head(struct request *head, struct str bytes)
{
    static const struct limits limits = {.head_size = 1024, .header_count = 8};
    const size_t cut = bytes.size / 3;
    struct error error = {0};
    if (request_read_head(head, str_slice(bytes, 0, cut), &limits, &error) &&
        request_read_head(head, str_slice(bytes, cut, bytes.size), &limits, &error))
        return head->head_complete;
    check_refusal(&error);
    return false;
}

void fuzz_one(struct str input)
{
    if (!models[0])
        load_models();
    struct request *head = request_create(NULL);
    const char *host =
        read_head(head, fuzz_next_part(&input)) ? request_header(head, "Host") : NULL;
    const struct str text = fuzz_next_part(&input);
    read_lease(text);

    struct buffer body = with_file(text, input);
    for (size_t i = 0; host && i < COUNT_OF(models); i++) {
        if (strcmp(host, model_names[i]) == 0)
            ask(models[i], head, buffer_str(&body));
    }
    buffer_free(&body);
    request_free(head);
}
