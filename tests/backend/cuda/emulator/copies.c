/* Asynchronous copies into shared memory, and the mbarriers that count them. */
#include "base/array.h"
#include "block.h"

enum {
    MOST_BYTES = (1 << 20) - 1, /* that a barrier can expect */
    INITIALIZED = 0x2a5,
};

struct mbarrier {
    unsigned arrivals : 11, missing : 11, mark : 10;
    int bytes : 31;
    unsigned parity : 1; /* of the phase that is under way */
};

struct copy {
    void *to;
    const void *from;
    int bytes;
};

/* What a barrier has yet to hear of: a bulk copy, or a thread's copies up to `end`. */
struct pending {
    struct mbarrier *barrier;
    struct copy bulk;
    unsigned thread;
    size_t end;
};

struct sleeper {
    struct mbarrier *barrier;
    unsigned thread;
};

static struct started {
    ARRAY(struct copy) copies;
    ARRAY(size_t) group_ends;
    size_t landed;
} started[MOST_THREADS];

static ARRAY(struct pending) pendings;
static ARRAY(struct sleeper) sleepers;

static struct copy start_copy(void *to, const void *from, int bytes, int alignment)
{
    block_check_shared(to, bytes, alignment, "an asynchronous copy");
    if (bytes <= 0 || bytes % alignment != 0 || (uintptr_t)from % alignment != 0)
        emulate_fail("cannot copy %d bytes from %p asynchronously", bytes, from);
    memset(to, GARBAGE, bytes);
    return (struct copy){to, from, bytes};
}

static void land(struct copy copy)
{
    if (copy.from)
        memcpy(copy.to, copy.from, copy.bytes);
    else
        memset(copy.to, 0, copy.bytes);
}

static void land_until(struct started *own, size_t end)
{
    while (own->landed < end)
        land(own->copies.items[own->landed++]);
}

void emulate_copy(void *to, const void *from, int bytes)
{
    struct started *own = &started[emulated.thread.x];
    array_push(&own->copies, start_copy(to, from, bytes, bytes));
}

void emulate_copy_commit(void)
{
    struct started *own = &started[emulated.thread.x];
    array_push(&own->group_ends, own->copies.count);
}

void emulate_copy_wait(int pending)
{
    struct started *own = &started[emulated.thread.x];
    if (own->group_ends.count > (size_t)pending)
        land_until(own, own->group_ends.items[own->group_ends.count - pending - 1]);
}

static struct mbarrier *barrier_at(uint64_t *word)
{
    block_check_shared(word, sizeof *word, sizeof *word, "mbarrier");
    struct mbarrier *barrier = (struct mbarrier *)word;
    if (barrier->mark != INITIALIZED)
        emulate_fail("an mbarrier is not initialized, or has been overwritten");
    return barrier;
}

static void advance(struct mbarrier *barrier, unsigned arrivals, int bytes)
{
    if (barrier->missing < arrivals)
        emulate_fail("an mbarrier has too many arrivals in one phase");
    if (abs(barrier->bytes + bytes) > MOST_BYTES)
        emulate_fail("an mbarrier expects too many bytes");
    barrier->bytes += bytes;
    barrier->missing -= arrivals;
    if (barrier->missing > 0 || barrier->bytes != 0)
        return;

    barrier->parity ^= 1;
    barrier->missing = barrier->arrivals;
    size_t kept = 0;
    for (size_t i = 0; i < sleepers.count; i++) {
        if (sleepers.items[i].barrier == barrier)
            block_wake(sleepers.items[i].thread);
        else
            sleepers.items[kept++] = sleepers.items[i];
    }
    sleepers.count = kept;
}

void emulate_barrier_init(uint64_t *barrier, int arrivals)
{
    block_check_shared(barrier, sizeof *barrier, sizeof *barrier, "mbarrier.init");
    if (arrivals < 1 || arrivals >= 2 * MOST_THREADS)
        emulate_fail("an mbarrier cannot count %d arrivals", arrivals);
    *(struct mbarrier *)barrier =
        (struct mbarrier){.arrivals = arrivals, .missing = arrivals, .mark = INITIALIZED};
}

void emulate_barrier_arrive(uint64_t *barrier, int expected_bytes)
{
    advance(barrier_at(barrier), 1, expected_bytes);
}

void emulate_barrier_arrive_after_copies(uint64_t *barrier)
{
    const unsigned thread = emulated.thread.x;
    array_push(&pendings, (struct pending){.barrier = barrier_at(barrier),
                                           .thread = thread,
                                           .end = started[thread].copies.count});
}

void emulate_copy_bulk(void *to, const void *from, int bytes, uint64_t *barrier)
{
    array_push(&pendings, (struct pending){.barrier = barrier_at(barrier),
                                           .bulk = start_copy(to, from, bytes, 16)});
}

void emulate_barrier_wait(uint64_t *word, int parity)
{
    struct mbarrier *barrier = barrier_at(word);
    if (parity != 0 && parity != 1)
        emulate_fail("%d is no parity", parity);
    while (barrier->parity == (unsigned)parity) {
        array_push(&sleepers, (struct sleeper){barrier, emulated.thread.x});
        block_sleep("an mbarrier");
    }
}

/* Stops as soon as a phase is over. */
static bool land_for(struct mbarrier *barrier)
{
    const unsigned parity = barrier->parity;
    const size_t count = pendings.count;
    pendings.count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct pending pending = pendings.items[i];
        if (pending.barrier != barrier || barrier->parity != parity) {
            pendings.items[pendings.count++] = pending;
        } else if (pending.bulk.bytes > 0) {
            land(pending.bulk);
            advance(barrier, 0, -pending.bulk.bytes);
        } else {
            land_until(&started[pending.thread], pending.end);
            advance(barrier, 1, 0);
        }
    }
    return pendings.count < count;
}

bool copies_land(void)
{
    for (size_t i = 0; i < sleepers.count; i++) {
        if (land_for(sleepers.items[i].barrier))
            return true;
    }
    return false;
}

void copies_end_block(void)
{
    for (size_t i = 0; i < pendings.count; i++) {
        if (pendings.items[i].bulk.bytes > 0)
            emulate_fail("the block has ended before its bulk copy");
    }
    pendings.count = 0;
    for (unsigned i = 0; i < emulated.threads.x; i++) {
        land_until(&started[i], started[i].copies.count);
        started[i].copies.count = started[i].group_ends.count = started[i].landed = 0;
    }
}
