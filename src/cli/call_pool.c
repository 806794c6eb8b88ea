/* Keeps calls in slots, and queues the slots that the engine's thread wakes. */
#include "cli/call_pool.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "api/errors.h"

enum {
    FEWEST_SLOTS = 512,
    LONGEST_WAIT_MS = 100,
};

struct slot {
    struct call_pool *pool;
    struct call *call; /* NULL while the slot is spare */
    json_t *tag;
    bool queued; /* guarded by the lock */
};

struct call_pool {
    const struct api *api;
    struct slot *slots;
    size_t capacity;
    ARRAY(struct slot *) spare;
    struct buffer answer;
    struct call_result result;

    int wakeups; /* an eventfd */
    pthread_mutex_t lock;
    struct slot **woken; /* a ring, in which a slot stands at most once */
    size_t woken_first, woken_count;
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
    const size_t capacity = MAX_OF(2 * options->max_num_seqs, FEWEST_SLOTS);
    struct call_pool *pool = memory_alloc(1, sizeof *pool);
    *pool = (struct call_pool){
        .api = api,
        .slots = memory_alloc(capacity, sizeof *pool->slots),
        .capacity = capacity,
        .wakeups = wakeups,
        .woken = memory_alloc(capacity, sizeof *pool->woken),
    };
    pthread_mutex_init(&pool->lock, NULL);
    for (size_t i = 0; i < capacity; i++) {
        pool->slots[i].pool = pool;
        array_push(&pool->spare, &pool->slots[i]);
    }
    return pool;
}

void call_pool_free(struct call_pool *pool)
{
    for (size_t i = 0; i < pool->capacity; i++) {
        if (pool->slots[i].call)
            call_free(pool->slots[i].call);
        json_decref(pool->slots[i].tag);
    }
    json_decref(pool->result.tag);
    buffer_free(&pool->answer);
    array_free(&pool->spare);
    pthread_mutex_destroy(&pool->lock);
    close(pool->wakeups);
    free(pool->woken);
    free(pool->slots);
    free(pool);
}

bool call_pool_has_room(const struct call_pool *pool)
{
    return pool->spare.count > 0;
}

bool call_pool_is_empty(const struct call_pool *pool)
{
    return pool->spare.count == pool->capacity;
}

static void wake(void *context)
{
    struct slot *slot = context;
    struct call_pool *pool = slot->pool;
    pthread_mutex_lock(&pool->lock);
    if (!slot->queued)
        pool->woken[(pool->woken_first + pool->woken_count++) % pool->capacity] = slot;
    slot->queued = true;
    pthread_mutex_unlock(&pool->lock);
    eventfd_write(pool->wakeups, 1);
}

static struct slot *next_woken(struct call_pool *pool)
{
    struct slot *slot = NULL;
    pthread_mutex_lock(&pool->lock);
    if (pool->woken_count > 0) {
        slot = pool->woken[pool->woken_first];
        slot->queued = false;
        pool->woken_first = (pool->woken_first + 1) % pool->capacity;
        pool->woken_count--;
    }
    pthread_mutex_unlock(&pool->lock);
    return slot;
}

static bool check_whole(const struct call *call, struct error *error)
{
    return !call_streams(call) ||
           field_fail(error, ERROR_INVALID, "stream", "must be false in a batch");
}

bool call_pool_start(struct call_pool *pool, struct call_request request, json_t *tag,
                     struct error *error)
{
    assert(call_pool_has_room(pool));
    struct slot *slot = array_last(&pool->spare);
    request.waker = (struct waker){wake, slot};
    struct call *call = call_start(pool->api, &request, error);
    if (!call)
        return false;
    if (!check_whole(call, error)) {
        call_free(call);
        return false;
    }

    pool->spare.count--;
    slot->call = call;
    slot->tag = json_incref(tag);
    wake(slot);
    return true;
}

/* True if the call has ended, with its answer or with an error. */
static bool advance(struct call *call, struct buffer *answer, struct error *error)
{
    while (call_state(call) == CALL_DUE) {
        if (!call_resume(call, error) || !check_whole(call, error))
            return true;
    }
    return call_has_begun(call) && call_read(call, answer, error);
}

const struct call_result *call_pool_take(struct call_pool *pool)
{
    json_decref(pool->result.tag);
    pool->result = (struct call_result){0};
    buffer_truncate(&pool->answer, 0);

    for (struct slot *slot; (slot = next_woken(pool));) {
        if (!slot->call || !advance(slot->call, &pool->answer, &pool->result.error))
            continue;
        pool->result.tag = slot->tag;
        pool->result.answer = buffer_str(&pool->answer);
        call_free(slot->call);
        slot->call = NULL;
        slot->tag = NULL;
        array_push(&pool->spare, slot);
        return &pool->result;
    }
    return NULL;
}

void call_pool_wait(struct call_pool *pool, int file)
{
    struct pollfd files[] = {{pool->wakeups, POLLIN}, {file, POLLIN}};
    poll(files, COUNT_OF(files), LONGEST_WAIT_MS);
    eventfd_read(pool->wakeups, &(eventfd_t){0});
}
