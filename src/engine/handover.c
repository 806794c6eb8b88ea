/* Starts and stops the desk and the ports, and names a prompt and its blocks to them. */
#define OPENSSL_SUPPRESS_DEPRECATED /* as in paging.c */
#include <errno.h>
#include <openssl/sha.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/handover_state.h"
#include "engine/ranks.h"
#include "engine/terms.h"
#include "transfer/port.h"

static bool find_ports(struct handover *handover, const struct runner *runner, int_array *links,
                       struct error *error)
{
    if (runner->ranks) {
        ranks_list_ports(runner->ranks, links);
        return true;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, handover->port_links) != 0)
        return error_fail(error, ERROR_SYSTEM, "cannot make a socket: %s", strerror(errno));
    array_push(links, handover->port_links[0]);
    handover->port = port_start(handover->port_links[1], runner->backend, &runner->limits, error);
    return handover->port != NULL;
}

static void release(struct handover *handover)
{
    shutdown(handover->port_links[0], SHUT_RDWR);
    if (handover->port)
        port_free(handover->port);
    for (int i = 0; i < 2 && handover->port_links[i] >= 0; i++)
        close(handover->port_links[i]);
    free(handover);
}

static void forget(void *context, struct sequence *sequence)
{
    (sequence->lending ? lending_forget : receiving_forget)(sequence);
}

struct handover *handover_create(const struct runner *runner, struct scheduler *scheduler,
                                 const struct engine_options *options, struct courier courier,
                                 struct error *error)
{
    static const double seconds[] = {0.005, 0.01, 0.025, 0.05, 0.075, 0.1,
                                     0.2,   0.3,  0.5,   0.75, 1,     5};
    static const double bytes[] = {0x1p11, 0x1p13, 0x1p15, 0x1p17, 0x1p19, 0x1p21,
                                   0x1p23, 0x1p25, 0x1p27, 0x1p29, 0x1p31, 0x1p33};
    if (runner->plan.pooler.task != TASK_GENERATE) {
        error_set(error, ERROR_UNSUPPORTED,
                  "--kv-transfer-config and --prefill-url are for models that generate");
        return NULL;
    }

    struct handover *handover = memory_alloc(1, sizeof *handover);
    *handover = (struct handover){
        scheduler, .must_succeed = options->transfer.must_succeed, .port_links = {-1, -1},
        .stats = {.seconds = HISTOGRAM_OF(seconds), .bytes = HISTOGRAM_OF(bytes)}};
    struct desk_options wanted = {options->transfer, .courier = courier};
    int_array links = {0};
    if (terms_write(&wanted.terms, runner, options, error) &&
        find_ports(handover, runner, &links, error)) {
        wanted.ports = links.items;
        wanted.port_count = (int)links.count;
        handover->desk = desk_create(&wanted, error);
    }
    array_free(&links);
    if (!handover->desk) {
        release(handover);
        return NULL;
    }

    scheduler->outside = (struct outside){lending_advance, receiving_fill, forget, handover};
    const struct side_channel own = desk_side_channel(handover->desk);
    if (options->transfer.lends)
        log_info("lending prompts through the side channel %s port %d", own.host, own.port);
    return handover;
}

struct desk *handover_desk(const struct handover *handover)
{
    return handover->desk;
}

void handover_free(struct handover *handover, struct mailbox *mailbox)
{
    scheduler_end_all(handover->scheduler, FINISH_ABORT);
    desk_stop(handover->desk);
    while (desk_drain(handover->desk) || mailbox_run(mailbox))
        continue;
    desk_free(handover->desk);
    release(handover);
}

void handover_add(struct handover *handover, struct sequence *sequence)
{
    if (sequence->request.lends && sequence->sample == 0)
        lending_begin(handover, sequence);
    (sequence->request.borrows ? scheduler_add_held : scheduler_add)(handover->scheduler, sequence);
}

/* A lease is of no use until its request is answered, so that request must not wait for it. */
static void unblock_lenders(struct handover *handover, const struct sequence_list *list)
{
    const uint8_t *last = NULL;
    const struct sequence *sequence;
    TAILQ_FOREACH (sequence, list, in_list) {
        const struct ticket *ticket = &sequence->request.ticket;
        const bool has_lent = sequence->request.lends && (ticket->prompt > 0 || !sequence->lending);
        if (!has_lent || (last && memcmp(last, ticket->secret, LEASE_SECRET_SIZE) == 0))
            continue;
        desk_sacrifice(handover->desk, ticket);
        last = ticket->secret;
    }
}

void handover_note_idleness(struct handover *handover, bool is_idle)
{
    const struct sequence_list *lists = handover->scheduler->lists;
    const bool is_stuck = is_idle && handover->stats.leases > 0 && handover->pulls == 0;
    const struct sequence *debtor = is_stuck ? TAILQ_FIRST(&lists[SEQUENCE_QUEUED]) : NULL;
    while (debtor && !debtor->receiving)
        debtor = TAILQ_NEXT(debtor, in_list);
    desk_set_starved(handover->desk, debtor != NULL);

    if (is_stuck) {
        unblock_lenders(handover, &lists[SEQUENCE_RUNNING]);
        unblock_lenders(handover, &lists[SEQUENCE_QUEUED]);
    }
}

struct transfer_stats handover_stats(const struct handover *handover)
{
    return handover->stats;
}

struct claim handover_claim(const struct sequence *sequence, struct ticket ticket)
{
    const struct engine_request *request = &sequence->request;
    struct claim claim = {ticket, .prompt_logprobs = request->prompt_logprobs};
    SHA256_CTX sha;
    SHA256_Init(&sha);
    SHA256_Update(&sha, adapter_key(request->adapter), ADAPTER_DIGEST_SIZE);
    SHA256_Update(&sha, request->prompt, request->prompt_length * sizeof *request->prompt);
    struct buffer media = {0};
    layout_describe(request->media, 0, request->prompt_length, &media);
    SHA256_Update(&sha, media.data, media.size);
    buffer_free(&media);
    SHA256_Final(claim.digest, &sha);
    return claim;
}

void handover_write_holding(const struct paging *paging, const struct sequence *sequence,
                            int cached, struct buffer *out)
{
    const int tokens = sequence->request.prompt_length - 1;
    struct holding holding = {.tokens = tokens,
                              .entries = DIVIDE_UP(tokens, paging->limits.block_size)};
    for (int group = 0; group < paging->limits.cache_groups; group++)
        holding.first_tiles[group] =
            MAX_OF(cached, paging_first_seen(paging, group, tokens)) / TILE_TOKENS;
    buffer_append(out, STR_OF_ITEMS(&holding, 1));
    for (int group = 0; group < paging->limits.cache_groups; group++)
        buffer_append(out, STR_OF_ITEMS(sequence->pages.tables[group], holding.entries));
}
