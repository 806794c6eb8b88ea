/* Plays the other server in a KV transfer. The parts are what a borrower sends to our desk, what a
 * lender does, the lender's cards, a question to our port, and answers to our pull.
 *
 * The desk is real, and talks to sockets of ours on loopback. The fabric is not, since UCX would
 * dial whatever a card names. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cluster/link.h"
#include "fuzz/fuzz.h"
#include "transfer/desk.h"
#include "transfer/pull.h"

#define SECRET "0123456789abcdef"

static struct desk *desk;
static int listener, listener_port, port_links[2];
static pthread_t port_thread;
static sem_t answered;

static void post(void *context, struct errand errand)
{
    errand.run(errand.context);
}

static void signal_answer(void *context)
{
    sem_post(&answered);
}

static const struct errand on_answer = {signal_answer};

/* libFuzzer's timer interrupts this and every other wait, also for a connection. */
static void await_answer(void)
{
    TEMP_FAILURE_RETRY(sem_wait(&answered));
}

/* The desk's port, which gives a receipt for its setup and for each order. */
static void *obey(void *unused)
{
    struct buffer message = {0};
    while (link_receive(port_links[1], &message)) {
        struct port_order order = {0};
        struct str rest = buffer_str(&message);
        protocol_take(&rest, &order, sizeof order);
        const struct port_receipt receipt = {order.id};
        link_send(port_links[1], STR_OF_ITEMS(&receipt, 1));
    }
    buffer_free(&message);
    return NULL;
}

static void close_desk(void)
{
    desk_stop(desk);
    while (desk_drain(desk))
        continue;
    desk_free(desk);
    shutdown(port_links[0], SHUT_RDWR);
    pthread_join(port_thread, NULL);
}

static void open_desk(void)
{
    signal(SIGPIPE, SIG_IGN);
    sem_init(&answered, 0, 0);
    struct error error = {0};
    listener = link_listen("127.0.0.1", &listener_port, &error);
    const int failure = socketpair(AF_UNIX, SOCK_STREAM, 0, port_links) ||
                        pthread_create(&port_thread, NULL, obey, NULL);
    assert(listener != NO_LINK && !failure);

    const struct desk_options options = {
        .transfer = {.lends = true,
                     .borrows = true,
                     .host = "127.0.0.1",
                     .lease_seconds = 600,
                     .timeout_seconds = 600},
        .terms = {{"version", "layout"}},
        .ports = port_links,
        .port_count = 1,
        .courier = {post},
    };
    desk = desk_create(&options, &error);
    assert(desk);
    atexit(close_desk);
}

/* Says it all, and listens until the desk hangs up. */
static struct buffer converse(int link, struct str said)
{
    send(link, said.data, said.size, 0);
    shutdown(link, SHUT_WR);
    struct buffer heard = {0};
    char bytes[1024];
    for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(link, bytes, sizeof bytes))) > 0;)
        buffer_append(&heard, (struct str){bytes, (size_t)size});
    close(link);
    return heard;
}

/* The loan comes back whatever is said, and its scores go to nobody who lacks the secret. */
static void play_borrower(struct str said)
{
    struct loan loan = {.request = 1, .on_return = on_answer};
    memcpy(loan.claim.ticket.secret, SECRET, LEASE_SECRET_SIZE);
    buffer_append(&loan.scores, STR("the scores"));
    desk_lend(desk, &loan);

    int link = NO_LINK;
    while (link == NO_LINK)
        link = link_dial("127.0.0.1", desk_side_channel(desk).port, &(struct error){0});
    struct buffer heard = converse(link, said);
    assert(str_find(buffer_str(&heard), buffer_str(&loan.scores)) == STR_NOT_FOUND ||
           str_find(said, STR(SECRET)) != STR_NOT_FOUND);
    desk_recall(desk, loan.request);
    await_answer();
    buffer_free(&heard);
    buffer_free(&loan.scores);
}

/* The claim is answered whatever is said, and the secret goes to nobody who is not a lender. */
static void play_lender(struct str said)
{
    struct borrowing borrowing = {.lease.lender = {"127.0.0.1", listener_port}};
    memcpy(borrowing.lease.ticket.secret, SECRET, LEASE_SECRET_SIZE);
    borrowing.claim.ticket = borrowing.lease.ticket;
    desk_claim(desk, &borrowing, on_answer);

    int link = NO_LINK;
    while (link == NO_LINK)
        link = link_accept(listener, 1000);
    struct buffer heard = converse(link, said);
    assert(heard.size == 0 || str_find(said, STR(LENDER_MARK)) != STR_NOT_FOUND);
    await_answer();
    fuzz_outcome(!borrowing.error.kind, &borrowing.error);
    desk_drop(desk, &borrowing, on_answer);
    await_answer();
    buffer_free(&heard);
    buffer_free(&borrowing.scores);
}

struct route *fabric_dial(struct fabric *fabric, struct str address)
{
    return memory_copy(address.data, address.size);
}

void fabric_release(struct route *route)
{
    free(route);
}

void fabric_ask(struct route *route, struct str question)
{
    assert(question.size > sizeof(struct piece));
}

void fabric_note_answer(struct route *route)
{
}

double fabric_last_answer(const struct route *route)
{
    return 0;
}

const char *fabric_failure(const struct route *route)
{
    return NULL;
}

void fabric_cut(struct route *route, const char *why)
{
}

enum {
    TILE_BYTES = 4
};

/* Head 1 is on another rank. Head 2 has a window, behind which lies the first block. */
static struct stored_head heads[] = {{true, 0, 0}, {false}, {true, 1, 0}};
static const struct {
    struct holding holding;
    int32_t tables[2][3];
} lease = {{{0, 3}, .tokens = 70, .entries = 3}, {{7, 8, 9}, {-1, 4, 5}}};

/* No peer reads or writes outside the lease. */
static void check_tiles(const struct cache_tile *tiles, size_t count)
{
    for (const struct cache_tile *tile = tiles; tile < tiles + count; tile++) {
        assert(tile->group == 0 ? tile->block >= 7 && tile->block <= 9
                                : tile->group == 1 && tile->block >= 4 && tile->block <= 5);
        assert(tile->head == 0 && tile->index >= 0 && tile->index < 2);
        assert(tile->tokens > 0 && tile->tokens <= TILE_TOKENS);
    }
}

static void read_tiles(const struct backend *backend, const struct cache_tile *tiles, size_t count,
                       char *to)
{
    check_tiles(tiles, count);
    memset(to, 0, count * TILE_BYTES);
}

static void write_tiles(const struct backend *backend, const struct cache_tile *tiles, size_t count,
                        const char *from)
{
    check_tiles(tiles, count);
    free(memory_copy(from, count * TILE_BYTES));
}

static const struct backend_table table = {.read_tiles = read_tiles, .write_tiles = write_tiles};
static const struct backend backend = {&table};
static const struct store store = {&backend, 2, 2, {TILE_BYTES, TILE_BYTES}, 3, heads};

static void play_port(struct str input)
{
    struct buffer order = {0};
    buffer_append(&order, STR_OF_ITEMS(&lease, 1));
    buffer_append(&order, fuzz_next_part(&input));
    struct pull *pull = pull_start(&store, NULL, &(struct port_order){0}, buffer_str(&order));

    char *answer = memory_resize(NULL, piece_limit(&store), 1);
    const size_t size = piece_answer(&store, &lease.holding, fuzz_next_part(&input), answer);
    assert(size >= sizeof(struct piece) && size <= piece_limit(&store));
    free(answer);

    while (!pull_has_ended(pull, 600) && input.size > 0) {
        const struct str message = fuzz_next_part(&input);
        struct piece piece = {0};
        memcpy(&piece, message.data, MIN_OF(message.size, sizeof piece));
        pull_accept(pull, &piece, message);
    }
    fuzz_outcome(!pull->receipt.error.kind, &pull->receipt.error);
    pull_free(pull);
    buffer_free(&order);
}

void fuzz_one(struct str input)
{
    if (!desk)
        open_desk();
    const struct str borrower = fuzz_next_part(&input);
    const struct str lender = fuzz_next_part(&input);
    if (borrower.size > 0)
        play_borrower(borrower);
    if (lender.size > 0)
        play_lender(lender);
    if (input.size > 0)
        play_port(input);
}
