/* Reads requests and results, and writes results. */
#include "cli/batch_format.h"

#include <inttypes.h>
#include <strings.h>

#include "api/emit.h"
#include "api/errors.h"
#include "api/request/body.h"
#include "base/machine.h"
#include "cli/batch_ids.h"

#define ID_PREFIX "vllm-"

enum {
    HEX_DIGITS = 16 /* of 64 bits */
};

/* body_parse bounds the memory, but words its complaints for a body of several lines. */
static json_t *parse_line(struct str line, const struct api_limits *limits, struct error *error)
{
    struct error cause = {0};
    json_t *json = body_parse(line, limits, &cause);
    if (json)
        return json;
    if (cause.kind != ERROR_MALFORMED) {
        *error = cause;
        return NULL;
    }

    json_error_t why;
    json = json_loadb(line.data, line.size, JSON_ALLOW_NUL | JSON_DECODE_ANY, &why);
    if (json)
        error_set(error, ERROR_MALFORMED, "each line must be one JSON object");
    else
        error_set(error, ERROR_MALFORMED, "not valid JSON at column %d: %s", why.column, why.text);
    json_decref(json);
    return NULL;
}

/* Finds the id in a line that is not JSON as a whole, such as one that Python wrote with a NaN. */
static json_t *salvage_id(struct str line)
{
    const struct str key = STR("\"custom_id\":");
    const size_t at = str_find(line, key);
    if (at == STR_NOT_FOUND)
        return NULL;
    struct str rest = str_slice(line, at + key.size, line.size);
    while (str_starts_with(rest, STR(" ")))
        rest = str_slice(rest, 1, rest.size);
    if (!str_starts_with(rest, STR("\"")))
        return NULL;
    return json_loadb(rest.data, rest.size,
                      JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL);
}

static bool read_fields(struct batch_request *request, const json_t *json, const char *model,
                        struct error *error)
{
    json_t *custom_id = json_object_get(json, "custom_id");
    if (!json_is_string(custom_id))
        return field_fail(error, ERROR_MALFORMED, "custom_id", "%s",
                          custom_id ? "must be a string" : "is missing");
    request->custom_id = json_incref(custom_id);

    const json_t *method = json_object_get(json, "method");
    if (method && !(json_is_string(method) && strcasecmp(json_string_value(method), "POST") == 0))
        return field_fail(error, ERROR_INVALID, "method", "must be POST");

    const char *url = json_string_value(json_object_get(json, "url"));
    if (!url)
        return field_fail(error, ERROR_MALFORMED, "url",
                          "must be given, such as /v1/chat/completions");
    request->endpoint = call_find_endpoint(url);
    if (request->endpoint == ENDPOINT_NONE || (request->endpoint & ENDPOINTS_OF_ADAPTERS))
        return field_fail(error, ERROR_UNSUPPORTED, "url",
                          "%.200s is not supported; /v1/chat/completions, /v1/completions, "
                          "/v1/embeddings, /pooling, /classify, /score and /rerank are",
                          url);

    const json_t *body = json_object_get(json, "body");
    if (!json_is_object(body))
        return field_fail(error, ERROR_MALFORMED, "body", "must be a JSON object");
    request->body = json_dumps(body, JSON_COMPACT);

    struct buffer all = {0};
    buffer_format(&all, "%s\n%s\n%s", model, url, request->body);
    request->fingerprint = batch_digest(buffer_str(&all)).words[0];
    buffer_free(&all);
    return true;
}

bool batch_read_request(struct batch_request *request, struct str line, const struct api *api,
                        struct error *error)
{
    json_t *json = parse_line(line, &api->settings.limits, error);
    if (!json)
        request->custom_id = salvage_id(line);
    const bool ok = json && read_fields(request, json, api->names[0], error);
    json_decref(json);
    return ok;
}

void batch_free_request(struct batch_request *request)
{
    json_decref(request->custom_id);
    free(request->body);
}

void batch_write_result(const struct batch_result *result, struct buffer *out)
{
    uint64_t bits[3];
    machine_random(bits, sizeof bits);
    char id[48], request_id[48];
    snprintf(id, sizeof id, ID_PREFIX "%016" PRIx64 "%016" PRIx64, bits[0], result->fingerprint);
    snprintf(request_id, sizeof request_id, "vllm-batch-%016" PRIx64 "%016" PRIx64, bits[1],
             bits[2]);
    const int status = result->error ? errors_status(result->error) : 200;

    emit_object(out, NULL);
    emit_string(out, "id", id);
    if (result->custom_id)
        emit_text(out, "custom_id", str_from_json(result->custom_id));
    else
        emit_null(out, "custom_id");
    emit_object(out, "response");
    emit_int(out, "status_code", status);
    emit_string(out, "request_id", request_id);
    emit_key(out, STR("body"));
    buffer_append(out, result->error ? STR("null") : result->answer);
    emit_object_end(out);
    emit_key(out, STR("error"));
    if (result->error)
        errors_write(result->error, status, out);
    else
        buffer_append(out, STR("null"));
    emit_object_end(out);
    buffer_append_byte(out, '\n');
}

enum batch_line batch_read_result(struct str line, struct batch_request *request)
{
    json_error_t why;
    json_t *json = json_loadb(line.data, line.size, JSON_ALLOW_NUL, &why);
    if (!json) {
        const struct str opening = STR("{\"id\":\"" ID_PREFIX);
        return str_starts_with(line, opening) || str_starts_with(opening, line) ? BATCH_FRAGMENT
                                                                                : BATCH_OTHER;
    }

    const char *id;
    json_t *custom_id;
    int status;
    enum batch_line kind = BATCH_OTHER;
    if (json_unpack(json, "{s:s, s:o, s:{s:i}}", "id", &id, "custom_id", &custom_id, "response",
                    "status_code", &status) == 0 &&
        strlen(id) == strlen(ID_PREFIX) + 2 * HEX_DIGITS)
        kind = status == 200 && json_is_string(custom_id) ? BATCH_ANSWER : BATCH_FAILURE;
    if (kind == BATCH_ANSWER) {
        request->custom_id = json_incref(custom_id);
        request->fingerprint = strtoull(id + strlen(ID_PREFIX) + HEX_DIGITS, NULL, 16);
    }
    json_decref(json);
    return kind;
}
