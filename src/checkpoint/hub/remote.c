/* Speaks the Hub's API. */
#include "checkpoint/hub/remote.h"

#include <inttypes.h>
#include <time.h>

#include "base/memory.h"

enum {
    MAX_RETRIES = 5, /* in a row, without a new byte */
    FIRST_PAUSE_MS = 125,
    MAX_LISTING_SIZE = 64 << 20,
};

bool remote_is_hash(const char *text, size_t digits)
{
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static void explain(const struct remote *remote, const struct hub_response *response,
                    struct error *error)
{
    const char *code = response->error_code;
    const char *message = response->error_message;
    const char *noun = remote->settings->noun;
    const bool has_token = remote->settings->token != NULL;

    /* Without a token, the Hub answers 401 for a private model and a missing one alike. */
    const bool hidden = response->status == 401 || response->status == 404;
    if (strcmp(code, "GatedRepo") == 0)
        error_set(error, ERROR_INVALID, "the %s is gated: ask for access on its Hub page, and %s",
                  noun, has_token ? "check that the token is that account's" : "set HF_TOKEN");
    else if (response->from_hub && strstr(message, "Invalid credentials"))
        error_set(error, ERROR_INVALID, "the Hub rejected the token: check %s",
                  remote->settings->token_name);
    else if (strcmp(code, "RevisionNotFound") == 0)
        error_set(error, ERROR_NOT_FOUND, "the %s has no such branch, tag or commit", noun);
    else if (strcmp(code, "RepoNotFound") == 0 || (hidden && !code[0] && !remote->commit))
        error_set(error, ERROR_NOT_FOUND,
                  "not found, as a folder or as %s %s on %s; if it is private, %s",
                  noun[0] == 'a' ? "an" : "a", noun, response->origin,
                  has_token ? "the token has no access" : "set HF_TOKEN");
    else
        error_set(error, response->status == 404 ? ERROR_NOT_FOUND : ERROR_SYSTEM,
                  "%s answered HTTP %ld%s%s", response->origin, response->status,
                  message[0] ? ": " : "", message);
}

/* One try. HUB_ANSWERED means success here, and an overloaded server counts as HUB_BROKEN. */
static enum hub_outcome attempt(struct remote *remote, struct hub_http_request request,
                                struct hub_response *response, struct error *error)
{
    const enum hub_outcome outcome = hub_http_send(remote->http, request, response, error);

    /* Where the Hub has never answered there is most likely no network: say so at once. */
    if (outcome == HUB_BROKEN && !remote->commit && response->status == 0)
        return HUB_FAILED;
    const long status = response->status;
    if (outcome != HUB_ANSWERED || status / 100 == 2 || (status / 100 == 3 && !request.sink))
        return outcome;

    explain(remote, response, error);
    return status == 408 || status == 429 || status >= 500 ? HUB_BROKEN : HUB_FAILED;
}

/* Whether to try again. If so, it pauses first and withdraws the error. */
static bool retry(enum hub_outcome outcome, int *retries, struct error *error)
{
    if (outcome != HUB_BROKEN || *retries == MAX_RETRIES)
        return false;
    const long pause = (long)FIRST_PAUSE_MS << (*retries)++;
    nanosleep(&(struct timespec){pause / 1000, pause % 1000 * 1000000}, NULL);
    *error = (struct error){0};
    return true;
}

static bool collect(void *body, const struct hub_response *response, struct str bytes,
                    struct error *error)
{
    struct buffer *text = body;
    buffer_append(text, bytes);
    return text->size <= MAX_LISTING_SIZE ||
           error_fail(error, ERROR_TOO_LARGE, "the list of files is larger than 64 MiB");
}

static bool read_listing(struct remote *remote, struct str text)
{
    json_t *listing = json_loadb(text.data, text.size, JSON_DECODE_INT_AS_REAL, NULL);
    const char *commit = json_string_value(json_object_get(listing, "sha"));
    json_t *siblings = json_object_get(listing, "siblings");
    const bool ok = commit && remote_is_hash(commit, SHA1_DIGITS) && json_is_array(siblings);
    if (ok) {
        remote->commit = arena_format(remote->arena, "%s", commit);
        remote->names = json_object();
        size_t i;
        json_t *sibling;
        json_array_foreach (siblings, i, sibling) {
            const char *name = json_string_value(json_object_get(sibling, "rfilename"));
            if (name)
                json_object_set_new(remote->names, name, json_true());
        }
    }
    json_decref(listing);
    return ok;
}

bool remote_list(struct remote *remote, const char *revision, struct error *error)
{
    struct buffer body = {0};
    const struct hub_http_request request = {
        .url = arena_format(remote->arena, "%s/api/models/%s/revision/%s",
                            remote->settings->endpoint, remote->id,
                            hub_http_escape_part(remote->http, str_from(revision), remote->arena)),
        .sink = collect,
        .context = &body,
    };
    struct hub_response response;
    enum hub_outcome outcome;
    int retries = 0;
    do {
        buffer_free(&body);
        outcome = attempt(remote, request, &response, error);
    } while (retry(outcome, &retries, error));

    const bool ok = outcome == HUB_ANSWERED &&
                    (read_listing(remote, buffer_str(&body)) ||
                     error_fail(error, ERROR_MALFORMED,
                                "%s did not answer with a commit and its files", response.origin));
    buffer_free(&body);
    if (ok && remote_is_hash(revision, SHA1_DIGITS) && strcmp(revision, remote->commit) != 0)
        return error_fail(error, ERROR_MALFORMED, "%s answered with another commit, %s",
                          response.origin, remote->commit);
    return ok;
}

/* W/"abc" and "abc" become abc. */
static const char *bare_etag(struct arena *arena, const char *etag)
{
    etag += strspn(etag, "W/\"");
    return arena_copy(arena, (struct str){etag, strcspn(etag, "\"")}).data;
}

bool remote_describe(struct remote *remote, const char *name, struct remote_file *file,
                     struct error *error)
{
    const char *url =
        arena_format(remote->arena, "%s/%s/resolve/%s/%s", remote->settings->endpoint, remote->id,
                     remote->commit, hub_http_escape(remote->http, name, remote->arena));
    struct hub_response response;
    enum hub_outcome outcome;
    int retries = 0;
    do
        outcome = attempt(remote, (struct hub_http_request){.url = url}, &response, error);
    while (retry(outcome, &retries, error));
    if (outcome != HUB_ANSWERED)
        return false;

    /* The linked headers describe a redirect's target; a mirror may serve the file itself. */
    const char *etag = response.linked_etag[0] ? response.linked_etag : response.etag;
    const char *size = response.linked_size[0] ? response.linked_size : response.content_length;
    char *end;
    *file =
        (struct remote_file){name, url, bare_etag(remote->arena, etag), strtoll(size, &end, 10)};

    if (!remote_is_hash(file->hash, SHA256_DIGITS) && !remote_is_hash(file->hash, SHA1_DIGITS))
        return error_fail(error, ERROR_MALFORMED, "%s gave no hash to verify the file by",
                          response.origin);
    return (end > size && *end == '\0' && file->size >= 0) ||
           error_fail(error, ERROR_MALFORMED, "%s gave no size for the file", response.origin);
}

struct reader {
    struct remote_read read;
    bool receiving; /* this try has had its first byte */
};

static bool pass_on(void *context, const struct hub_response *response, struct str bytes,
                    struct error *error)
{
    struct reader *reader = context;
    struct remote_read *read = &reader->read;
    if (!reader->receiving && response->status != 206)
        read->offset = 0;
    reader->receiving = true;

    if ((int64_t)bytes.size > read->file->size - read->offset)
        return error_fail(error, ERROR_MALFORMED,
                          "%s sent more than the %" PRId64 " bytes that the file has",
                          response->origin, read->file->size);
    const int64_t offset = read->offset;
    read->offset += (int64_t)bytes.size;
    return read->write(read->context, offset, bytes, error);
}

bool remote_read(struct remote *remote, struct remote_read read, struct error *error)
{
    struct reader reader = {read};
    int64_t furthest = read.offset;
    int retries = 0;
    while (reader.read.offset < read.file->size) {
        /* Every try starts at the Hub, because the URL that it redirects to expires. */
        const struct hub_http_request request = {read.file->url, reader.read.offset, pass_on,
                                                 &reader};
        struct hub_response response;
        reader.receiving = false;
        enum hub_outcome outcome = attempt(remote, request, &response, error);
        if (outcome == HUB_ANSWERED && reader.read.offset == read.file->size)
            break;
        if (outcome == HUB_ANSWERED) {
            error_set(error, ERROR_SYSTEM, "%s sent %" PRId64 " of %" PRId64 " bytes",
                      response.origin, reader.read.offset, read.file->size);
            outcome = HUB_BROKEN;
        }

        if (reader.read.offset > furthest)
            retries = 0;
        furthest = MAX_OF(furthest, reader.read.offset);
        if (!retry(outcome, &retries, error))
            return false;
    }
    return true;
}
