/* One model's repository on the Hub. Passing failures are retried, and refusals are put in words.
 */
#pragma once

#include <jansson.h>

#include "checkpoint/hub/http.h"

enum {
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
};

/* Starts with its first four fields set. */
struct remote {
    const struct hub_settings *settings;
    struct hub_http *http;
    struct arena *arena;
    const char *id;

    const char *commit; /* these two come from remote_list */
    json_t *names;      /* an object whose keys are the commit's files; the caller releases it */
};

struct remote_file {
    const char *name, *url;
    const char *hash; /* SHA-256 of the content, or git's SHA-1 of it; the blob's name */
    int64_t size;
};

/* Whether `text` is exactly so many lowercase hexadecimal digits, and thus safe in a path. */
bool remote_is_hash(const char *text, size_t digits);

/* Learns the commit that `revision` names, and its files. */
bool remote_list(struct remote *remote, const char *revision, struct error *error);

static inline bool remote_has(const struct remote *remote, const char *name)
{
    return json_object_get(remote->names, name) != NULL;
}

bool remote_describe(struct remote *remote, const char *name, struct remote_file *file,
                     struct error *error);

/* Takes a file's bytes in order. `offset` falls back to 0 if the server cannot resume. */
typedef bool remote_writer(void *context, int64_t offset, struct str bytes, struct error *error);

/* Reads from `offset` to the file's stated size, resuming when the connection breaks. */
struct remote_read {
    const struct remote_file *file;
    int64_t offset;
    remote_writer *write;
    void *context;
};
bool remote_read(struct remote *remote, struct remote_read read, struct error *error);
