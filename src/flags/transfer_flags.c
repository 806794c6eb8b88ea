/* Reads vLLM's --kv-transfer-config, as its NixlConnector does, and our own flags beside it. */
#include "flags/transfer_flags.h"

#include <curl/curl.h>

#include "base/log.h"
#include "base/machine.h"
#include "transfer/networks.h"

#define OPTION(member) FLAG_FIELD(struct transfer_flags, member)

enum {
    DEFAULT_LEASE_SECONDS = 30,
    DEFAULT_TIMEOUT_SECONDS = 5,
    VLLM_SIDE_CHANNEL_PORT = 5600,
};

const struct flag transfer_flags[] = {
    {"kv-transfer-config", OPTION(config),
     .help = "With a kv_role of kv_producer, kv_consumer or kv_both: prefill or decode for others"},
    {"prefill-url", OPTION(prefill_urls), .value_name = "URL",
     .help = "Have these servers prefill every prompt; they get our first API key"},
    {"kv-transfer-peers", OPTION(peers), .value_name = "ADDRESS", .default_text = "loopback",
     .help = "Hosts, or networks such as 10.0.0.0/8, that a request may make us pull from"},
    {"kv-transfer-timeout", OPTION(timeout_seconds), .min = 0.1, .max = 1e6,
     .value_name = "SECONDS", .default_text = "5",
     .help = "A prefill server that is silent so long has failed"},
    {0},
};

/* With no choices, any value has no effect here. */
static const struct {
    const char *name, *choices;
} keys[] = {
    {"kv_connector", "NixlConnector"},
    {"kv_role", "kv_producer|kv_consumer|kv_both"},
    {"kv_load_failure_policy", "recompute|fail"},
    {"kv_connector_extra_config"},
    {"engine_id"},
    {"kv_buffer_device"},
    {"kv_buffer_size"},
    {"kv_rank"},
    {"kv_parallel_size"},
    {"kv_ip"},
    {"kv_port"},
    {"enable_permute_local_kv"},
};

static bool check_key(const char *name, const json_t *value, struct error *error)
{
    size_t i = 0;
    while (i < COUNT_OF(keys) && strcmp(keys[i].name, name) != 0)
        i++;
    if (json_is_null(value))
        return true;
    if (i == COUNT_OF(keys))
        return error_fail(error, ERROR_UNSUPPORTED, "%.100s is not a supported key", name);
    const struct str text = str_from_json(value);
    return !keys[i].choices || str_is_among(text, str_from(keys[i].choices)) ||
           error_fail(error, ERROR_UNSUPPORTED, "%s must be %s", name, keys[i].choices);
}

static bool read_extras(json_t *extras, struct transfer_options *transfer, struct error *error)
{
    if (extras && !json_is_null(extras) && !json_is_object(extras))
        return error_fail(error, ERROR_MALFORMED, "kv_connector_extra_config must be an object");
    const char *name;
    const json_t *value;
    json_object_foreach (extras, name, value) {
        if (strcmp(name, "kv_lease_duration") == 0)
            transfer->lease_seconds = json_number_value(value);
        else
            log_warning("%.100s in kv_connector_extra_config has no effect", name);
    }
    return (transfer->lease_seconds >= 0.1 && transfer->lease_seconds <= MAX_LEASE_SECONDS) ||
           error_fail(error, ERROR_INVALID,
                      "kv_lease_duration must be a number of seconds, from 0.1 to %d",
                      MAX_LEASE_SECONDS);
}

static bool has_text(const json_t *config, const char *name, const char *text)
{
    const char *given = json_string_value(json_object_get(config, name));
    return given && strcmp(given, text) == 0;
}

static bool read_config(json_t *config, struct api_options *options, struct error *error)
{
    const char *name;
    const json_t *value;
    json_object_foreach (config, name, value) {
        if (!check_key(name, value, error))
            return false;
    }
    if (!json_is_string(json_object_get(config, "kv_role")) && options->prefill.url_count == 0)
        return error_fail(error, ERROR_INVALID,
                          "needs a kv_role of kv_producer, kv_consumer or kv_both");

    struct transfer_options *transfer = &options->engine.transfer;
    transfer->borrows = !has_text(config, "kv_role", "kv_producer");
    transfer->lends = !transfer->borrows || has_text(config, "kv_role", "kv_both");
    transfer->must_succeed = has_text(config, "kv_load_failure_policy", "fail");
    if (json_is_string(json_object_get(config, "engine_id")))
        options->engine_id = json_string_value(json_object_get(config, "engine_id"));
    if (!transfer->borrows && options->prefill.url_count > 0)
        return error_fail(error, ERROR_INVALID, "a kv_producer cannot use --prefill-url");
    return read_extras(json_object_get(config, "kv_connector_extra_config"), transfer, error);
}

static bool is_loopback(const char *host)
{
    return str_is_among(str_from(host), STR("localhost|[::1]")) ||
           networks_hold(&(network_list){0}, host);
}

/* On one machine several servers would collide on vLLM's port, and no firewall needs to know it. */
static bool read_side_channel(struct transfer_options *transfer, struct error *error)
{
    const char *host = getenv("VLLM_NIXL_SIDE_CHANNEL_HOST");
    const char *port = getenv("VLLM_NIXL_SIDE_CHANNEL_PORT");
    transfer->host = host && *host ? host : "127.0.0.1";
    transfer->loopback_only &= is_loopback(transfer->host);
    transfer->port = is_loopback(transfer->host) ? 0 : VLLM_SIDE_CHANNEL_PORT;
    if (!port || !*port)
        return true;

    char *end;
    const long number = strtol(port, &end, 10);
    transfer->port = (int)number;
    return (str_trim(str_from(end)).size == 0 && number >= 0 && number <= 65535) ||
           error_fail(error, ERROR_INVALID, "VLLM_NIXL_SIDE_CHANNEL_PORT takes a port, not '%s'",
                      port);
}

static bool check_url(const char *text, struct transfer_options *transfer, struct error *error)
{
    CURLU *url = curl_url();
    char *host = NULL, *user = NULL;
    const struct str whole = str_from(text);
    if ((str_starts_with(whole, STR("http://")) || str_starts_with(whole, STR("https://"))) &&
        curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK)
        curl_url_get(url, CURLUPART_HOST, &host, 0);
    curl_url_get(url, CURLUPART_USER, &user, 0);

    if (user)
        error_set(error, ERROR_INVALID, "--prefill-url is logged, so it takes no password");
    else if (!host || str_ends_with(whole, STR("/v1")) || str_ends_with(whole, STR("/v1/")))
        error_set(error, ERROR_INVALID,
                  "--prefill-url takes a server's root, such as http://10.0.0.7:8000, not '%.300s'",
                  text);
    else
        transfer->loopback_only &= is_loopback(host);
    curl_free(host);
    curl_free(user);
    curl_url_cleanup(url);
    return !error->kind;
}

bool transfer_flags_apply(struct transfer_flags *flags, struct api_options *options,
                          struct error *error)
{
    const struct text_list *urls = &flags->prefill_urls;
    if (!flags->config && urls->count == 0)
        return true;

    /* Otherwise UCX blocks while it dials, and a firewall would hold up every other transfer. */
    setenv("UCX_TCP_CONN_NB", "y", 0);

    /* Otherwise it patches libc's sbrk and tries it out, under other threads that call malloc; and
     * its handler of a crash calls malloc too, so a rank may hang where it should die. */
    setenv("UCX_MEM_EVENTS", "n", 0);
    setenv("UCX_ERROR_SIGNALS", "", 0);

    uint8_t random[sizeof flags->engine_id / 2] = {0};
    machine_random(random, sizeof random);
    str_write_hex(STR_OF_ITEMS(random, sizeof random), flags->engine_id);
    options->engine_id = flags->engine_id;
    options->prefill = (struct prefill_options){urls->items, urls->count};

    struct transfer_options *transfer = &options->engine.transfer;
    *transfer = (struct transfer_options){
        .peers = flags->peers.items,
        .peer_count = flags->peers.count,
        .loopback_only = flags->peers.count == 0,
        .lease_seconds = DEFAULT_LEASE_SECONDS,
        .timeout_seconds =
            flags->timeout_seconds ? flags->timeout_seconds : DEFAULT_TIMEOUT_SECONDS,
    };
    if (!read_config(flags->config, options, error)) {
        error_prefix(error, "--kv-transfer-config");
        return false;
    }
    for (int i = 0; i < urls->count; i++) {
        if (!check_url(urls->items[i], transfer, error))
            return false;
    }
    return read_side_channel(transfer, error);
}
