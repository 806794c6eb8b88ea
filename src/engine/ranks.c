/* Brings the ranks to one set of limits, and sends them steps and adapters. */
#include "engine/ranks.h"

#include <pthread.h>

#include "base/log.h"
#include "base/machine.h"
#include "cluster/link.h"
#include "cluster/team.h"
#include "engine/orders.h"
#include "plan/passes.h"

enum {
    CANCEL_MILLISECONDS = 100
};

static const double default_timeout_seconds = 5;

struct ranks {
    struct team *team;
    const struct runner *runner;
    struct share last; /* the last rank's */
    int count;
    struct rank_report *reports;
    struct buffer message;        /* for the engine's thread */
    pthread_mutex_t adapter_lock; /* from an order to load until its receipts */
};

int ranks_threads_in_all(const struct engine_options *options)
{
    if (ranks_wanted(options) == 1 && options->threads)
        return options->threads;
    const int cores = machine_cores();
    return options->threads ? MIN_OF(cores, options->threads * ranks_wanted(options)) : cores;
}

static bool send_to_all(struct ranks *ranks, enum channel channel, struct str message)
{
    bool ok = true;
    for (int rank = 0; ok && rank < ranks->count; rank++)
        ok = team_send(ranks->team, rank, channel, message);
    return ok;
}

static bool receive_struct(struct ranks *ranks, int rank, enum channel channel, struct str to)
{
    struct buffer message = {0};
    const bool ok = team_receive(ranks->team, rank, channel, &message);
    struct str bytes = buffer_str(&message);
    if (ok)
        str_take(&bytes, (char *)to.data, to.size);
    buffer_free(&message);
    return ok;
}

static void pass_on(const struct error *of_rank, int rank, struct error *error)
{
    if (of_rank->kind)
        error_set(error, of_rank->kind, "rank %d: %s", rank, of_rank->message);
}

/* Ranks hear nothing while they load, so to cancel that is to end them. */
static void await_report(struct ranks *ranks, int rank, const _Atomic bool *cancelled)
{
    const int link = team_link(ranks->team, rank, CHANNEL_STEPS);
    while (cancelled && !link_wait(link, CANCEL_MILLISECONDS)) {
        if (*cancelled)
            team_abandon(ranks->team);
    }
}

static bool ask_for_reports(struct ranks *ranks, struct str message, const _Atomic bool *cancelled,
                            struct error *error)
{
    bool ok = send_to_all(ranks, CHANNEL_STEPS, message);
    for (int rank = 0; ok && rank < ranks->count; rank++) {
        await_report(ranks, rank, cancelled);
        ok = receive_struct(ranks, rank, CHANNEL_STEPS, STR_OF_ITEMS(&ranks->reports[rank], 1));
        pass_on(&ranks->reports[rank].error, rank, error);
    }
    return ranks_check(ranks, error) && !error->kind;
}

static bool check_identities(const struct ranks *ranks, struct error *error)
{
    struct identity own = {0};
    for (int rank = 0; rank < ranks->count; rank++) {
        const struct share share = {.stage = rank / ranks->last.ranks,
                                    .stages = ranks->last.stages};
        if (rank % ranks->last.ranks == 0 &&
            !orders_identify(&ranks->runner->plan, share, &own, error))
            return false;
        const char *difference = identity_difference(&own, &ranks->reports[rank].identity);
        if (difference)
            return error_fail(error, ERROR_INVALID, "rank %d: its copy of the model, on %s, has %s",
                              rank, ranks->reports[rank].host, difference);
    }
    return true;
}

/* Blocks that hold a rank's own longest sequence also hold a shorter one, in smaller steps. */
static struct step_limits least_limits(const struct ranks *ranks)
{
    struct step_limits least = ranks->reports[0].limits;
    for (int rank = 1; rank < ranks->count; rank++) {
        const struct step_limits *other = &ranks->reports[rank].limits;
        least.tokens = MIN_OF(least.tokens, other->tokens);
        least.sequences = MIN_OF(least.sequences, other->sequences);
        least.adapters = MIN_OF(least.adapters, other->adapters);
        least.sequence_length = MIN_OF(least.sequence_length, other->sequence_length);
        least.packed_tokens = MIN_OF(least.packed_tokens, other->packed_tokens);
        for (int group = 0; group < least.cache_groups; group++)
            least.blocks[group] = MIN_OF(least.blocks[group], other->blocks[group]);
    }
    return least;
}

static bool load_shares(struct runner *runner, const struct engine_options *options,
                        struct error *error)
{
    struct ranks *ranks = runner->ranks;
    const struct engine_options settled = runner_settle_device(runner, options);
    orders_pack_options(&settled, &ranks->message);
    if (!ask_for_reports(ranks, buffer_str(&ranks->message), options->cancelled, error) ||
        !check_identities(ranks, error))
        return false;
    runner->limits = least_limits(ranks);
    if (!ask_for_reports(ranks, STR_OF_ITEMS(&runner->limits, 1), options->cancelled, error))
        return false;

    /* An adapter is counted whole, which no rank's share of it exceeds. */
    runner->spare_memory = SIZE_MAX;
    for (int rank = 0; rank < ranks->count; rank++)
        runner->spare_memory = MIN_OF(runner->spare_memory, ranks->reports[rank].spare_memory);
    snprintf(runner->backend->description, sizeof runner->backend->description,
             "%d ranks: tensor-parallel size %d, pipeline-parallel size %d", ranks->count,
             ranks->last.ranks, ranks->last.stages);
    return true;
}

bool ranks_load(struct runner *runner, const struct engine_options *options, struct error *error)
{
    const int count = ranks_wanted(options);
    const struct share last = orders_share_of(options, count - 1);
    if (!runner_plan(runner, options, error) || !plan_check_share(&runner->plan, last, error) ||
        !runner_add_idle_backend(runner, options, error))
        return false;

    const double timeout = options->rank_timeout_seconds;
    const struct team_options wanted = {count,
                                        options->master_addr,
                                        options->master_port,
                                        timeout > 0 ? timeout : default_timeout_seconds,
                                        follower_run_first,
                                        options->rank_program};
    struct team *team = team_create(&wanted, error);
    if (!team)
        return false;
    struct ranks *ranks = runner->ranks = memory_alloc(1, sizeof *ranks);
    *ranks = (struct ranks){team, runner, last, count, memory_alloc(count, sizeof *ranks->reports)};
    pthread_mutex_init(&ranks->adapter_lock, NULL);
    return load_shares(runner, options, error);
}

void ranks_free(struct ranks *ranks)
{
    team_free(ranks->team);
    buffer_free(&ranks->message);
    free(ranks->reports);
    free(ranks);
}

void ranks_abandon(struct ranks *ranks)
{
    log_info("the ranks are ended in mid-step, which mpirun may remark on");
    team_abandon(ranks->team);
}

void ranks_log_sizes(const struct ranks *ranks)
{
    const char *then = backend_log_separator(ranks->runner->backend);
    for (int rank = 0; rank < ranks->count; rank++) {
        const struct rank_report *report = &ranks->reports[rank];
        const struct share share = {.stage = rank / ranks->last.ranks,
                                    .stages = ranks->last.stages};
        const struct columns layers = plan_layers_of(&ranks->runner->plan, share);
        log_info("rank %d: process %d on %s; %s; layers %d to %d; weights %zu MiB%s "
                 "buffers %zu MiB and KV cache %zu MiB",
                 rank, report->process, report->host, report->description, layers.first,
                 layers.first + layers.count - 1, report->weight_bytes >> 20, then,
                 report->buffer_bytes >> 20, report->cache_bytes >> 20);
    }
}

void ranks_add_stats(struct ranks *ranks, struct engine_stats *stats)
{
    const struct pulse traffic = team_traffic(ranks->team);
    stats->rank_bytes = traffic.bytes;
    stats->rank_messages = traffic.messages;
}

void ranks_list_ports(const struct ranks *ranks, int_array *links)
{
    for (int rank = 0; rank < ranks->count; rank++)
        array_push(links, team_link(ranks->team, rank, CHANNEL_TRANSFERS));
}

bool ranks_check(struct ranks *ranks, struct error *error)
{
    return team_check(ranks->team, error);
}

void ranks_submit(struct ranks *ranks, const struct batch *batch)
{
    struct buffer *message = &ranks->message;
    buffer_truncate(message, 0);
    step_pack(batch->step, message);
    const size_t step_size = message->size;
    for (int rank = 0; rank < ranks->count; rank++) {
        buffer_truncate(message, step_size);
        for (int i = 0; i < batch->step->chunk_count; i++) {
            const int seat = step_chunks(batch->step)[i].adapter;
            if (seat != 0)
                buffer_append(
                    message,
                    STR_OF_ITEMS((const struct adapter_handle *)batch->adapters[seat] + rank, 1));
        }
        team_send(ranks->team, rank, CHANNEL_STEPS, buffer_str(message));
    }
}

bool ranks_collect(struct ranks *ranks, struct batch *batch)
{
    if (runner_runs_ahead(ranks->runner, ranks->last.stages) &&
        !send_to_all(ranks, CHANNEL_STEPS, (struct str){"", 0}))
        return false;

    /* The rank with the results comes last. */
    for (int rank = ranks->count - 1; rank >= ranks->count - ranks->last.ranks; rank--) {
        if (!team_receive(ranks->team, rank, CHANNEL_STEPS, &ranks->message))
            return false;
    }
    batch_unpack_results(batch, buffer_str(&ranks->message));
    return true;
}

struct backend_adapter *ranks_load_adapter(struct ranks *ranks, const char *folder,
                                           const unsigned char *digest, struct error *error)
{
    struct adapter_order order = {0};
    memcpy(order.digest, digest, sizeof order.digest);
    struct buffer message = {0};
    buffer_append(&message, STR_OF_ITEMS(&order, 1));
    buffer_append(&message, str_from(folder));

    struct adapter_handle *handles = memory_alloc(ranks->count, sizeof *handles);
    pthread_mutex_lock(&ranks->adapter_lock);
    bool ok = send_to_all(ranks, CHANNEL_ADAPTERS, buffer_str(&message));
    for (int rank = 0; ok && rank < ranks->count; rank++) {
        struct adapter_receipt receipt = {0};
        ok = receive_struct(ranks, rank, CHANNEL_ADAPTERS, STR_OF_ITEMS(&receipt, 1));
        handles[rank] = receipt.handle;
        pass_on(&receipt.error, rank, error);
    }
    pthread_mutex_unlock(&ranks->adapter_lock);
    buffer_free(&message);

    if (ranks_check(ranks, error) && !error->kind)
        return (struct backend_adapter *)handles;
    ranks_free_adapter(ranks, (struct backend_adapter *)handles);
    return NULL;
}

/* It waits for no answer, since the engine's thread may call. */
void ranks_free_adapter(struct ranks *ranks, struct backend_adapter *adapter)
{
    struct adapter_handle *handles = (struct adapter_handle *)adapter;
    for (int rank = 0; rank < ranks->count; rank++) {
        const struct adapter_order order = {handles[rank]};
        if (order.to_free.in_rank)
            team_send(ranks->team, rank, CHANNEL_ADAPTERS, STR_OF_ITEMS(&order, 1));
    }
    free(handles);
}
