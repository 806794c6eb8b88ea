/* UCX's active messages; the library is loaded when it is first needed. UCX sees only parcels of
 * our own, never the caller's memory, so a transfer that is given up can touch nothing later. */
#include "cluster/fabric.h"

#include <poll.h>
#include <sys/queue.h>
#include <ucp/api/ucp.h>

#include "base/clock.h"
#include "base/library.h"
#include "base/memory.h"

/* clang-format off */
#define FUNCTIONS(X)                                                                               \
    X(ucp_config_read) X(ucp_config_modify) X(ucp_config_release) X(ucp_init_version)              \
    X(ucp_cleanup) X(ucp_worker_create) X(ucp_worker_destroy) X(ucp_worker_get_address)            \
    X(ucp_worker_release_address) X(ucp_worker_get_efd) X(ucp_worker_arm) X(ucp_worker_progress)   \
    X(ucp_worker_set_am_recv_handler) X(ucp_ep_create) X(ucp_ep_close_nbx) X(ucp_am_send_nbx)      \
    X(ucp_am_recv_data_nbx) X(ucp_request_free) X(ucs_status_string)
/* clang-format on */

#define POINTER(name) __typeof__(name) *(name);
#define SYMBOL(name) {#name, offsetof(struct fabric, name)},

enum {
    QUESTION,
    ANSWER,
    SPARE_PARCELS = 32, /* are kept, since new memory has to be faulted in and registered */
    TURNS = 16,         /* of progress, between two looks at the other descriptor */
};

struct parcel {
    struct fabric *fabric;
    LIST_ENTRY(parcel) link;
    _Alignas(16) char bytes[];
};

LIST_HEAD(parcels, parcel);

struct route {
    struct fabric *fabric;
    LIST_ENTRY(route) link;
    struct buffer address;
    ucp_ep_h endpoint; /* NULL once it is closed */
    const char *failure;
    double last_answer;
    int holders;
};

struct fabric {
    FUNCTIONS(POINTER)
    struct fabric_options options;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t address_size;
    int events;

    LIST_HEAD(, route) routes;
    struct parcels busy, spare;
    int spare_count;
};

static const struct symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

static struct parcel *take_parcel(struct fabric *fabric)
{
    struct parcel *parcel = LIST_FIRST(&fabric->spare);
    if (parcel) {
        LIST_REMOVE(parcel, link);
        fabric->spare_count--;
    } else {
        parcel = memory_resize(NULL, 1, sizeof *parcel + fabric->options.message_size);
    }
    parcel->fabric = fabric;
    LIST_INSERT_HEAD(&fabric->busy, parcel, link);
    return parcel;
}

static void return_parcel(struct parcel *parcel)
{
    struct fabric *fabric = parcel->fabric;
    LIST_REMOVE(parcel, link);
    if (fabric->spare_count == SPARE_PARCELS) {
        free(parcel);
        return;
    }
    LIST_INSERT_HEAD(&fabric->spare, parcel, link);
    fabric->spare_count++;
}

static void on_sent(void *request, ucs_status_t status, void *context)
{
    struct parcel *parcel = context;
    parcel->fabric->ucp_request_free(request);
    return_parcel(parcel);
}

/* A failure shows on the route, or as silence. */
static void send_parcel(struct parcel *parcel, size_t size, ucp_ep_h endpoint, unsigned kind)
{
    const ucp_request_param_t wanted = {
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS,
        .flags = kind == QUESTION ? UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_EAGER : 0,
        .cb.send = on_sent,
        .user_data = parcel,
    };
    ucs_status_ptr_t request =
        parcel->fabric->ucp_am_send_nbx(endpoint, kind, NULL, 0, parcel->bytes, size, &wanted);
    if (!UCS_PTR_IS_PTR(request))
        return_parcel(parcel);
}

static ucs_status_t on_question(void *context, const void *header, size_t header_size, void *data,
                                size_t size, const ucp_am_recv_param_t *about)
{
    struct fabric *fabric = context;
    if ((about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) ||
        !(about->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP))
        return UCS_OK;
    struct parcel *parcel = take_parcel(fabric);
    const size_t answer_size = fabric->options.on_question(fabric->options.context,
                                                           (struct str){data, size}, parcel->bytes);
    send_parcel(parcel, answer_size, about->reply_ep, ANSWER);
    return UCS_OK;
}

static void on_fetched(void *request, ucs_status_t status, size_t size, void *context)
{
    struct parcel *parcel = context;
    const struct fabric *fabric = parcel->fabric;
    if (status == UCS_OK)
        fabric->options.on_answer(fabric->options.context, (struct str){parcel->bytes, size});
    if (request)
        fabric->ucp_request_free(request);
    return_parcel(parcel);
}

/* A small answer is here already. A large one is only announced, and has to be fetched. */
static ucs_status_t on_answer(void *context, const void *header, size_t header_size, void *data,
                              size_t size, const ucp_am_recv_param_t *about)
{
    struct fabric *fabric = context;
    if (size > fabric->options.message_size)
        return UCS_OK;
    if (!(about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        fabric->options.on_answer(fabric->options.context, (struct str){data, size});
        return UCS_OK;
    }

    struct parcel *parcel = take_parcel(fabric);
    const ucp_request_param_t wanted = {UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                        .cb.recv_am = on_fetched, .user_data = parcel};
    ucs_status_ptr_t request =
        fabric->ucp_am_recv_data_nbx(fabric->worker, data, parcel->bytes, size, &wanted);
    if (!UCS_PTR_IS_PTR(request))
        on_fetched(NULL, UCS_PTR_STATUS(request), size, parcel);
    return UCS_OK;
}

static ucs_status_t create_context(struct fabric *fabric)
{
    ucp_config_t *config;
    ucs_status_t status = fabric->ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK)
        return status;

    /* UCX listens on every device that it may use. */
    if (fabric->options.loopback_only && !getenv("UCX_NET_DEVICES"))
        status = fabric->ucp_config_modify(config, "NET_DEVICES", "lo");
    const ucp_params_t wanted = {UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    if (status == UCS_OK)
        status = fabric->ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config,
                                          &fabric->context);
    fabric->ucp_config_release(config);
    return status;
}

static ucs_status_t listen_for(struct fabric *fabric, unsigned kind, ucp_am_recv_callback_t handler)
{
    const ucp_am_handler_param_t wanted = {
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
            UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = kind, .flags = UCP_AM_FLAG_WHOLE_MSG, .cb = handler, .arg = fabric};
    return fabric->ucp_worker_set_am_recv_handler(fabric->worker, &wanted);
}

static bool start(struct fabric *fabric, struct error *error)
{
    const ucp_worker_params_t usual = {0};
    ucs_status_t status = create_context(fabric);
    if (status == UCS_OK)
        status = fabric->ucp_worker_create(fabric->context, &usual, &fabric->worker);
    if (status == UCS_OK)
        status = listen_for(fabric, QUESTION, on_question);
    if (status == UCS_OK)
        status = listen_for(fabric, ANSWER, on_answer);
    if (status == UCS_OK)
        status = fabric->ucp_worker_get_efd(fabric->worker, &fabric->events);
    if (status == UCS_OK)
        status =
            fabric->ucp_worker_get_address(fabric->worker, &fabric->address, &fabric->address_size);
    return status == UCS_OK ||
           error_fail(error, ERROR_SYSTEM, "UCX cannot start: %s; see its UCX_* variables",
                      fabric->ucs_status_string(status));
}

struct fabric *fabric_open(const struct fabric_options *options, struct error *error)
{
    struct fabric *fabric = memory_alloc(1, sizeof *fabric);
    fabric->options = *options;
    if (library_load("libucp.so.0", symbols, fabric, "KV transfers need UCX; install libucx0",
                     error) &&
        start(fabric, error))
        return fabric;
    fabric_close(fabric);
    return NULL;
}

/* An endpoint may not be closed from a callback, so that waits until here. */
static void sweep_routes(struct fabric *fabric)
{
    const ucp_request_param_t at_once = {UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
    for (struct route *route = LIST_FIRST(&fabric->routes), *next; route; route = next) {
        next = LIST_NEXT(route, link);
        if (route->failure && route->endpoint) {
            ucs_status_ptr_t request = fabric->ucp_ep_close_nbx(route->endpoint, &at_once);
            if (UCS_PTR_IS_PTR(request))
                fabric->ucp_request_free(request);
            route->endpoint = NULL;
        }
        if (route->failure && route->holders == 0) {
            LIST_REMOVE(route, link);
            buffer_free(&route->address);
            free(route);
        }
    }
}

static void free_parcels(struct parcels *parcels)
{
    for (struct parcel *parcel = LIST_FIRST(parcels), *next; parcel; parcel = next) {
        next = LIST_NEXT(parcel, link);
        free(parcel);
    }
}

void fabric_close(struct fabric *fabric)
{
    struct route *route;
    LIST_FOREACH (route, &fabric->routes, link)
        fabric_cut(route, "closed");
    sweep_routes(fabric);
    for (int turn = 0; fabric->worker && turn < TURNS; turn++)
        fabric->ucp_worker_progress(fabric->worker);

    if (fabric->address)
        fabric->ucp_worker_release_address(fabric->worker, fabric->address);
    if (fabric->worker)
        fabric->ucp_worker_destroy(fabric->worker);
    if (fabric->context)
        fabric->ucp_cleanup(fabric->context);
    free_parcels(&fabric->busy);
    free_parcels(&fabric->spare);
    free(fabric);
}

struct str fabric_address(const struct fabric *fabric)
{
    return (struct str){(const char *)fabric->address, fabric->address_size};
}

static void on_broken(void *context, ucp_ep_h endpoint, ucs_status_t status)
{
    struct route *route = context;
    fabric_cut(route, route->fabric->ucs_status_string(status));
}

static struct route *open_route(struct fabric *fabric, struct str address)
{
    struct route *route = memory_alloc(1, sizeof *route);
    route->fabric = fabric;
    buffer_append(&route->address, address);
    LIST_INSERT_HEAD(&fabric->routes, route, link);

    const ucp_ep_params_t wanted = {
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
            UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (const ucp_address_t *)route->address.data,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_broken, route},
    };
    const ucs_status_t status = fabric->ucp_ep_create(fabric->worker, &wanted, &route->endpoint);
    if (status != UCS_OK)
        on_broken(route, NULL, status);
    return route;
}

struct route *fabric_dial(struct fabric *fabric, struct str address)
{
    struct route *route = LIST_FIRST(&fabric->routes);
    while (route && (route->failure || !str_equal(buffer_str(&route->address), address)))
        route = LIST_NEXT(route, link);
    if (!route)
        route = open_route(fabric, address);
    route->holders++;
    return route;
}

void fabric_release(struct route *route)
{
    route->holders--;
}

void fabric_ask(struct route *route, struct str question)
{
    if (route->failure)
        return;
    struct parcel *parcel = take_parcel(route->fabric);
    memcpy(parcel->bytes, question.data, question.size);
    send_parcel(parcel, question.size, route->endpoint, QUESTION);
}

void fabric_note_answer(struct route *route)
{
    route->last_answer = clock_seconds();
}

double fabric_last_answer(const struct route *route)
{
    return route->last_answer;
}

const char *fabric_failure(const struct route *route)
{
    return route->failure;
}

void fabric_cut(struct route *route, const char *why)
{
    if (!route->failure)
        route->failure = why;
}

bool fabric_wait(struct fabric *fabric, int other, int milliseconds)
{
    sweep_routes(fabric);
    int turns = 0;
    while (turns < TURNS && fabric->ucp_worker_progress(fabric->worker) > 0)
        turns++;

    const bool may_sleep = turns == 0 && fabric->ucp_worker_arm(fabric->worker) == UCS_OK;
    struct pollfd both[] = {{other, POLLIN}, {fabric->events, POLLIN}};
    poll(both, COUNT_OF(both), may_sleep ? milliseconds : 0);
    return both[0].revents != 0;
}
