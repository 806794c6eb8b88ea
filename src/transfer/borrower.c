/* The desk of a decode server: it claims a lease as soon as the request arrives, renews it while
 * the request waits, and has the ports pull it. */
#include <errno.h>

#include "base/clock.h"
#include "transfer/desk_state.h"

enum {
    MAX_GRANT_SIZE = 1 << 30,
    RENEWALS_A_LEASE = 4,
};

/* Outlives its borrowing while the lender still has to be told to let go. */
struct debt {
    struct desk *desk;
    LIST_ENTRY(debt) link;
    struct borrowing *borrowing; /* or NULL */
    struct lease lease;
    struct line *line; /* NULL once it has ended */
    enum {
        DEBT_DIALLING,
        DEBT_CLAIMING,
        DEBT_DECLINING,
        DEBT_SETTLED, /* granted, or over */
    } state;
    struct buffer cards;
    struct event *renewal;
    struct round round;
    struct errand on_claimed, on_pulled, on_dropped;
};

static void hang_up(struct debt *debt)
{
    if (debt->line)
        line_free(debt->line);
    if (debt->renewal)
        event_free(debt->renewal);
    debt->line = NULL;
    debt->renewal = NULL;
}

static void destroy(struct debt *debt)
{
    hang_up(debt);
    LIST_REMOVE(debt, link);
    buffer_free(&debt->cards);
    free(debt);
}

/* The borrowing is not touched again until it is pulled or dropped. */
static void report_claim(struct debt *debt, const struct error *error)
{
    if (!debt->borrowing || !debt->on_claimed.run)
        return;
    debt->borrowing->error = *error;
    desk_answer(debt->desk, debt->on_claimed);
    debt->on_claimed.run = NULL;
}

static void on_end(void *context, const char *why)
{
    struct debt *debt = context;
    struct error error = {0};
    error_set(&error, ERROR_UNAVAILABLE, "%s", why);
    report_claim(debt, &error);
    debt->state = DEBT_SETTLED;
    hang_up(debt);
    if (!debt->borrowing)
        destroy(debt);
}

static bool check_terms(const struct terms *own, struct str theirs, struct error *error)
{
    static const char *const names[TERMS] = {
        [TERM_VERSION] = "version of samewise",
        [TERM_LAYOUT] = "architecture, shape or setting in config.json",
        [TERM_WEIGHTS] = "set of weights",
        [TERM_QUANTIZATION] = "--quantization or --quantization-ignore",
        [TERM_KV_CACHE_DTYPE] = "--kv-cache-dtype",
        [TERM_CACHE_TYPE] = "type of KV cache",
        [TERM_DTYPE] = "--dtype",
        [TERM_LORA_DTYPE] = "--lora-dtype",
    };
    for (enum term term = 0; term < TERMS; term++) {
        char text[TERM_SIZE + 1] = "";
        protocol_take(&theirs, text, TERM_SIZE);
        if (strcmp(text, own->texts[term]) != 0)
            return error_fail(error, ERROR_INVALID, "it has another %s: %s, where ours is %s",
                              names[term], text, own->texts[term]);
    }
    return true;
}

static void on_greeting(struct debt *debt, struct str message)
{
    static const struct lender_greeting expected = {LENDER_MARK};
    char mark[sizeof expected.mark];
    if (!protocol_take(&message, mark, sizeof mark) ||
        memcmp(mark, expected.mark, sizeof mark) != 0) {
        on_end(debt, "it does not speak samewise's protocol");
        return;
    }

    struct error error = {0};
    if (!check_terms(&debt->desk->options.terms, message, &error))
        report_claim(debt, &error);
    const struct claim claim = debt->on_claimed.run
                                   ? debt->borrowing->claim
                                   : (struct claim){debt->lease.ticket, .declines = true};
    debt->state = claim.declines ? DEBT_DECLINING : DEBT_CLAIMING;
    line_send(debt->line, STR_OF_ITEMS(&claim, 1));
}

static void on_renewal(evutil_socket_t unused, short what, void *context)
{
    const struct debt *debt = context;
    line_send(debt->line, STR(""));
}

static void on_grant(struct debt *debt, struct str message)
{
    struct grant grant;
    if (!debt->borrowing || !protocol_take(&message, &grant, sizeof grant) ||
        grant.cards_size > message.size) {
        on_end(debt, "it does not speak samewise's protocol");
        return;
    }
    grant.refusal[sizeof grant.refusal - 1] = '\0';
    if (grant.refusal[0]) {
        on_end(debt, grant.refusal);
        return;
    }
    if (!(grant.lease_seconds > 0 && grant.lease_seconds <= MAX_LEASE_SECONDS)) {
        on_end(debt, "it granted a lease of an impossible duration");
        return;
    }

    buffer_append(&debt->cards, str_slice(message, 0, grant.cards_size));
    buffer_append(&debt->borrowing->scores, str_slice(message, grant.cards_size, message.size));
    debt->state = DEBT_SETTLED;
    line_set_patience(debt->line, 0);
    const struct timeval period = clock_interval(grant.lease_seconds / RENEWALS_A_LEASE);
    debt->renewal = event_new(debt->desk->loop, -1, EV_PERSIST, on_renewal, debt);
    event_add(debt->renewal, &period);
    report_claim(debt, &(struct error){0});
}

static void on_message(void *context, struct str message)
{
    struct debt *debt = context;
    if (debt->state == DEBT_DIALLING)
        on_greeting(debt, message);
    else if (debt->state == DEBT_CLAIMING)
        on_grant(debt, message);
    else
        on_end(debt, "it does not speak samewise's protocol");
}

static void dial(void *context)
{
    struct debt *debt = context;
    struct desk *desk = debt->desk;
    LIST_INSERT_HEAD(&desk->debts, debt, link);
    if (desk->is_stopped) {
        on_end(debt, "the engine is stopping");
        return;
    }
    if (!debt->lease.is_vouched_for && !networks_hold(&desk->peers, debt->lease.lender.host)) {
        on_end(debt, "that is not an address among --kv-transfer-peers");
        return;
    }

    const struct line_owner owner = {on_message, on_end, debt, MAX_GRANT_SIZE};
    debt->line = line_dial(desk->loop, &debt->lease.lender, owner);
    if (debt->line)
        line_set_patience(debt->line, desk->options.transfer.timeout_seconds);
    else
        on_end(debt, strerror(errno));
}

void desk_claim(struct desk *desk, struct borrowing *borrowing, struct errand on_done)
{
    const struct debt debt = {desk, .borrowing = borrowing, .lease = borrowing->lease,
                              .on_claimed = on_done};
    borrowing->state = memory_copy(&debt, sizeof debt);
    desk_post(desk, dial, borrowing->state);
}

void desk_decline(struct desk *desk, const struct lease *lease)
{
    const struct debt debt = {desk, .lease = *lease};
    desk_post(desk, dial, memory_copy(&debt, sizeof debt));
}

static void on_pulled(void *context)
{
    const struct debt *debt = context;
    debt->borrowing->error = debt->round.total.error;
    debt->borrowing->bytes = debt->round.total.bytes;
    desk_answer(debt->desk, debt->on_pulled);
}

static void pull(void *context)
{
    struct debt *debt = context;
    if (!debt->line) {
        error_set(&debt->round.total.error, ERROR_UNAVAILABLE,
                  "the lease ended while the request waited");
        on_pulled(debt);
        return;
    }
    struct buffer *rest = &debt->borrowing->holding;
    buffer_append(rest, buffer_str(&debt->cards));
    debt->round.on_done = (struct errand){on_pulled, debt};
    desk_order(debt->desk, &debt->round, (struct port_order){ORDER_PULL, debt->lease.ticket},
               buffer_str(rest));
}

void desk_pull(struct desk *desk, struct borrowing *borrowing, struct errand on_done)
{
    borrowing->state->on_pulled = on_done;
    desk_post(desk, pull, borrowing->state);
}

/* To hang up ends a lease only once the lender has heard the claim. */
static void drop(void *context)
{
    struct debt *debt = context;
    report_claim(debt, &(struct error){ERROR_UNAVAILABLE});
    desk_answer(debt->desk, debt->on_dropped);
    debt->borrowing = NULL;
    if (debt->state == DEBT_SETTLED)
        destroy(debt);
}

void desk_drop(struct desk *desk, struct borrowing *borrowing, struct errand on_done)
{
    borrowing->state->on_dropped = on_done;
    desk_post(desk, drop, borrowing->state);
}

void borrower_stop(struct desk *desk)
{
    for (struct debt *debt = LIST_FIRST(&desk->debts), *next; debt; debt = next) {
        next = LIST_NEXT(debt, link);
        on_end(debt, "the engine is stopping");
    }
}
