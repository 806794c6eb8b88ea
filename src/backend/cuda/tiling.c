/* The rules come from the sweeps of tests/backend/cuda/probe_products.c on an H100. */
#include "backend/cuda/tiling.h"

size_t tiling_shared_bytes(struct spread spread, const struct gpu_matrix *matrix)
{
    const struct tiling t = spread.tiling;
    const size_t slab = t.row_warps * spread.warp_rows * SLAB_ROW_BYTES +
                        t.panel_warps * spread.warp_panels * matrix->cell_bytes;
    return slab * t.stage_slabs * t.stages + t.panel_warps * t.row_warps * TURNED_BYTES +
           2 * MAX_STAGES * sizeof(uint64_t);
}

/* Gives it as many stages as fit, and shortens them if those are too few. */
static struct spread fit(struct spread spread, const struct gpu_matrix *matrix, size_t bytes)
{
    struct tiling *t = &spread.tiling;
    for (;; t->stage_slabs /= 2) {
        for (t->stages = MAX_STAGES; t->stages > 2 && tiling_shared_bytes(spread, matrix) > bytes;)
            t->stages--;
        t->copying_warps = MIN_OF(t->stages, COPYING_WARPS);
        if (t->stages >= 3 || t->stage_slabs == 1)
            return spread;
    }
}

static struct spread for_few_rows(const struct gpu_facts *gpu, const struct gpu_matrix *matrix,
                                  int rows, int members)
{
    struct spread spread = {1, rows <= 8 ? 8 : rows <= 16 ? 16 : 32};
    const int row_warps = DIVIDE_UP(rows, spread.warp_rows);
    const int panels = DIVIDE_UP(matrix->panels * members, gpu->multiprocessors);
    const int rounds = DIVIDE_UP(panels, PRODUCT_WARPS / row_warps);
    spread.tiling = (struct tiling){MIN_OF(DIVIDE_UP(panels, rounds), matrix->panels), row_warps,
                                    .stage_slabs = 4};
    return fit(spread, matrix, gpu->shared_bytes / 2 - 4096);
}

static struct spread for_many_rows(const struct gpu_facts *gpu, const struct gpu_matrix *matrix,
                                   int rows, int members)
{
    struct spread spread = {2, 64, {4, 2, .stage_slabs = 1}, gpu->multiprocessors};
    if (gpu->is_hopper)
        spread = (struct spread){
            1, rows <= 128 ? 128 : 256, {8, 1, .stage_slabs = 1}, gpu->multiprocessors};
    return fit(spread, matrix, gpu->shared_bytes);
}

struct spread tiling_choose(const struct gpu_facts *gpu, const struct gpu_matrix *matrix, int rows,
                            int members)
{
    return (rows <= 64 ? for_few_rows : for_many_rows)(gpu, matrix, rows, members);
}
