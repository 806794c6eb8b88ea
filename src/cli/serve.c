/* `samewise serve`: takes the port, loads the model and serves it. */
#include <signal.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/engine_flags.h"
#include "server/server.h"

struct serve_options {
    struct server_options server;
    struct flag_list names;
    struct api_options api;
};

#define OPTION(member) FLAG_FIELD(struct serve_options, member)

static const struct flag serve_flags[] = {
    {"host", OPTION(server.host), .value_name = "ADDRESS",
     .help = "Address to listen on; 0.0.0.0 is every interface"},
    {"port", OPTION(server.port), .max = 65535, .help = "Port to listen on; 0 picks a free one"},
    {"served-model-name", OPTION(names), .value_name = "NAME", .default_text = "MODEL",
     .help = "What requests call the model; responses carry the first name"},
    {"max-num-queued-reqs", OPTION(server.max_requests), .min = 1,
     .help = "Most requests running and waiting; more get status 429"},
    {0},
};

/* Until the server runs there is nothing to put in order: a download resumes the next time. */
static void exit_at_once(int signal_number)
{
    _exit(EXIT_SUCCESS);
}

static bool serve(const struct serve_options *options, struct error *error)
{
    signal(SIGINT, exit_at_once);
    signal(SIGTERM, exit_at_once);
    struct server *server = server_create(&options->server, error);
    if (!server)
        return false;

    struct api *api = api_create(&options->api, error);
    const bool ok = api && server_run(server, api, error);
    server_free(server);
    if (api)
        api_free(api);
    return ok;
}

int command_serve(int argc, char **argv)
{
    struct serve_options options = {
        .server = {.host = "127.0.0.1", .port = 8000, .max_requests = 4096},
        .api = {.settings = api_default_settings},
    };
    const struct flag_group groups[] = {
        {"Server", serve_flags, &options},
        ENGINE_FLAG_GROUPS(&options.api),
        {0},
    };
    const struct command_line command = {
        .name = "serve",
        .summary = "Serves a model over HTTP, with OpenAI's and vLLM's interface.",
        .groups = groups,
        .model = &options.api.model,
    };
    flags_parse_or_exit(&command, argc, argv);
    options.api.settings.max_open_choices = options.server.max_requests;
    options.api.names = options.names.items;
    options.api.name_count = options.names.count;

    struct error error = {0};
    if (serve(&options, &error))
        return EXIT_SUCCESS;
    log_error("%s", error.message);
    return EXIT_FAILURE;
}
