/* Keeps calls in slots, and queues the slots that the engine's thread wakes. */
#include "api/call_pool.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "api/errors.h"

enum {
    FEWEST_CALLS = 512,
    LONGEST_WAIT_MS = 100,
};

struct slot {
    struct call_pool *pool;
    uint64_t id;       /* its index in the low half, and how often it was used in the high one */
    struct call *call; /* NULL while the slot is spare */
    json_t *tag;

    bool is_woken; /* under the lock */
    STAILQ_ENTRY(slot) in_woken;
};

struct call_pool {
    const struct api *api;
    size_t enough; /* calls */
    bool allows_streams;
    ARRAY(struct slot *) slots, spare;
    struct buffer answer;
    struct call_result result;

    int wakeups; /* an eventfd */
    pthread_mutex_t lock;
    STAILQ_HEAD(, slot) woken;
};

struct call_pool *call_pool_create(const struct api *api, const struct engine_options *options,
                                   struct error *error)
{
    const int wakeups = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wakeups < 0) {
        error_set(error, ERROR_SYSTEM, "cannot make an eventfd: %s", strerror(errno));
        return NULL;
    }

    /* A whole batch may finish in one step, and another should be waiting then. */
    struct call_pool *pool = memory_alloc(1, sizeof *pool);
    *pool = (struct call_pool){
        .api = api,
        .enough = MAX_OF(2 * options->max_num_seqs, FEWEST_CALLS),
        .wakeups = wakeups,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    STAILQ_INIT(&pool->woken);
    return pool;
}

static void release(struct slot *slot)
{
    call_free(slot->call);
    json_decref(slot->tag);
    slot->call = NULL;
    array_push(&slot->pool->spare, slot);
}

void call_pool_free(struct call_pool *pool)
{
    /* A call that is still there may wake its slot, and so touch any other. */
    for (size_t i = 0; i < pool->slots.count; i++)
        call_pool_cancel(pool, pool->slots.items[i]->id);
    for (size_t i = 0; i < pool->slots.count; i++)
        free(pool->slots.items[i]);
    json_decref(pool->result.tag);
    buffer_free(&pool->answer);
    array_free(&pool->slots);
    array_free(&pool->spare);
    pthread_mutex_destroy(&pool->lock);
    close(pool->wakeups);
    free(pool);
}

void call_pool_allow_streams(struct call_pool *pool)
{
    pool->allows_streams = true;
}

bool call_pool_has_room(const struct call_pool *pool)
{
    return pool->slots.count - pool->spare.count < pool->enough;
}

bool call_pool_is_empty(const struct call_pool *pool)
{
    return pool->spare.count == pool->slots.count;
}

static void wake(void *context)
{
    struct slot *slot = context;
    struct call_pool *pool = slot->pool;
    pthread_mutex_lock(&pool->lock);
    if (!slot->is_woken)
        STAILQ_INSERT_TAIL(&pool->woken, slot, in_woken);
    slot->is_woken = true;
    pthread_mutex_unlock(&pool->lock);
    eventfd_write(pool->wakeups, 1);
}

static struct slot *next_woken(struct call_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    struct slot *slot = STAILQ_FIRST(&pool->woken);
    if (slot) {
        STAILQ_REMOVE_HEAD(&pool->woken, in_woken);
        slot->is_woken = false;
    }
    pthread_mutex_unlock(&pool->lock);
    return slot;
}

static bool check_form(const struct slot *slot, struct error *error)
{
    return slot->pool->allows_streams || !call_streams(slot->call) ||
           field_fail(error, ERROR_INVALID, "stream", "must be false in a batch");
}

static struct slot *find_spare(struct call_pool *pool)
{
    if (pool->spare.count == 0) {
        struct slot *slot = memory_alloc(1, sizeof *slot);
        *slot = (struct slot){pool, .id = pool->slots.count};
        array_push(&pool->slots, slot);
        array_push(&pool->spare, slot);
    }
    return array_last(&pool->spare);
}

uint64_t call_pool_start(struct call_pool *pool, struct call_request request, json_t *tag,
                         struct error *error)
{
    struct slot *slot = find_spare(pool);
    request.waker = (struct waker){wake, slot};
    slot->call = call_start(pool->api, &request, error);
    if (!slot->call)
        return 0;

    pool->spare.count--;
    slot->tag = json_incref(tag);
    if (!check_form(slot, error)) {
        release(slot);
        return 0;
    }
    const uint64_t uses = slot->id >> 32;
    slot->id = (uses % UINT32_MAX + 1) << 32 | (uint32_t)slot->id;
    wake(slot);
    return slot->id;
}

void call_pool_cancel(struct call_pool *pool, uint64_t id)
{
    struct slot *slot = (uint32_t)id < pool->slots.count ? pool->slots.items[(uint32_t)id] : NULL;
    if (slot && slot->id == id && slot->call)
        release(slot);
}

/* True if the call has ended, with its answer or with an error. */
static bool advance(struct slot *slot, struct buffer *answer, struct error *error)
{
    while (call_state(slot->call) == CALL_DUE) {
        if (!call_resume(slot->call, error) || !check_form(slot, error))
            return true;
    }
    return call_has_begun(slot->call) && call_read(slot->call, answer, error);
}

const struct call_result *call_pool_take(struct call_pool *pool)
{
    struct call_result *result = &pool->result;
    json_decref(result->tag);
    *result = (struct call_result){0};
    buffer_truncate(&pool->answer, 0);

    for (struct slot *slot; (slot = next_woken(pool));) {
        result->is_last = slot->call && advance(slot, &pool->answer, &result->error);
        if (!result->is_last && pool->answer.size == 0)
            continue;
        result->id = slot->id;
        result->tag = json_incref(slot->tag);
        result->answer = buffer_str(&pool->answer);
        if (result->is_last)
            release(slot);
        return result;
    }
    return NULL;
}

static bool await(struct call_pool *pool, int file, int milliseconds)
{
    struct pollfd files[] = {{pool->wakeups, POLLIN}, {file, POLLIN}};
    const int ready = poll(files, COUNT_OF(files), milliseconds);
    eventfd_read(pool->wakeups, &(eventfd_t){0});
    return ready > 0;
}

void call_pool_wait(struct call_pool *pool, int file)
{
    await(pool, file, LONGEST_WAIT_MS);
}

bool call_pool_wait_for(struct call_pool *pool, int milliseconds)
{
    return await(pool, -1, milliseconds);
}
