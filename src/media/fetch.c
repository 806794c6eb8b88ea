/* Hands a URL to the code of its scheme. */
#include <curl/curl.h>
#include <pthread.h>
#include <strings.h>

#include "base/memory.h"
#include "media/fetch_scheme.h"

enum {
    MAX_URL_BYTES = 16 << 10, /* signed URLs reach a few thousand */
};

static const struct scheme {
    const char *start;
    size_t max_url_bytes;
    bool (*fetch)(const struct fetch *fetch, struct str rest, struct buffer *bytes,
                  struct error *error);
} schemes[] = {
    {"data:", SIZE_MAX, fetch_data},
    {"file:", MAX_URL_BYTES, fetch_file},
    {"http:", MAX_URL_BYTES, fetch_http},
    {"https:", MAX_URL_BYTES, fetch_http},
};

static const struct scheme *find_scheme(struct str url)
{
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        const size_t size = strlen(schemes[i].start);
        if (url.size >= size && strncasecmp(url.data, schemes[i].start, size) == 0)
            return &schemes[i];
    }
    return NULL;
}

bool fetch_downloads(struct str url)
{
    const struct scheme *scheme = find_scheme(str_trim(url));
    return scheme && scheme->fetch == fetch_http;
}

bool fetch_bytes(struct fetch fetch, struct buffer *bytes, struct error *error)
{
    fetch.url = str_trim(fetch.url);
    const struct scheme *scheme = find_scheme(fetch.url);
    if (!scheme)
        return error_fail(error, ERROR_INVALID,
                          "the URL must look like https://HOST/PATH, http://HOST/PATH, "
                          "data:TYPE;base64,DATA or file:///PATH");
    if (fetch.url.size > scheme->max_url_bytes)
        return error_fail(error, ERROR_INVALID, "the URL is longer than %zu bytes",
                          scheme->max_url_bytes);

    const size_t start = bytes->size;
    const struct str rest = str_slice(fetch.url, strlen(scheme->start), fetch.url.size);
    const bool ok = scheme->fetch(&fetch, rest, bytes, error);
    if (!ok)
        buffer_truncate(bytes, start);
    return ok;
}

bool fetch_too_large(size_t max_bytes, struct error *error)
{
    return error_fail(error, ERROR_TOO_LARGE, "the file is larger than %zu bytes", max_bytes);
}

static void start_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

void fetch_start_curl(void)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_curl);
}
