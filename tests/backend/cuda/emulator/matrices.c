/* The tensor cores: ldmatrix, mma.m16n8k16 and wgmma. In an 8x8 matrix of 16-bit numbers, lane l
 * holds columns 2 * (l % 4) and the next of row l / 4. */
#include "base/array.h"
#include "block.h"

enum {
    M = 16,
    N = 8,
    K = 16,
    GROUP_THREADS = 4 * LANES,
};

typedef float column __attribute__((vector_size(M * sizeof(float))));

struct loading {
    uint32_t *to;
    const uint16_t *row;
};

/* A thread's wgmmas, which read and write only when they are waited for. */
static struct issued {
    ARRAY(struct emulated_mma) mmas;
    ARRAY(size_t) group_ends;
    size_t due;   /* how many the running wait is for */
    size_t total; /* in this block */
    bool has_fenced;
} issued[MOST_THREADS];

static float halves[1 << 16];

__attribute__((constructor)) static void list_halves(void)
{
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        halves[i] = float_from_f16((uint16_t)i);
}

static inline float widen(enum dtype type, uint16_t bits)
{
    return type == DTYPE_BF16 ? float_from_bf16(bits) : halves[bits];
}

static void check_whole(uint32_t lanes)
{
    if (lanes != ~0u)
        emulate_fail("a matrix instruction needs the whole warp");
}

static void load(void *const operands[LANES], uint32_t lanes)
{
    check_whole(lanes);
    for (int i = 0; i < LANES; i++) {
        const struct loading *from = operands[i];
        for (int pair = 0; pair < 4; pair++) {
            const struct loading *lane = operands[i % 8 * 4 + pair];
            lane->to[i / 8] = from->row[2 * pair] | (uint32_t)from->row[2 * pair + 1] << 16;
        }
    }
}

static void load_transposed(void *const operands[LANES], uint32_t lanes)
{
    check_whole(lanes);
    for (int i = 0; i < LANES; i += 2) {
        const struct loading *even = operands[i], *odd = operands[i + 1];
        for (int at = 0; at < 8; at++) {
            const struct loading *lane = operands[at * 4 + i % 8 / 2];
            lane->to[i / 8] = even->row[at] | (uint32_t)odd->row[at] << 16;
        }
    }
}

void emulate_load_matrices(uint32_t *to, const void *row, bool is_transposed)
{
    block_check_shared(row, 16, 16, "ldmatrix");
    warp_meet(~0u, is_transposed ? load_transposed : load, &(struct loading){to, row}, "ldmatrix");
}

static void gather_a(column a[K], struct emulated_mma *const mmas[LANES])
{
    const enum dtype type = mmas[0]->type;
    for (int lane = 0; lane < LANES; lane++) {
        for (int i = 0; i < 4; i++) {
            const int m = lane / 4 + i % 2 * 8, k = lane % 4 * 2 + i / 2 * 8;
            a[k][m] = widen(type, (uint16_t)mmas[lane]->a[i]);
            a[k + 1][m] = widen(type, (uint16_t)(mmas[lane]->a[i] >> 16));
        }
    }
}

/* Adds a b to column `n` of the sums. PTX leaves the order open; as in the hardware, an
 * instruction's products are summed before they meet the rest. */
static void multiply(struct emulated_mma *const mmas[LANES], const column a[K], const uint16_t b[K],
                     int n)
{
    const enum dtype type = mmas[0]->type;
    column products = {0};
    for (int k = 0; k < K; k++)
        products += a[k] * widen(type, b[k]);
    for (int m = 0; m < M / 2; m++) {
        float *sums = mmas[m * 4 + n % N / 2]->sums + n / N * 4 + n % 2;
        sums[0] += products[m];
        sums[2] += products[m + M / 2];
    }
}

static void warp_mma(void *const operands[LANES], uint32_t lanes)
{
    check_whole(lanes);
    struct emulated_mma *mmas[LANES];
    memcpy(mmas, operands, sizeof mmas);
    column a[K];
    gather_a(a, mmas);
    for (int n = 0; n < N; n++) {
        uint16_t b[K];
        for (int pair = 0; pair < K / 2; pair++)
            memcpy(&b[2 * pair], &mmas[n * 4 + pair % 4]->b[pair / 4], sizeof(uint32_t));
        multiply(mmas, a, b, n);
    }
}

void emulate_mma(struct emulated_mma *mma)
{
    warp_meet(~0u, warp_mma, mma, "mma");
}

/* The swizzle turns bits 4 to 6 of an address by 7 to 9. */
static const char *swizzled(size_t offset)
{
    return emulated.shared + (offset ^ (offset >> 7 & 7) << 4);
}

/* B has a row of 128 bytes for each n or, if it is transposed, for each k and 64 of the n. */
static void group_mma(struct emulated_mma *const mmas[LANES])
{
    column a[K];
    gather_a(a, mmas);
    const size_t start = (const char *)mmas[0]->shared_b - emulated.shared;
    const size_t stride = mmas[0]->stride;
    for (int n = 0; n < N * mmas[0]->tiles; n++) {
        uint16_t b[K];
        for (size_t half = 0; !stride && half < 2; half++)
            memcpy(&b[8 * half], swizzled(start + 128 * (size_t)n + 16 * half), 16);
        for (size_t k = 0; stride && k < K; k++)
            memcpy(&b[k], swizzled(start + n / 64 * stride + 128 * k + n % 64 * sizeof *b), 2);
        multiply(mmas, a, b, n);
    }
}

static void run_due(void *const operands[LANES], uint32_t lanes)
{
    check_whole(lanes);
    const struct issued *first = operands[0];
    for (size_t i = 0; i < first->due; i++) {
        struct emulated_mma *mmas[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            const struct issued *own = operands[lane];
            if (own->due != first->due ||
                own->mmas.items[i].shared_b != first->mmas.items[i].shared_b)
                emulate_fail("the lanes of a warp disagree on a wgmma");
            mmas[lane] = &own->mmas.items[i];
        }
        group_mma(mmas);
    }
}

void emulate_group_fence(void)
{
    issued[emulated.thread.x].has_fenced = true;
}

void emulate_group_mma(const struct emulated_mma *mma)
{
    struct issued *own = &issued[emulated.thread.x];
    if (!own->has_fenced)
        emulate_fail("wgmma needs a fence first");
    const size_t within = emulate_shared_address(mma->shared_b) % 1024;
    if (within >= 128 || within % (mma->stride ? 128 : 32) != 0)
        emulate_fail("wgmma's B starts %zu bytes into its swizzle", within);
    const size_t tiles = mma->tiles;
    const size_t bytes = mma->stride ? (tiles / 8 - 1) * mma->stride + 2048 : 1024 * tiles;
    block_check_shared((const char *)mma->shared_b - within, bytes, 1, "wgmma");
    array_push(&own->mmas, *mma);
    own->total++;
}

void emulate_group_commit(void)
{
    struct issued *own = &issued[emulated.thread.x];
    array_push(&own->group_ends, own->mmas.count);
}

void emulate_group_wait(int pending)
{
    struct issued *own = &issued[emulated.thread.x];
    if (own->group_ends.count <= (size_t)pending)
        return;
    const size_t groups = own->group_ends.count - pending;
    own->due = own->group_ends.items[groups - 1];
    warp_meet(~0u, run_due, own, "wgmma.wait_group");

    own->mmas.count -= own->due;
    for (size_t i = 0; i < own->mmas.count; i++)
        own->mmas.items[i] = own->mmas.items[own->due + i];
    own->group_ends.count = pending;
    for (int i = 0; i < pending; i++)
        own->group_ends.items[i] = own->group_ends.items[groups + i] - own->due;
    own->has_fenced &= pending > 0;
}

void matrices_end_block(void)
{
    for (unsigned i = emulated.threads.x; i-- > 0;) {
        const unsigned first = i / GROUP_THREADS * GROUP_THREADS;
        if (issued[i].total != issued[first].total ||
            (issued[i].total > 0 && first + GROUP_THREADS > emulated.threads.x))
            emulate_fail("wgmma needs all four warps from thread %u on", first);
        if (issued[i].mmas.count > 0)
            emulate_fail("thread %u has ended before its wgmma", i);
        issued[i].total = issued[i].group_ends.count = 0;
        issued[i].has_fenced = false;
    }
}
