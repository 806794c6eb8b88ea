/* The desk's thread, and its links to the ports. */
#include <errno.h>
#include <event2/thread.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/thread.h"
#include "cluster/link.h"
#include "transfer/desk_state.h"

void desk_post(struct desk *desk, void (*run)(void *context), void *context)
{
    mailbox_post(&desk->mailbox, (struct errand){run, context});
    event_active(desk->woken, 0, 0);
}

void desk_answer(const struct desk *desk, struct errand errand)
{
    desk->options.courier.post(desk->options.courier.context, errand);
}

static void end_round(struct desk *desk, struct round *round)
{
    LIST_REMOVE(round, link);
    desk_post(desk, round->on_done.run, round->on_done.context);
}

static void lose_ports(void *context, const char *why)
{
    struct desk *desk = context;
    for (int i = 0; desk->ports && i < desk->options.port_count && desk->ports[i]; i++)
        line_free(desk->ports[i]);
    free(desk->ports);
    desk->ports = NULL;

    for (struct round *round; (round = LIST_FIRST(&desk->rounds));) {
        error_set(&round->total.error, ERROR_UNAVAILABLE, "the engine is stopping");
        end_round(desk, round);
    }
}

static void on_receipt(void *context, struct str message)
{
    struct desk *desk = context;
    struct port_receipt receipt;
    str_take(&message, &receipt, sizeof receipt);
    struct round *round = LIST_FIRST(&desk->rounds);
    while (round->total.id != receipt.id)
        round = LIST_NEXT(round, link);

    round->total.bytes += receipt.bytes;
    if (!round->total.error.kind)
        round->total.error = receipt.error;
    if (--round->missing == 0)
        end_round(desk, round);
}

void desk_order(struct desk *desk, struct round *round, struct port_order order, struct str rest)
{
    order.id = ++desk->last_round;
    round->total = (struct port_receipt){order.id};
    round->missing = desk->options.port_count;
    LIST_INSERT_HEAD(&desk->rounds, round, link);
    if (!desk->ports) {
        lose_ports(desk, NULL);
        return;
    }

    struct buffer message = {0};
    buffer_append(&message, STR_OF_ITEMS(&order, 1));
    buffer_append(&message, rest);
    for (int i = 0; i < desk->options.port_count; i++)
        line_send(desk->ports[i], buffer_str(&message));
    buffer_free(&message);
}

static bool take_card(struct desk *desk, int link, struct error *error)
{
    struct buffer message = {0};
    if (link_receive(link, &message)) {
        struct str card = buffer_str(&message);
        struct port_receipt receipt;
        str_take(&card, &receipt, sizeof receipt);
        buffer_append(&desk->cards, card);
        *error = receipt.error;
    } else {
        error_set(error, ERROR_SYSTEM, "a rank died as it started UCX");
    }
    buffer_free(&message);
    return !error->kind;
}

/* ThreadSanitizer follows dup3 and not fcntl. Without it, it would not see that a receipt comes
 * after the port's writes to the cache. */
static int copy_link(int link)
{
    const int copy = fcntl(link, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? -1 : dup3(link, copy, O_CLOEXEC);
}

static bool set_up_ports(struct desk *desk, struct error *error)
{
    const struct desk_options *options = &desk->options;
    struct port_setup setup = {0};
    setup.loopback_only = options->transfer.loopback_only;
    setup.timeout_seconds = options->transfer.timeout_seconds;
    for (int i = 0; i < options->port_count; i++)
        link_send(options->ports[i], STR_OF_ITEMS(&setup, 1));
    for (int i = 0; i < options->port_count; i++) {
        if (!take_card(desk, options->ports[i], error))
            return false;
    }

    const struct line_owner owner = {on_receipt, lose_ports, desk, sizeof(struct port_receipt)};
    desk->ports = memory_alloc(options->port_count, sizeof(struct line *));
    for (int i = 0; i < options->port_count; i++) {
        const int link = copy_link(options->ports[i]);
        if (link < 0)
            return error_fail(error, ERROR_SYSTEM, "cannot copy a socket: %s", strerror(errno));
        desk->ports[i] = line_open(desk->loop, link, owner);
    }
    return true;
}

static void on_woken(evutil_socket_t unused, short what, void *context)
{
    desk_drain(context);
}

static void *run(void *context)
{
    const struct desk *desk = context;
    event_base_loop(desk->loop, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

static bool start(struct desk *desk, struct error *error)
{
    const struct transfer_options *transfer = &desk->options.transfer;
    for (int i = 0; i < transfer->peer_count; i++) {
        if (!networks_add(&desk->peers, transfer->peers[i], error)) {
            error_prefix(error, "--kv-transfer-peers");
            return false;
        }
    }
    if ((transfer->lends && !lender_listen(desk, error)) || !set_up_ports(desk, error))
        return false;
    return desk->has_thread = thread_start(&desk->thread, run, desk, error);
}

struct desk *desk_create(const struct desk_options *options, struct error *error)
{
    struct event_base *loop = evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    if (!loop) {
        error_set(error, ERROR_SYSTEM, "cannot make an event loop");
        return NULL;
    }

    struct desk *desk = memory_alloc(1, sizeof *desk);
    *desk = (struct desk){*options, loop, .mailbox = EMPTY_MAILBOX,
                          .woken = event_new(loop, -1, 0, on_woken, desk)};
    if (start(desk, error))
        return desk;
    desk_stop(desk);
    desk_free(desk);
    return NULL;
}

static void leave_loop(void *context)
{
    event_base_loopbreak(context);
}

void desk_stop(struct desk *desk)
{
    if (desk->has_thread) {
        desk_post(desk, leave_loop, desk->loop);
        pthread_join(desk->thread, NULL);
    }
    desk->is_stopped = true;
    lose_ports(desk, NULL);
    lender_stop(desk);
    borrower_stop(desk);
}

bool desk_drain(struct desk *desk)
{
    return mailbox_run(&desk->mailbox);
}

void desk_free(struct desk *desk)
{
    event_free(desk->woken);
    event_base_free(desk->loop);
    buffer_free(&desk->cards);
    array_free(&desk->peers);
    free(desk);
}

struct side_channel desk_side_channel(const struct desk *desk)
{
    return desk->side_channel;
}

void desk_set_starved(struct desk *desk, bool is_starved)
{
    desk->is_starved = is_starved;
}
