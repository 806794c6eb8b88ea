/* The server's settings, which docs/serving.md explains. The strings must outlive the server. */
#pragma once

#include "base/str.h"

enum {
    DEFAULT_BODY_SIZE = 16 << 20, /* twice a prompt of a million tokens, as text or as ids */
    MEDIA_BODY_SIZE = 128 << 20,  /* a minute of a phone's video, in base64 */
};

struct address {
    const char *host;
    int port;                /* 0 picks a free one */
    const char *socket_path; /* a Unix socket, in place of the other two */
};

/* With none of these set, the server speaks plain HTTP. */
struct tls_options {
    const char *certificate_file, *key_file, *authorities_file;
    int client_certificates; /* as in Python's ssl: 0 not asked for, 1 optional, 2 required */
    const char *ciphers;
};

/* An item is a value, several with commas between, or a JSON list of them. */
struct cors_options {
    struct text_list origins;
    struct text_list methods, headers; /* any, if there are no items */
    bool credentials;
};

struct limits {
    size_t head_size; /* a request's first line and headers */
    int header_count;
    size_t body_size;
    size_t buffered_size; /* of all the bodies that arrive, wait to be parsed, or leave */
    int connections;
    int requests;           /* running and waiting together */
    int other_descriptors;  /* that the connections must leave for the requests */
    double receive_seconds; /* for a request, or for the next 64 KiB of it */
    double idle_seconds;    /* between requests, or without reading an answer */
};

struct server_options {
    struct address address;
    struct tls_options tls;
    struct text_list keys; /* with none, nothing is guarded */
    struct cors_options cors;
    struct limits limits;
    const char *root_path; /* a prefix that paths may have */
    bool send_request_ids, log_requests;
    bool quiet;                    /* logs no throughput */
    bool tokenizer_info, dev_mode; /* turn on /tokenizer_info, and /reset_prefix_cache */
    bool adapter_updates;          /* turns on the routes that load and unload adapters */
    double drain_seconds;
};
