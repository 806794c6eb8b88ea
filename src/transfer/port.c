/* A port's loop: orders from the desk, and pieces from other ports. */
#include "transfer/port.h"

#include <openssl/crypto.h>
#include <pthread.h>

#include "base/thread.h"
#include "cluster/link.h"
#include "transfer/pull.h"

enum {
    DEADLINE_CHECK_MILLISECONDS = 100
};

struct offer {
    struct ticket ticket;
    struct holding *holding;
};

struct port {
    int link;
    pthread_t thread;
    struct store store;
    struct port_setup setup;
    struct fabric *fabric;
    ARRAY(struct offer) offers;
    ARRAY(struct pull *) pulls;
};

static struct offer *find_offer(const struct port *port, const struct ticket *ticket)
{
    for (size_t i = 0; i < port->offers.count; i++) {
        if (CRYPTO_memcmp(&port->offers.items[i].ticket, ticket, sizeof *ticket) == 0)
            return &port->offers.items[i];
    }
    return NULL;
}

static size_t on_question(void *context, struct str question, char *answer)
{
    const struct port *port = context;
    struct piece piece = {0};
    memcpy(&piece, question.data, MIN_OF(question.size, sizeof piece));
    const struct offer *offer = find_offer(port, &piece.ticket);
    return piece_answer(&port->store, offer ? offer->holding : NULL, question, answer);
}

/* An answer for a pull that has ended is dropped. */
static void on_answer(void *context, struct str answer)
{
    const struct port *port = context;
    struct piece piece = {0};
    memcpy(&piece, answer.data, MIN_OF(answer.size, sizeof piece));
    for (size_t i = 0; i < port->pulls.count; i++) {
        struct pull *pull = port->pulls.items[i];
        if (pull->receipt.id == piece.pull &&
            CRYPTO_memcmp(&pull->ticket, &piece.ticket, sizeof piece.ticket) == 0)
            pull_accept(pull, &piece, answer);
    }
}

static void obey(struct port *port, struct str message)
{
    struct port_order order;
    str_take(&message, &order, sizeof order);
    if (order.kind == ORDER_PULL) {
        array_push(&port->pulls, pull_start(&port->store, port->fabric, &order, message));
        return;
    }

    struct offer *offer = find_offer(port, &order.ticket);
    if (offer) {
        free(offer->holding);
        *offer = port->offers.items[--port->offers.count];
    }
    if (order.kind == ORDER_OPEN)
        array_push(&port->offers,
                   (struct offer){order.ticket, store_take_holding(&port->store, &message)});
    const struct port_receipt receipt = {order.id};
    link_send(port->link, STR_OF_ITEMS(&receipt, 1));
}

static void report_ended_pulls(struct port *port)
{
    for (size_t i = port->pulls.count; i-- > 0;) {
        struct pull *pull = port->pulls.items[i];
        if (!pull_has_ended(pull, port->setup.timeout_seconds))
            continue;
        link_send(port->link, STR_OF_ITEMS(&pull->receipt, 1));
        pull_free(pull);
        port->pulls.items[i] = port->pulls.items[--port->pulls.count];
    }
}

static void serve(struct port *port, struct buffer *message)
{
    for (;; report_ended_pulls(port)) {
        if (!fabric_wait(port->fabric, port->link,
                         port->pulls.count > 0 ? DEADLINE_CHECK_MILLISECONDS : -1))
            continue;
        if (!link_receive(port->link, message))
            break;
        obey(port, buffer_str(message));
    }

    while (port->pulls.count > 0)
        pull_free(port->pulls.items[--port->pulls.count]);
    while (port->offers.count > 0)
        free(port->offers.items[--port->offers.count].holding);
    fabric_close(port->fabric);
}

static bool set_up(struct port *port, struct buffer *message)
{
    memcpy(&port->setup, message->data, sizeof port->setup);
    const struct fabric_options wanted = {port->setup.loopback_only, piece_limit(&port->store),
                                          on_question, on_answer, port};
    struct port_receipt receipt = {0};
    port->fabric = fabric_open(&wanted, &receipt.error);

    buffer_truncate(message, 0);
    buffer_append(message, STR_OF_ITEMS(&receipt, 1));
    if (port->fabric)
        store_write_card(&port->store, fabric_address(port->fabric), message);
    link_send(port->link, buffer_str(message));
    return port->fabric != NULL;
}

static void *run(void *context)
{
    struct port *port = context;
    struct buffer message = {0};
    if (link_receive(port->link, &message) && set_up(port, &message))
        serve(port, &message);
    buffer_free(&message);
    return NULL;
}

static void release(struct port *port)
{
    array_free(&port->offers);
    array_free(&port->pulls);
    store_free(&port->store);
    free(port);
}

struct port *port_start(int link, const struct backend *backend, const struct step_limits *limits,
                        struct error *error)
{
    struct port *port = memory_alloc(1, sizeof *port);
    *port = (struct port){link, .store = store_create(backend, limits)};
    if (thread_start(&port->thread, run, port, error))
        return port;
    release(port);
    return NULL;
}

void port_free(struct port *port)
{
    pthread_join(port->thread, NULL);
    release(port);
}
