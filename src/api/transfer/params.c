/* The members are vLLM's. The lease's secret travels as `remote_request_id`. */
#include "api/transfer/params.h"

#include "api/emit.h"
#include "api/errors.h"
#include "api/request/fields.h"
#include "base/machine.h"

#define FIELD "kv_transfer_params"
#define ID_PREFIX "samewise-"

static bool read_secret(struct str id, uint8_t *secret)
{
    return id.size == strlen(ID_PREFIX) + (size_t)2 * LEASE_SECRET_SIZE &&
           str_starts_with(id, STR(ID_PREFIX)) &&
           str_read_hex(str_slice(id, strlen(ID_PREFIX), id.size), secret);
}

bool transfer_params_read_lease(struct lease *lease, const json_t *given, struct error *error)
{
    *lease = (struct lease){.ticket.prompt = EVERY_PROMPT};
    if (!read_secret(str_from_json(json_object_get(given, "remote_request_id")),
                     lease->ticket.secret))
        return field_fail(error, ERROR_INVALID, FIELD,
                          "has no `remote_request_id` from samewise. Pass on the object that the "
                          "prefill server answers with; both servers must be samewise.");

    const struct str host = str_from_json(json_object_get(given, "remote_host"));
    const double port = json_number_value(json_object_get(given, "remote_port"));
    if (host.size == 0 || host.size >= sizeof lease->lender.host || !(port >= 1 && port <= 65535))
        return field_fail(error, ERROR_INVALID, FIELD,
                          "needs an address as `remote_host`, and a number as `remote_port`");
    memcpy(lease->lender.host, host.data, host.size);
    lease->lender.port = (int)port;
    return true;
}

static bool read_switch(const json_t *given, const char *name, bool *is_on, struct error *error)
{
    const json_t *value = json_object_get(given, name);
    *is_on = json_is_true(value);
    return !value || json_is_null(value) || json_is_boolean(value) ||
           field_fail(error, ERROR_MALFORMED, FIELD, "needs true or false as `%s`", name);
}

bool transfer_params_read(struct transfer_params *params, const struct api *api,
                          const json_t *given, struct error *error)
{
    bool lends, borrows;
    if (!read_switch(given, "do_remote_decode", &lends, error) ||
        !read_switch(given, "do_remote_prefill", &borrows, error))
        return false;
    if (lends && borrows)
        return field_fail(error, ERROR_UNSUPPORTED, FIELD,
                          "may have `do_remote_decode` or `do_remote_prefill`, but not both");
    if ((lends && !api->transfer.lends) || (borrows && !api->transfer.borrows))
        return field_fail(error, ERROR_UNSUPPORTED, FIELD,
                          "asks this server to %s, which needs --kv-transfer-config with a kv_role "
                          "of kv_%s or kv_both",
                          lends ? "prefill" : "decode", lends ? "producer" : "consumer");

    if (borrows && !transfer_params_read_lease(&params->lease, given, error))
        return false;
    if (lends)
        machine_random(params->lease.ticket.secret, LEASE_SECRET_SIZE);
    params->lends = lends;
    params->borrows = borrows;
    return true;
}

void transfer_params_write(const struct transfer_params *params, const struct api *api,
                           size_t prompt_tokens, struct buffer *out)
{
    char id[sizeof ID_PREFIX + (size_t)2 * LEASE_SECRET_SIZE] = ID_PREFIX;
    str_write_hex(STR_OF_ITEMS(params->lease.ticket.secret, LEASE_SECRET_SIZE),
                  id + strlen(ID_PREFIX));
    const struct side_channel own = engine_side_channel(api->engine);

    emit_object(out, FIELD);
    emit_bool(out, "do_remote_prefill", true);
    emit_bool(out, "do_remote_decode", false);
    emit_ints(out, "remote_block_ids", &(int_array){0}); /* only their owner needs to know them */
    emit_string(out, "remote_engine_id", api->transfer.engine_id);
    emit_string(out, "remote_request_id", id);
    emit_string(out, "remote_host", own.host);
    emit_int(out, "remote_port", own.port);
    emit_int(out, "remote_num_tokens", (int64_t)prompt_tokens);
    emit_int(out, "tp_size", api->transfer.tensor_parallel_size);
    emit_object_end(out);
}
