/* What the lanes of a warp do together. */
#include "block.h"

#include "base/memory.h"

struct warp {
    uint32_t live, waiting;
    uint32_t lanes[LANES]; /* that each waits for */
    warp_action *actions[LANES];
    void *operands[LANES];
};

struct exchange {
    uint64_t value, result;
    int source;
    uint64_t *values;
};

static struct warp warps[MOST_THREADS / LANES];

#define FOR_LANES(lane, lanes)                                                                     \
    for (uint32_t rest_##lane = (lanes), lane;                                                     \
         rest_##lane && ((lane) = __builtin_ctz(rest_##lane), 1); rest_##lane &= rest_##lane - 1)

void warp_start_block(void)
{
    for (unsigned first = 0; first < emulated.threads.x; first += LANES)
        warps[first / LANES].live = ~0u >> (LANES - MIN_OF(LANES, emulated.threads.x - first));
}

/* Ends the meeting that `lane` is in, if all have come, and wakes all but the running thread. */
static bool end_meeting(struct warp *warp, unsigned lane)
{
    const uint32_t lanes = warp->lanes[lane] & warp->live;
    if (lanes & ~warp->waiting)
        return false;
    FOR_LANES (other, lanes) {
        if (warp->lanes[other] != warp->lanes[lane] || warp->actions[other] != warp->actions[lane])
            return false;
    }
    warp->actions[lane](warp->operands, lanes);
    warp->waiting &= ~lanes;
    const unsigned running = emulated.thread.x;
    FOR_LANES (other, lanes & ~(1u << running % LANES))
        block_wake(running / LANES * LANES + other);
    return true;
}

void warp_meet(uint32_t lanes, warp_action *act, void *operand, const char *instruction)
{
    struct warp *warp = &warps[emulated.thread.x / LANES];
    const unsigned lane = emulated.thread.x % LANES;
    if (!(lanes >> lane & 1))
        emulate_fail("the mask of %s lacks its own lane", instruction);
    warp->waiting |= 1u << lane;
    warp->lanes[lane] = lanes;
    warp->actions[lane] = act;
    warp->operands[lane] = operand;
    if (!end_meeting(warp, lane))
        block_sleep(instruction);
    warp->operands[lane] = NULL;
}

void warp_end_thread(void)
{
    struct warp *warp = &warps[emulated.thread.x / LANES];
    warp->live &= ~(1u << emulated.thread.x % LANES);
    FOR_LANES (lane, warp->waiting) {
        if (warp->waiting >> lane & 1)
            end_meeting(warp, lane);
    }
}

static void shuffle(void *const operands[LANES], uint32_t lanes)
{
    FOR_LANES (lane, lanes) {
        struct exchange *to = operands[lane];
        const struct exchange *from = operands[to->source];
        to->result = lanes >> to->source & 1 ? from->value : UINT64_MAX;
    }
}

uint64_t emulate_shuffle(uint32_t lanes, uint64_t value, int source)
{
    struct exchange exchange = {.value = value, .source = source};
    warp_meet(lanes, shuffle, &exchange, "a shuffle");
    return exchange.result;
}

static void share(void *const operands[LANES], uint32_t lanes)
{
    uint64_t values[LANES] = {0};
    FOR_LANES (lane, lanes)
        values[lane] = ((const struct exchange *)operands[lane])->value;
    FOR_LANES (lane, lanes) {
        struct exchange *to = operands[lane];
        memcpy(to->values, values, sizeof values);
        to->result = lanes;
    }
}

uint32_t emulate_share(uint32_t lanes, uint64_t value, uint64_t *values)
{
    struct exchange exchange = {.value = value, .values = values};
    warp_meet(lanes, share, &exchange, "a match or a reduction");
    return (uint32_t)exchange.result;
}

static void ballot(void *const operands[LANES], uint32_t lanes)
{
    uint64_t votes = 0;
    FOR_LANES (lane, lanes)
        votes |= ((const struct exchange *)operands[lane])->value << lane;
    FOR_LANES (lane, lanes) {
        struct exchange *to = operands[lane];
        to->result = votes;
    }
}

uint32_t emulate_ballot(uint32_t lanes, bool vote)
{
    struct exchange exchange = {.value = vote};
    warp_meet(lanes, ballot, &exchange, "a vote or __syncwarp");
    return (uint32_t)exchange.result;
}
