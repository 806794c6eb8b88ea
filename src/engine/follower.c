/* A rank: it loads its share of the model, and runs the steps that its server sends. */
#include <unistd.h>

#include "base/log.h"
#include "base/machine.h"
#include "base/thread.h"
#include "cluster/launcher.h"
#include "cluster/link.h"
#include "cluster/member.h"
#include "cluster/outbox.h"
#include "engine/orders.h"
#include "engine/ranks.h"
#include "engine/sizing.h"
#include "transfer/port.h"

struct follower {
    struct member member;
    const char *folder;
    struct runner runner;
    struct rank_report report;
};

static struct adapter_receipt load_adapter(const struct follower *follower, const char *folder,
                                           const unsigned char *digest)
{
    struct adapter_receipt receipt = {0};
    struct error *error = &receipt.error;
    struct adapter *adapter = runner_open_adapter(&follower->runner, folder, error);
    if (adapter && adapter_check(adapter, error) &&
        memcmp(adapter->digest, digest, ADAPTER_DIGEST_SIZE) != 0)
        error_set(error, ERROR_INVALID, "%s holds other weights on %s", folder,
                  follower->report.host);

    if (adapter && !error->kind && adapter_load(adapter, error))
        receipt.handle.in_rank = adapter;
    else if (adapter)
        adapter_release(adapter);
    return receipt;
}

static void *serve_adapters(void *context)
{
    const struct follower *follower = context;
    const int link = follower->member.links[CHANNEL_ADAPTERS];
    struct buffer message = {0};
    while (link_receive(link, &message)) {
        struct str rest = buffer_str(&message);
        struct adapter_order order;
        str_take(&rest, &order, sizeof order);
        if (order.to_free.in_rank) {
            adapter_release(order.to_free.in_rank);
        } else {
            const struct adapter_receipt receipt = load_adapter(follower, rest.data, order.digest);
            link_send(link, STR_OF_ITEMS(&receipt, 1));
        }
    }
    buffer_free(&message);
    return NULL;
}

static void read_step(struct batch *batch, const struct backend_adapter **seats, struct str bytes)
{
    batch->step = step_unpack(batch->step, &bytes);
    batch->adapters = seats;
    for (int i = 0; i < batch->step->chunk_count; i++) {
        const int seat = step_chunks(batch->step)[i].adapter;
        if (seat == 0)
            continue;
        struct adapter_handle handle;
        str_take(&bytes, &handle, sizeof handle);
        seats[seat] = handle.in_rank->weights;
    }
    batch_make_room_for_tops(batch);
}

/* Every rank of the last stage says when it is done: until then the server must not free the step's
 * adapters, or let a transfer into its blocks. */
static bool finish_step(struct follower *follower, const struct batch *batch, struct outbox *outbox,
                        struct buffer *message)
{
    const struct runner *runner = &follower->runner;
    struct error failure = {0};
    if (!runner_collect(runner, &failure)) {
        log_error("%s", failure.message);
        member_fail(&follower->member, &failure);
        return false;
    }
    if (runner->part.result == NO_VALUE)
        return true;
    buffer_truncate(message, 0);
    if (runner->part.share.rank == 0)
        batch_pack_results(batch, message);
    outbox_send(outbox, buffer_str(message));
    return true;
}

/* A rank that runs ahead finishes its oldest step only when an empty message asks for it. Were it
 * to wait for the device of its own accord, the next step might lie unread meanwhile. */
static void serve_steps(struct follower *follower, struct outbox *outbox)
{
    const struct runner *runner = &follower->runner;
    const struct plan *part = &runner->part;
    const bool runs_ahead = runner_runs_ahead(runner, part->share.stages);
    const size_t count = runs_ahead ? MAX_QUEUED_STEPS : 1;
    struct batch batches[MAX_QUEUED_STEPS];
    for (size_t i = 0; i < count; i++)
        batches[i] = batch_create(&runner->limits);
    if (part->result != NO_VALUE && part->share.rank == 0 && !part->head.matrix)
        batch_add_vectors(&batches[0], &runner->limits, part);
    const struct backend_adapter **seats =
        memory_alloc(runner->limits.adapters + 1, sizeof(struct backend_adapter *));

    const int link = follower->member.links[CHANNEL_STEPS];
    struct buffer message = {0};
    struct batch *unsteered = NULL;
    for (size_t begun = 0, finished = 0; link_receive(link, &message);) {
        if (message.size > 0 && unsteered) {
            read_step(unsteered, seats, buffer_str(&message));
            runner_sample(runner, unsteered);
            unsteered = NULL;
        } else if (message.size > 0) {
            struct batch *batch = &batches[begun++ % count];
            read_step(batch, seats, buffer_str(&message));
            runner_run(runner, batch);
            unsteered = batch->step->is_steered_late ? batch : NULL;
        }
        const bool is_due = message.size == 0 || !runs_ahead;
        if (is_due && !finish_step(follower, &batches[finished++ % count], outbox, &message))
            break;
    }
    buffer_free(&message);
    free(seats);
    for (size_t i = 0; i < count; i++)
        batch_free(&batches[i]);
}

static bool send_report(const struct follower *follower)
{
    return link_send(follower->member.links[CHANNEL_STEPS], STR_OF_ITEMS(&follower->report, 1)) &&
           !follower->report.error.kind;
}

static bool prepare(struct follower *follower, struct engine_options options)
{
    const struct member *member = &follower->member;
    struct allowance allowance = {orders_share_of(&options, member->place.index)};
    allowance.peers = world_divide(member->world, allowance.share.ranks);
    const struct neighbours neighbours = world_neighbours(member->world);
    allowance.cores = machine_take_cores(neighbours.on_cores.index, neighbours.on_cores.count);
    allowance.index_on_host = neighbours.on_host.index;
    allowance.free_memory = machine_free_memory() / neighbours.on_host.count;

    struct buffer trace = {0};
    if (options.trace_path)
        buffer_format(&trace, "%s.%d", options.trace_path, member->place.index);
    options.trace_path = trace.data;
    options.folder = follower->folder ? follower->folder : options.folder;

    struct runner *runner = &follower->runner;
    struct rank_report *report = &follower->report;
    if (runner_plan(runner, &options, &report->error) &&
        runner_prepare(runner, &options, allowance, &report->error) &&
        orders_identify(&runner->plan, allowance.share, &report->identity, &report->error))
        memcpy(report->description, runner->backend->description, sizeof report->description);
    buffer_free(&trace);
    report->limits = runner->limits;
    report->process = getpid();
    gethostname(report->host, sizeof report->host - 1);
    return send_report(follower);
}

static void load_and_serve(struct follower *follower, struct str limits)
{
    struct runner *runner = &follower->runner;
    struct rank_report *report = &follower->report;
    str_take(&limits, &runner->limits, sizeof runner->limits);
    runner_load_weights(runner, &report->error);
    report->weight_bytes = runner->backend->weight_bytes;
    report->buffer_bytes = runner->backend->buffer_bytes;
    report->cache_bytes = sizing_cache_bytes(runner->backend, &runner->limits);
    report->spare_memory = runner->spare_memory;

    pthread_t loader;
    const bool has_loader = thread_start(&loader, serve_adapters, follower, &report->error);
    struct port *port = port_start(follower->member.links[CHANNEL_TRANSFERS], runner->backend,
                                   &runner->limits, &report->error);

    /* The server may be busy sending later steps, which we have to take before it reads. */
    struct outbox *outbox = outbox_create(follower->member.links[CHANNEL_STEPS], &report->error);
    if (send_report(follower))
        serve_steps(follower, outbox);
    if (outbox)
        outbox_free(outbox);
    if (port)
        port_free(port);
    if (has_loader)
        pthread_join(loader, NULL);
}

/* Once the rank has joined, it is for the server to tell of its errors. */
static bool follow(const struct invitation *invitation, const char *folder, struct error *error)
{
    struct follower follower = {.folder = folder};
    log_set_rank(launcher_place().index);
    if (!member_join(&follower.member, invitation, error))
        return false;

    const int link = follower.member.links[CHANNEL_STEPS];
    struct buffer first = {0}, second = {0};
    if (link_receive(link, &first)) {
        struct engine_options options = {0};
        json_t *storage = orders_unpack_options(buffer_str(&first), &options);
        if (prepare(&follower, options) && link_receive(link, &second))
            load_and_serve(&follower, buffer_str(&second));
        runner_free(&follower.runner);
        json_decref(storage);
    }
    buffer_free(&first);
    buffer_free(&second);
    member_leave(&follower.member);
    return true;
}

void follower_run_first(const struct invitation *invitation)
{
    struct error error = {0};
    if (!follow(invitation, NULL, &error))
        log_error("%s", error.message);
}

bool engine_should_follow(const struct engine_options *options)
{
    return ranks_wanted(options) > 1 && launcher_place().index > 0;
}

bool engine_follow(const char *folder, struct error *error)
{
    return follow(NULL, folder, error);
}
