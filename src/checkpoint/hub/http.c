/* Sends requests with libcurl, over connections that are kept between them. */
#include "checkpoint/hub/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/memory.h"
#include "media/fetch.h"

enum {
    MAX_REDIRECTS = 10,
    CONNECT_SECONDS = 10,
    RECEIVE_BUFFER = 512 << 10,
    ORIGIN_SIZE = sizeof((struct hub_response){0}).origin,
};

struct hub_http {
    CURL *curl;
    struct curl_slist *authorization;
    char hub_origin[ORIGIN_SIZE];
    char failure[CURL_ERROR_SIZE];
    const _Atomic bool *cancelled;

    /* The request under way. */
    struct hub_http_request request;
    struct hub_response *response;
    struct error *error;
};

/* "scheme://host:port". Fails for anything but an HTTP or HTTPS URL. */
static bool read_origin(const char *url, char origin[ORIGIN_SIZE])
{
    char *scheme = NULL;
    char *host = NULL;
    char *port = NULL;
    CURLU *parts = curl_url();
    const bool ok = parts && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
                    curl_url_get(parts, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
                    curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                    curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                    (strcmp(scheme, "https") == 0 || strcmp(scheme, "http") == 0) &&
                    snprintf(origin, ORIGIN_SIZE, "%s://%s:%s", scheme, host, port) < ORIGIN_SIZE;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return ok;
}

/* Copies the value of `line` if it is the header `name`. */
static void keep_header(struct str line, const char *name, char *value, size_t capacity)
{
    size_t start = strlen(name) + 1;
    if (line.size < start || line.data[start - 1] != ':' ||
        strncasecmp(line.data, name, start - 1) != 0)
        return;

    size_t end = line.size;
    while (start < end && strchr(" \t", line.data[start]))
        start++;
    while (start < end && strchr(" \t\r\n", line.data[end - 1]))
        end--;
    snprintf(value, capacity, "%.*s", STR_ARGS(str_slice(line, start, end)));
}

static size_t on_header(char *data, size_t one, size_t size, void *context)
{
    const struct hub_http *http = context;
    struct hub_response *to = http->response;
    const struct str line = {data, size};

    if (str_starts_with(line, STR("HTTP/"))) {
        curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &to->status);
        to->etag[0] = to->content_length[0] = to->error_code[0] = to->error_message[0] = '\0';
    }
    if (!to->linked_etag[0])
        keep_header(line, "X-Linked-Etag", to->linked_etag, sizeof to->linked_etag);
    if (!to->linked_size[0])
        keep_header(line, "X-Linked-Size", to->linked_size, sizeof to->linked_size);
    keep_header(line, "ETag", to->etag, sizeof to->etag);
    keep_header(line, "Content-Length", to->content_length, sizeof to->content_length);
    keep_header(line, "X-Error-Code", to->error_code, sizeof to->error_code);
    keep_header(line, "X-Error-Message", to->error_message, sizeof to->error_message);
    return size;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    const struct hub_http *http = context;
    if (http->response->status / 100 != 2 || !http->request.sink)
        return size;
    const struct str bytes = {data, size};
    return http->request.sink(http->request.context, http->response, bytes, http->error) ? size : 0;
}

/* libcurl calls this about once a second even while nothing arrives. */
static int on_progress(void *context, curl_off_t to_receive, curl_off_t received,
                       curl_off_t to_send, curl_off_t sent)
{
    const struct hub_http *http = context;
    return *http->cancelled;
}

static void configure(struct hub_http *http, const struct hub_settings *settings)
{
    CURL *curl = http->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "samewise/" SAMEWISE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->failure);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings->stall_seconds);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, http);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, http);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, http);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (settings->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);

    if (settings->token) {
        struct buffer header = {0};
        buffer_format(&header, "Authorization: Bearer %s", settings->token);
        http->authorization = curl_slist_append(NULL, header.data);
        buffer_free(&header);
    }
}

struct hub_http *hub_http_create(const struct hub_settings *settings, struct error *error)
{
    fetch_start_curl();
    struct hub_http *http = memory_alloc(1, sizeof *http);
    http->cancelled = settings->cancelled;
    http->curl = curl_easy_init();
    if (http->curl && read_origin(settings->endpoint, http->hub_origin)) {
        configure(http, settings);
        return http;
    }

    if (!http->curl)
        error_set(error, ERROR_SYSTEM, "libcurl failed to start");
    error_set(error, ERROR_INVALID, "HF_ENDPOINT must be an http:// or https:// URL");
    hub_http_free(http);
    return NULL;
}

void hub_http_free(struct hub_http *http)
{
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->authorization);
    free(http);
}

/* One request, with no redirect followed. */
static enum hub_outcome exchange(struct hub_http *http, const char *url, struct error *error)
{
    struct hub_response *response = http->response;
    if (!read_origin(url, response->origin)) {
        error_set(error, ERROR_MALFORMED, "redirected to something other than an HTTP URL");
        return HUB_FAILED;
    }
    response->from_hub = strcasecmp(response->origin, http->hub_origin) == 0;
    response->status = 0;

    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", http->request.offset);
    curl_easy_setopt(http->curl, CURLOPT_URL, url);
    curl_easy_setopt(http->curl, http->request.sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(http->curl, CURLOPT_RANGE, http->request.offset > 0 ? range : NULL);
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER,
                     response->from_hub ? http->authorization : NULL);

    const CURLcode code = curl_easy_perform(http->curl);
    if (code == CURLE_OK)
        return HUB_ANSWERED;
    if (*http->cancelled) {
        error_set(error, ERROR_UNAVAILABLE, "the download was cancelled");
        return HUB_FAILED;
    }
    error_set(error, ERROR_SYSTEM, "%s %s: %s",
              response->status ? "lost the connection to" : "cannot reach", response->origin,
              http->failure[0] ? http->failure : curl_easy_strerror(code));
    const bool lasting = code == CURLE_WRITE_ERROR || code == CURLE_PEER_FAILED_VERIFICATION ||
                         code == CURLE_SSL_CACERT_BADFILE;
    return lasting ? HUB_FAILED : HUB_BROKEN;
}

enum hub_outcome hub_http_send(struct hub_http *http, struct hub_http_request request,
                               struct hub_response *response, struct error *error)
{
    *response = (struct hub_response){0};
    http->request = request;
    http->response = response;
    http->error = error;

    const char *url = request.url;
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        const enum hub_outcome outcome = exchange(http, url, error);
        if (outcome != HUB_ANSWERED)
            return outcome;

        char *next = NULL;
        curl_easy_getinfo(http->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next || (!request.sink && response->linked_etag[0] && response->linked_size[0]))
            return HUB_ANSWERED;
        url = next;
    }
    error_set(error, ERROR_SYSTEM, "more than %d redirects", MAX_REDIRECTS);
    return HUB_FAILED;
}

const char *hub_http_escape_part(struct hub_http *http, struct str text, struct arena *arena)
{
    char *part = curl_easy_escape(http->curl, text.size ? text.data : "", (int)text.size);
    const char *escaped = arena_format(arena, "%s", part);
    curl_free(part);
    return escaped;
}

const char *hub_http_escape(struct hub_http *http, const char *path, struct arena *arena)
{
    const size_t size = strcspn(path, "/");
    const char *first = hub_http_escape_part(http, (struct str){path, size}, arena);
    if (!path[size])
        return first;
    return arena_format(arena, "%s/%s", first, hub_http_escape(http, path + size + 1, arena));
}
