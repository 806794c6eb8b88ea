/* The desk of a prefill server: it grants leases to those who claim them, and ends them. */
#include <event2/listener.h>
#include <netdb.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "cluster/link.h"
#include "transfer/desk_state.h"

enum {
    MAX_STRANGERS = 4096
};

/* A connection from a borrower. */
struct visitor {
    struct desk *desk;
    LIST_ENTRY(visitor) link;
    struct line *line;
    bool has_claimed, wants_scores;
    struct lent *lent; /* from a sound claim until the loan ends */
};

struct lent {
    struct desk *desk;
    struct loan *loan;
    LIST_ENTRY(lent) link; /* until it begins to end */
    struct event *expiry;
    struct visitor *visitor;
    enum {
        LENT_WAITING,
        LENT_OPENING, /* the ports are being told */
        LENT_OPEN,
    } state;
    bool is_ending;
    struct round round;
};

static void give_back(void *context)
{
    struct lent *lent = context;
    desk_answer(lent->desk, lent->loan->on_return);
    free(lent);
}

static void close_ports(struct lent *lent)
{
    lent->round.on_done = (struct errand){give_back, lent};
    desk_order(lent->desk, &lent->round, (struct port_order){ORDER_CLOSE, lent->loan->claim.ticket},
               STR(""));
}

static void dismiss(struct visitor *visitor)
{
    visitor->desk->strangers -= !visitor->has_claimed;
    LIST_REMOVE(visitor, link);
    line_free(visitor->line);
    free(visitor);
}

/* The blocks go back only when no port can read them any more. */
static void end_loan(struct lent *lent)
{
    if (lent->visitor)
        dismiss(lent->visitor);
    LIST_REMOVE(lent, link);
    event_free(lent->expiry);
    lent->is_ending = true;
    if (lent->state == LENT_WAITING)
        give_back(lent);
    else if (lent->state == LENT_OPEN)
        close_ports(lent);
}

static void on_expired(evutil_socket_t unused, short what, void *context)
{
    struct lent *lent = context;
    log_warning("a lease ran out (kv_lease_duration) %s",
                lent->visitor ? "before its decoder had pulled it" : "with no decoder to claim it");
    lent->loan->has_expired = true;
    end_loan(lent);
}

static void renew(struct lent *lent)
{
    const struct timeval duration = clock_interval(lent->desk->options.transfer.lease_seconds);
    event_add(lent->expiry, &duration);
}

static void on_opened(void *context)
{
    struct lent *lent = context;
    lent->state = LENT_OPEN;
    if (lent->is_ending) {
        close_ports(lent);
        return;
    }

    const struct desk *desk = lent->desk;
    const struct grant grant = {"", desk->options.transfer.lease_seconds, desk->cards.size};
    struct buffer message = {0};
    buffer_append(&message, STR_OF_ITEMS(&grant, 1));
    buffer_append(&message, buffer_str(&desk->cards));
    if (lent->visitor->wants_scores)
        buffer_append(&message, buffer_str(&lent->loan->scores));
    line_send(lent->visitor->line, buffer_str(&message));
    buffer_free(&message);
}

static bool is_unclaimed(const struct lent *lent, const struct ticket *ticket)
{
    const struct ticket *own = &lent->loan->claim.ticket;
    return !lent->visitor && CRYPTO_memcmp(own->secret, ticket->secret, LEASE_SECRET_SIZE) == 0 &&
           (ticket->prompt == own->prompt || ticket->prompt == EVERY_PROMPT);
}

/* Returns how many there were. */
static int end_unclaimed(struct desk *desk, const struct ticket *ticket)
{
    int count = 0;
    for (struct lent *lent = LIST_FIRST(&desk->loans), *next; lent; lent = next) {
        next = LIST_NEXT(lent, link);
        if (is_unclaimed(lent, ticket)) {
            end_loan(lent);
            count++;
        }
    }
    return count;
}

static void refuse(const struct visitor *visitor, const char *why)
{
    struct grant grant = {0};
    snprintf(grant.refusal, sizeof grant.refusal, "%s", why);
    line_send(visitor->line, STR_OF_ITEMS(&grant, 1));
}

static void consider(struct visitor *visitor, const struct claim *claim)
{
    struct desk *desk = visitor->desk;
    struct lent *lent = LIST_FIRST(&desk->loans);
    while (lent && !is_unclaimed(lent, &claim->ticket))
        lent = LIST_NEXT(lent, link);
    if (!lent) {
        refuse(visitor, "it has no such lease, which may have run out or been used");
        return;
    }
    const struct loan *loan = lent->loan;
    if (memcmp(claim->digest, loan->claim.digest, PROMPT_DIGEST_SIZE) != 0) {
        refuse(visitor, "its lease is for other tokens, or another adapter");
        end_loan(lent);
        return;
    }

    visitor->lent = lent;
    visitor->wants_scores = claim->prompt_logprobs == loan->claim.prompt_logprobs;
    line_set_patience(visitor->line, 0);
    lent->visitor = visitor;
    lent->state = LENT_OPENING;
    renew(lent);
    lent->round.on_done = (struct errand){on_opened, lent};
    desk_order(desk, &lent->round, (struct port_order){ORDER_OPEN, loan->claim.ticket},
               buffer_str(&loan->holding));
}

static void on_left(void *context, const char *why)
{
    struct visitor *visitor = context;
    if (visitor->lent)
        end_loan(visitor->lent);
    else
        dismiss(visitor);
}

static void on_message(void *context, struct str message)
{
    struct visitor *visitor = context;
    struct desk *desk = visitor->desk;
    if (visitor->lent) {
        if (!desk->is_starved)
            renew(visitor->lent);
        return;
    }

    struct claim claim;
    if (visitor->has_claimed || !protocol_take(&message, &claim, sizeof claim)) {
        dismiss(visitor);
        return;
    }
    visitor->has_claimed = true;
    desk->strangers--;
    if (!claim.declines) {
        consider(visitor, &claim);
        return;
    }
    end_unclaimed(desk, &claim.ticket);
    dismiss(visitor);
}

static void on_visit(struct evconnlistener *listener, evutil_socket_t socket, struct sockaddr *from,
                     int from_size, void *context)
{
    struct desk *desk = context;
    if (desk->strangers == MAX_STRANGERS) {
        close(socket);
        return;
    }
    struct visitor *visitor = memory_alloc(1, sizeof *visitor);
    const struct line_owner owner = {on_message, on_left, visitor, sizeof(struct claim)};
    *visitor = (struct visitor){desk, .line = line_open(desk->loop, socket, owner)};
    LIST_INSERT_HEAD(&desk->visitors, visitor, link);
    desk->strangers++;

    const struct lender_greeting greeting = {LENDER_MARK, desk->options.terms};
    line_send(visitor->line, STR_OF_ITEMS(&greeting, 1));
    line_set_patience(visitor->line, desk->options.transfer.timeout_seconds);
}

/* Such as having no descriptor left. To try again at once would spin. */
static void on_accept_failed(struct evconnlistener *listener, void *context)
{
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
}

bool lender_listen(struct desk *desk, struct error *error)
{
    struct side_channel *own = &desk->side_channel;
    own->port = desk->options.transfer.port;
    const int listener = link_listen(desk->options.transfer.host, &own->port, error);
    if (listener == NO_LINK) {
        error_prefix(error, "VLLM_NIXL_SIDE_CHANNEL_HOST and _PORT");
        return false;
    }
    evutil_make_socket_nonblocking(listener);
    desk->listener = evconnlistener_new(desk->loop, on_visit, desk,
                                        LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, listener);
    if (!desk->listener)
        memory_exhausted();
    evconnlistener_set_error_cb(desk->listener, on_accept_failed);

    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    getsockname(listener, (struct sockaddr *)&address, &size);
    getnameinfo((struct sockaddr *)&address, size, own->host, sizeof own->host, NULL, 0,
                NI_NUMERICHOST);
    return !str_is_among(str_from(own->host), STR("0.0.0.0|::")) ||
           error_fail(error, ERROR_INVALID,
                      "VLLM_NIXL_SIDE_CHANNEL_HOST is what decoders dial, so it cannot be %s",
                      desk->options.transfer.host);
}

void lender_stop(struct desk *desk)
{
    if (desk->listener)
        evconnlistener_free(desk->listener);
    for (struct lent *lent = LIST_FIRST(&desk->loans), *next; lent; lent = next) {
        next = LIST_NEXT(lent, link);
        end_loan(lent);
    }
    for (struct visitor *visitor = LIST_FIRST(&desk->visitors), *next; visitor; visitor = next) {
        next = LIST_NEXT(visitor, link);
        dismiss(visitor);
    }
}

static void lend(void *context)
{
    struct lent *lent = context;
    if (lent->desk->is_stopped) {
        give_back(lent);
        return;
    }
    lent->expiry = evtimer_new(lent->desk->loop, on_expired, lent);
    LIST_INSERT_HEAD(&lent->desk->loans, lent, link);

    /* Nobody can claim a request's earlier prompts before its last is answered. */
    struct ticket request = lent->loan->claim.ticket;
    request.prompt = EVERY_PROMPT;
    struct lent *sibling;
    LIST_FOREACH (sibling, &lent->desk->loans, link) {
        if (is_unclaimed(sibling, &request))
            renew(sibling);
    }
}

void desk_lend(struct desk *desk, struct loan *loan)
{
    const struct lent lent = {desk, loan};
    desk_post(desk, lend, memory_copy(&lent, sizeof lent));
}

struct recall {
    struct desk *desk;
    uint64_t request;
    struct ticket ticket;
};

static void recall(void *context)
{
    struct recall *wanted = context;
    struct lent *lent = LIST_FIRST(&wanted->desk->loans);
    while (lent && lent->loan->request != wanted->request)
        lent = LIST_NEXT(lent, link);
    if (lent)
        end_loan(lent);
    free(wanted);
}

void desk_recall(struct desk *desk, uint64_t request)
{
    const struct recall wanted = {desk, request};
    desk_post(desk, recall, memory_copy(&wanted, sizeof wanted));
}

static void sacrifice(void *context)
{
    struct recall *wanted = context;
    const int count = end_unclaimed(wanted->desk, &wanted->ticket);
    if (count > 0)
        log_warning("a request needs the blocks of its own leases, so they end: %d of them; see "
                    "--kv-cache-memory-bytes",
                    count);
    free(wanted);
}

void desk_sacrifice(struct desk *desk, const struct ticket *ticket)
{
    struct recall wanted = {desk, .ticket = *ticket};
    wanted.ticket.prompt = EVERY_PROMPT;
    desk_post(desk, sacrifice, memory_copy(&wanted, sizeof wanted));
}
