/* Downloads http: and https: URLs with libcurl. Redirects are followed here, so that each is held
 * to the same rules as the first URL. */
#include <curl/curl.h>
#include <errno.h>
#include <strings.h>

#include "base/clock.h"
#include "base/memory.h"
#include "media/address.h"
#include "media/fetch_scheme.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_REDIRECT_BODY = 1 << 20,
    POLL_MILLISECONDS = 20, /* between looks at the deadline and at `cancelled` */
};

/* One request. It has handles of its own, so no connection outlives the check that let it open. */
struct hop {
    const struct fetch *fetch;
    double deadline;
    struct buffer *bytes;
    struct error *error;

    CURLU *url;
    char *host;
    CURL *curl;
    size_t received;
    bool was_refused, was_allowed; /* any of the host's addresses */
};

/* A host's name without a final dot, or its IPv6 address without brackets. */
static struct str bare_host(const char *host)
{
    const struct str text = str_from(host);
    if (str_starts_with(text, STR("[")) && str_ends_with(text, STR("]")))
        return str_slice(text, 1, text.size - 1);
    return str_slice(text, 0, text.size - str_ends_with(text, STR(".")));
}

static bool is_listed(const struct fetch_rules *rules, const char *host)
{
    const struct str name = bare_host(host);
    for (size_t i = 0; i < rules->domain_count; i++) {
        const struct str listed = bare_host(rules->domains[i]);
        if (listed.size == name.size && strncasecmp(listed.data, name.data, name.size) == 0)
            return true;
    }
    return false;
}

/* libcurl is given the parsed URL, so it cannot read another host in it than was checked. */
static bool parse_url(struct hop *hop, struct str url)
{
    const unsigned leniency = CURLU_ALLOW_SPACE | CURLU_URLENCODE;
    if (strncasecmp(url.data, "http:", 5) != 0 && strncasecmp(url.data, "https:", 6) != 0)
        return error_fail(hop->error, ERROR_INVALID, "the URL is not http or https");
    if (strlen(url.data) != url.size ||
        curl_url_set(hop->url, CURLUPART_URL, url.data, leniency) != CURLUE_OK ||
        curl_url_get(hop->url, CURLUPART_HOST, &hop->host, 0) != CURLUE_OK)
        return error_fail(hop->error, ERROR_INVALID, "the URL is malformed");

    const struct fetch_rules *rules = hop->fetch->rules;
    return rules->domain_count == 0 || is_listed(rules, hop->host) ||
           error_fail(hop->error, ERROR_INVALID, "%.100s is not among --allowed-media-domains",
                      hop->host);
}

/* Sees each address that is about to be connected to, whatever name or spelling led to it. */
static curl_socket_t on_socket(void *context, curlsocktype purpose, struct curl_sockaddr *to)
{
    struct hop *hop = context;
    if (hop->fetch->rules->domain_count == 0 && !address_is_public(&to->addr)) {
        hop->was_refused = true;
        return CURL_SOCKET_BAD;
    }
    hop->was_allowed = true;
    const int opened = socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
    if (opened < 0 && (errno == EMFILE || errno == ENFILE))
        error_set(hop->error, ERROR_OVERLOADED, "cannot make a socket: %s", strerror(errno));
    return opened;
}

static long status_of(const struct hop *hop)
{
    long status = 0;
    curl_easy_getinfo(hop->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_body(char *data, size_t one, size_t size, void *context)
{
    struct hop *hop = context;
    hop->received += size;
    const long status = status_of(hop);
    if (status / 100 != 2)
        return status / 100 == 3 && hop->received <= MAX_REDIRECT_BODY ? size : 0;

    curl_off_t announced = -1;
    curl_easy_getinfo(hop->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &announced);
    const size_t max_bytes = hop->fetch->max_bytes;
    if (hop->received > max_bytes || (announced > 0 && (size_t)announced > max_bytes)) {
        fetch_too_large(max_bytes, hop->error);
        return 0;
    }
    if (!buffer_check_room(hop->bytes, size, hop->error))
        return 0;
    buffer_append(hop->bytes, (struct str){data, size});
    struct fetch_budget *budget = hop->fetch->budget;
    if (!budget || atomic_fetch_add(&budget->used, size) + size <= budget->limit)
        return size;
    error_set(hop->error, ERROR_OVERLOADED,
              "the server holds too many downloads already; try again later");
    return 0;
}

static void configure(struct hop *hop)
{
    CURL *curl = hop->curl;
    curl_easy_setopt(curl, CURLOPT_CURLU, hop->url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "samewise/" SAMEWISE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, ""); /* stores compress without being asked */
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, hop);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, hop);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* giving up does not wait for a name lookup */
#endif
    const char *authorities = getenv("SSL_CERT_FILE");
    if (authorities && authorities[0])
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);

    /* A proxy hides the address that it connects to. So the environment's is used only when hosts
     * are judged by their names. */
    if (hop->fetch->rules->domain_count == 0)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
}

/* Fails only for the deadline or a cancellation; `result` has how the transfer ended. */
static bool transfer(const struct hop *hop, CURLM *driver, CURLcode *result)
{
    const struct fetch *fetch = hop->fetch;
    for (;;) {
        if (fetch->cancelled && *fetch->cancelled)
            return error_fail(hop->error, ERROR_INVALID, "the download was cancelled");
        if (clock_seconds() >= hop->deadline)
            return error_fail(hop->error, ERROR_INVALID,
                              "the download from %.100s took more than %g seconds", hop->host,
                              fetch->seconds);
        int count;
        curl_multi_perform(driver, &count);
        const CURLMsg *done = curl_multi_info_read(driver, &count);
        if (done) {
            *result = done->data.result;
            return true;
        }
        curl_multi_poll(driver, NULL, 0, POLL_MILLISECONDS, NULL);
    }
}

static bool read_outcome(const struct hop *hop, CURLcode result, struct buffer *redirect)
{
    if (hop->was_refused && !hop->was_allowed)
        return error_fail(hop->error, ERROR_INVALID,
                          "%.100s is not a public address, and not among --allowed-media-domains",
                          hop->host);
    const long status = status_of(hop);
    char *location = NULL;
    curl_easy_getinfo(hop->curl, CURLINFO_REDIRECT_URL, &location);
    if (result == CURLE_OK && status / 100 == 3 && location) {
        buffer_append(redirect, str_from(location));
        return true;
    }
    if (status >= 400 || (result == CURLE_OK && status / 100 != 2))
        return error_fail(hop->error, ERROR_INVALID, "%.100s answered with HTTP status %ld",
                          hop->host, status);
    return result == CURLE_OK ||
           error_fail(hop->error, ERROR_INVALID, "the download from %.100s failed (%s)", hop->host,
                      curl_easy_strerror(result));
}

/* Appends the body to the hop's bytes, or else the next URL to `redirect`. */
static bool request(struct hop hop, struct str url, struct buffer *redirect)
{
    hop.url = curl_url();
    hop.curl = curl_easy_init();
    CURLM *driver = curl_multi_init();
    bool ok = (hop.url && hop.curl && driver) ||
              error_fail(hop.error, ERROR_SYSTEM, "libcurl failed to start: %s", strerror(errno));
    ok = ok && parse_url(&hop, url);
    if (ok) {
        configure(&hop);
        curl_multi_add_handle(driver, hop.curl);
        CURLcode result = CURLE_OK;
        ok = transfer(&hop, driver, &result) && read_outcome(&hop, result, redirect);
        curl_multi_remove_handle(driver, hop.curl);
    }
    curl_easy_cleanup(hop.curl);
    curl_multi_cleanup(driver);
    curl_free(hop.host);
    curl_url_cleanup(hop.url);
    return ok;
}

bool fetch_http(const struct fetch *fetch, struct str rest, struct buffer *bytes,
                struct error *error)
{
    fetch_start_curl();
    if (!str_starts_with(rest, STR("//")))
        return error_fail(error, ERROR_INVALID, "the URL is malformed");

    const struct hop hop = {fetch, clock_seconds() + fetch->seconds, bytes, error};
    const size_t start = bytes->size;
    struct buffer url = {0};
    buffer_append(&url, fetch->url);
    bool ok = true;
    for (int redirects = 0; ok && url.size > 0; redirects++) {
        struct buffer next = {0};
        ok = request(hop, buffer_str(&url), &next);
        if (!ok && redirects > 0)
            error_prefix(error, "after a redirect");
        if (next.size > 0 && redirects == MAX_REDIRECTS)
            ok = error_fail(error, ERROR_INVALID, "more than %d redirects", MAX_REDIRECTS);
        buffer_free(&url);
        url = next;
    }
    buffer_free(&url);
    if (!ok && fetch->budget)
        fetch->budget->used -= bytes->size - start;
    return ok;
}
