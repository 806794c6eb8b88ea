/* `samewise serve`: takes the address, loads the model and serves it. */
#include <signal.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/commands.h"
#include "flags/engine_flags.h"
#include "flags/environment.h"
#include "flags/lora_flags.h"
#include "flags/transfer_flags.h"
#include "server/server.h"

struct serve_options {
    struct server_options server;
    const char *key_of_environment;
    struct lora_flags lora;
    struct transfer_flags transfer;
    struct api_options api;
};

#define OPTION(member) FLAG_FIELD(struct serve_options, member)

enum {
    MAX_SECONDS = 1 << 30
};

static const struct flag serve_flags[] = {
    {"host", OPTION(server.address.host), .value_name = "ADDRESS",
     .help = "Address to listen on; 0.0.0.0 is every interface"},
    {"port", OPTION(server.address.port), .max = 65535,
     .help = "Port to listen on; 0 picks a free one"},
    {"uds", OPTION(server.address.socket_path), .value_name = "PATH",
     .help = "Unix socket to listen on, in place of a port"},
    {"root-path", OPTION(server.root_path), .value_name = "PREFIX",
     .help = "Also answer under this prefix, as behind a proxy"},
    {"served-model-name", OPTION(api.names), .value_name = "NAME", .default_text = "MODEL",
     .help = "What requests call the model; responses carry the first name"},
    {"shutdown-timeout", OPTION(server.drain_seconds), .max = MAX_SECONDS, .value_name = "SECONDS",
     .default_text = "0", .help = "How long open requests may go on after SIGTERM"},
    {"enable-request-id-headers", OPTION(server.send_request_ids),
     .help = "Send X-Request-Id with every response"},
    {"enable-log-requests", OPTION(server.log_requests),
     .help = "Log each request's id, route, status and duration"},
    {"disable-log-stats", OPTION(server.quiet), .help = "Log no throughput while busy"},
    {"enable-tokenizer-info-endpoint", OPTION(server.tokenizer_info),
     .help = "Answer /tokenizer_info"},
    {0},
};

static const struct flag access_flags[] = {
    {"api-key", OPTION(server.keys), .value_name = "KEY", .default_text = "$VLLM_API_KEY",
     .secret = true, .guards = true,
     .help = "Bearer keys for all but /health, /ping, /metrics and the web page"},
    {"ssl-certfile", OPTION(server.tls.certificate_file), .guards = true, .value_name = "FILE",
     .help = "Serve HTTPS with this PEM certificate and its chain"},
    {"ssl-keyfile", OPTION(server.tls.key_file), .value_name = "FILE",
     .help = "The certificate's key, unless it is in the same file"},
    {"ssl-ca-certs", OPTION(server.tls.authorities_file), .value_name = "FILE",
     .help = "Authorities that sign clients' certificates"},
    {"ssl-cert-reqs", OPTION(server.tls.client_certificates), .max = 2, .guards = true,
     .help = "A client's certificate is 0: not asked for, 1: optional, 2: required"},
    {"ssl-ciphers", OPTION(server.tls.ciphers), .value_name = "LIST",
     .help = "Ciphers for TLS 1.2, in OpenSSL's syntax"},
    {"allowed-origins", OPTION(server.cors.origins), .value_name = "ORIGIN", .default_text = "none",
     .help = "Web pages that may call the server, or *; a JSON list also works"},
    {"allowed-methods", OPTION(server.cors.methods), .value_name = "METHOD", .default_text = "*",
     .help = "Methods that those pages may use"},
    {"allowed-headers", OPTION(server.cors.headers), .value_name = "NAME", .default_text = "*",
     .help = "Headers that those pages may send"},
    {"allow-credentials", OPTION(server.cors.credentials),
     .help = "Let those pages send cookies and client certificates"},
    {0},
};

static const struct flag limit_flags[] = {
    {"max-num-queued-reqs", OPTION(server.limits.requests), .min = 1,
     .help = "Most requests running and waiting; more get status 429"},
    {"max-connections", OPTION(server.limits.connections), .min = 1,
     .help = "Most open connections; more get status 429"},
    {"max-body-size", OPTION(server.limits.body_size), .min = 1,
     .default_text = "16M, or 128M for a model that takes media",
     .help = "Largest body of a request"},
    {"max-buffered-size", OPTION(server.limits.buffered_size), .min = 1,
     .default_text = "16 times --max-body-size, or 512M with that 128M",
     .help = "Most bytes of all the bodies that arrive, wait to be parsed, or leave"},
    {"h11-max-incomplete-event-size", OPTION(server.limits.head_size), .min = 1,
     .default_text = "64K", .help = "Most bytes of a request's first line and headers"},
    {"h11-max-header-count", OPTION(server.limits.header_count), .min = 1,
     .help = "Most headers of a request"},
    {"receive-timeout", OPTION(server.limits.receive_seconds), .min = 0.01, .max = MAX_SECONDS,
     .value_name = "SECONDS",
     .help = "Time for a TLS handshake, and for a request or each 64 KiB of it to arrive"},
    {"idle-timeout", OPTION(server.limits.idle_seconds), .min = 0.01, .max = MAX_SECONDS,
     .value_name = "SECONDS",
     .help = "How long a client may wait between requests, or leave its answer unread"},
    {0},
};

static const struct server_options default_server = {
    .address = {.host = "127.0.0.1", .port = 8000},
    .limits =
        {
            .head_size = 64 << 10,
            .header_count = 256,
            .connections = 8192,
            .requests = 4096,
            .receive_seconds = 60,
            .idle_seconds = 75, /* above the minute for which load balancers keep a connection */
        },
};

/* For the signal handler, which can be given nothing. */
static const struct server *_Atomic listening;

/* Until the server runs there is little to put in order: a download resumes the next time. Once it
 * has been told to stop, a second signal comes here too. */
static void exit_at_once(int signal_number)
{
    if (listening)
        server_remove_socket(listening); /* NOLINT(bugprone-signal-handler): it is safe */
    _exit(EXIT_SUCCESS);
}

/* `given` has zeros for the flags that were left out. */
static struct limits settle_bodies(struct limits given, bool takes_media)
{
    struct limits limits = given;
    if (given.body_size == 0 && takes_media) {
        limits.buffered_size =
            given.buffered_size ? given.buffered_size : 4 * (size_t)MEDIA_BODY_SIZE;
        limits.body_size = MIN_OF(MEDIA_BODY_SIZE, limits.buffered_size);
        return limits;
    }
    limits.body_size = given.body_size ? given.body_size : DEFAULT_BODY_SIZE;
    limits.buffered_size = given.buffered_size ? given.buffered_size : 16 * limits.body_size;
    return limits;
}

static bool serve(struct serve_options *options, struct error *error)
{
    const struct limits given = options->server.limits;
    options->server.limits = settle_bodies(given, /* takes_media = */ false);
    signal(SIGINT, exit_at_once);
    signal(SIGTERM, exit_at_once);
    struct server *server = server_create(&options->server, error);
    if (!server)
        return false;

    listening = server;
    struct api *api = api_create(&options->api, error);
    options->server.limits = settle_bodies(given, api && api->media);
    const bool ok = api && server_run(server, api, error);
    listening = NULL;
    server_free(server);
    if (api)
        api_free(api);
    return ok;
}

/* Each prompt that waits has a connection to another server. */
static void leave_descriptors_for_transfers(struct limits *limits)
{
    struct rlimit files = {0};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_max / 3 < (rlim_t)limits->requests) {
        limits->requests = (int)(files.rlim_max / 3);
        log_warning(
            "--max-num-queued-reqs is lowered to %d, for want of files to open (ulimit -Hn)",
            limits->requests);
    }
    limits->other_descriptors = limits->requests;
}

/* Fills in what the flags cannot store in place. */
static void complete(struct serve_options *options)
{
    struct text_list *keys = &options->server.keys;
    options->key_of_environment = getenv("VLLM_API_KEY");
    if (options->key_of_environment && keys->count == 0)
        *keys = (struct text_list){&options->key_of_environment, 1};

    const char *dev_mode = getenv("VLLM_SERVER_DEV_MODE");
    options->server.dev_mode = dev_mode && strtol(dev_mode, NULL, 10) != 0;

    const char *updating = getenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING");
    const struct str word = str_trim(str_from(updating ? updating : ""));
    options->server.adapter_updates =
        str_equal(word, STR("1")) || (word.size == 4 && strncasecmp(word.data, "true", 4) == 0);

    struct limits *limits = &options->server.limits;
    if (options->api.engine.transfer.lends || options->api.engine.transfer.borrows)
        leave_descriptors_for_transfers(limits);

    options->api.settings.max_open_choices = limits->requests;
    options->api.prefill.key = keys->count > 0 ? keys->items[0] : NULL;
}

int command_serve(int argc, char **argv)
{
    struct serve_options options = {.server = default_server,
                                    .api = {.settings = api_default_settings}};
    const struct flag_group groups[] = {
        {"Server", serve_flags, &options},
        {"Access", access_flags, &options},
        {"Limits of the server", limit_flags, &options},
        ENGINE_FLAG_GROUPS(&options.api),
        {"Adapters", lora_flags, &options.lora},
        {"Prefill and decode apart", transfer_flags, &options.transfer},
        {0},
    };
    const struct command_line command = {
        .name = "serve",
        .summary = "Serves a model over HTTP, with OpenAI's and vLLM's interface.",
        .groups = groups,
        .model = &options.api.model,
    };
    flags_parse_or_exit(&command, argc, argv);
    struct error error = {0};
    if (transfer_flags_apply(&options.transfer, &options.api, &error))
        commands_follow_if_a_rank(&options.api);
    complete(&options);

    if (error.kind || !lora_flags_apply(&options.lora, &options.api, &error) ||
        !environment_apply(&options.api, &error)) {
        fprintf(stderr, "samewise serve: %s (see --help)\n", error.message);
        lora_flags_free(&options.lora);
        return EXIT_USAGE;
    }

    const bool ok = serve(&options, &error);
    lora_flags_free(&options.lora);
    if (!ok)
        log_error("%s", error.message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
