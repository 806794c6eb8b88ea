/* The rules come from the sweeps of tests/backend/cuda/probe_products.c on an H100. */
#include "backend/cuda/tiling.h"

enum {
    L2_BYTES = 46, /* in a cycle */
    SHARED_BYTES = 128,
    LATENCY_CYCLES = 100,
    DECODING_CYCLES = 100,
    SMALL_BYTES = 24 << 20,
};

size_t tiling_shared_bytes(struct spread spread, const struct gpu_matrix *matrix)
{
    const struct tiling t = spread.tiling;
    const size_t slab = t.row_warps * spread.warp_rows * SLAB_ROW_BYTES +
                        t.panel_warps * spread.warp_panels * matrix->cell_bytes;
    const size_t outbox = matrix->gated && spread.warp_rows == WIDEST_WARP_ROWS ? OUTBOX_BYTES : 0;
    return slab * t.stage_slabs * t.stages + 2 * MAX_STAGES * sizeof(uint64_t) + outbox;
}

/* Gives it as many stages as fit and its turns can fill, and shortens them if those are too few. */
static struct spread fit(struct spread spread, const struct gpu_matrix *matrix, size_t bytes,
                         int turns)
{
    struct tiling *t = &spread.tiling;
    for (;; t->stage_slabs /= 2) {
        for (t->stages = MAX_STAGES; t->stages > 2 && tiling_shared_bytes(spread, matrix) > bytes;)
            t->stages--;
        if (t->stages >= 4 || t->stage_slabs == 1)
            break;
    }
    t->stages = MIN_OF(t->stages, turns * DIVIDE_UP(matrix->slabs, t->stage_slabs));
    t->copying_warps = MIN_OF(t->stages, COPYING_WARPS);
    return spread;
}

/* In cycles of one multiprocessor, which is bound by its way to the L2 cache, by its shared memory
 * or by its tensor cores. Each panel is one more copy, which settles ties. */
static int slab_cycles(struct spread spread, const struct gpu_matrix *matrix, bool in_groups)
{
    const struct tiling t = spread.tiling;
    const int panels = t.panel_warps * spread.warp_panels, rows = t.row_warps * spread.warp_rows;
    const int warps = t.panel_warps * t.row_warps;
    const int fetching = (panels * matrix->cell_bytes + rows * SLAB_ROW_BYTES) / L2_BYTES;
    const int reading = warps *
                        (spread.warp_panels * matrix->cell_bytes +
                         spread.warp_rows * SLAB_ROW_BYTES / (in_groups ? 4 : 1)) /
                        SHARED_BYTES;
    const int decoding = matrix->coding ? spread.warp_panels * DECODING_CYCLES : 0;
    const int of_warp = spread.warp_panels * spread.warp_rows * (in_groups ? 2 : 3) + decoding;
    const int multiplying = DIVIDE_UP(warps, 4) * of_warp + LATENCY_CYCLES;
    return MAX_OF(MAX_OF(fetching, reading), multiplying) + panels;
}

static bool has_kernel(const struct gpu_facts *gpu, struct spread spread)
{
    const int panel_warps = spread.tiling.panel_warps;
    if (spread.warp_rows < 64)
        return true;
    if (!gpu->is_hopper)
        return spread.warp_rows == 64;
    return panel_warps % (spread.warp_rows == WIDEST_WARP_ROWS ? PRODUCT_WARPS : 4) == 0;
}

struct spread tiling_choose(const struct gpu_facts *gpu, const struct gpu_matrix *matrix, int rows,
                            int members)
{
    struct spread best = {0};
    int64_t least = INT64_MAX, best_tiles = 0;
    for (int warp_rows = SLAB_ROWS; warp_rows <= WIDEST_WARP_ROWS; warp_rows *= 2) {
        for (int row_warps = 1; row_warps <= 4; row_warps *= 2) {
            for (int warps = 1; warps * row_warps <= PRODUCT_WARPS; warps++) {
                const bool is_wide = warp_rows >= 64;
                const struct spread spread = {is_wide && !gpu->is_hopper ? 2 : 1,
                                              warp_rows,
                                              {warps, row_warps, .stage_slabs = 8}};
                const int64_t tiles = (int64_t)members * DIVIDE_UP(rows, warp_rows * row_warps) *
                                      DIVIDE_UP(matrix->panels, warps * spread.warp_panels);
                const int64_t cycles = DIVIDE_UP(tiles, gpu->multiprocessors) *
                                       slab_cycles(spread, matrix, is_wide && gpu->is_hopper);
                if (!has_kernel(gpu, spread) || cycles >= least)
                    continue;
                best = spread;
                least = cycles;
                best_tiles = tiles;
            }
        }
    }

    /* Two blocks share a multiprocessor if they have codes to decode, or as experts are short. */
    const bool shares = (members > 1 || matrix->coding) && best_tiles > gpu->multiprocessors &&
                        best.warp_panels * best.warp_rows <= 64;

    /* A small product leaves room for the next to start. Beside a large one, the next one's blocks
     * would land unevenly, which costs more than it saves. */
    const size_t bytes = (size_t)matrix->panels * matrix->slabs * matrix->cell_bytes;
    const bool is_small = members == 1 && rows <= SLAB_ROWS && bytes < SMALL_BYTES;
    best.most_blocks = members > 1 ? 0 : gpu->multiprocessors * (shares ? 2 : 1);
    const int turns =
        members > 1 ? 2 : (int)MIN_OF(DIVIDE_UP(best_tiles, best.most_blocks), MAX_STAGES);
    return fit(best, matrix, shares || is_small ? gpu->shared_bytes / 2 - 1024 : gpu->shared_bytes,
               turns);
}
