/* Brings the bytes that a request's URL names. Any thread may call; it blocks. */
#pragma once

#include <stdatomic.h>

#include "base/str.h"

/* The operator's. */
struct fetch_rules {
    const char *local_path;     /* file: URLs may name what lies under it; NULL for none */
    const char *const *domains; /* if there are any, only these hosts, even at private addresses */
    size_t domain_count;
};

/* Memory that all downloads share. Whoever frees a download's bytes subtracts them. */
struct fetch_budget {
    _Atomic size_t used;
    size_t limit;
};

struct fetch {
    struct str url; /* data:, http:, https: or file: */
    const struct fetch_rules *rules;
    size_t max_bytes;
    double seconds;               /* for the whole of it */
    const atomic_bool *cancelled; /* ends it soon when set; may be NULL */
    struct fetch_budget *budget;  /* or NULL */
};

/* Whether the bytes come over the network. */
bool fetch_downloads(struct str url);

/* Appends to `bytes`, or on failure leaves it as it was. All errors are of the kinds that blame the
 * request, but for ERROR_OVERLOADED. */
bool fetch_bytes(struct fetch fetch, struct buffer *bytes, struct error *error);

/* The same for what `text` encodes, in either alphabet. White space and padding are optional. */
bool fetch_base64(struct str text, size_t max_bytes, struct buffer *bytes, struct error *error);

/* For every user of libcurl, which before 7.84 must not be started by two threads at once. */
void fetch_start_curl(void);
