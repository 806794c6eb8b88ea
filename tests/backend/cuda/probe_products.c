/* probe_products CODING ROWS... times the products of Llama-3.1-8B in many spreads. For each it
 * prints the one that tiling.c chooses, and the fastest. A small kernel comes before each product,
 * as in a model, and the weights take turns so that the L2 cache does not hold them. */
#include "backend/cuda/products.h"

enum {
    COPIES = 4,
    MOST_ROWS = 8192,
    WIDEST = 14336,
    SHOWN = 6,
};

struct bench {
    struct gpu *gpu;
    struct gpu_event *start, *end;
    struct linear linears[COPIES];
    float *x, *out;
    void *packed, *spare;
    int rows;
};

struct timing {
    struct spread spread;
    double seconds;
};

typedef ARRAY(struct timing) timing_array;

static void queue_product(struct bench *b, struct linear *linear, struct spread spread)
{
    const struct gpu_matrix *m = &linear->placed[0].matrix;
    const int padded = ROUND_UP(b->rows, SLAB_ROWS);
    linear->cuda.packed = b->spare;
    cuda_linear_input(&linear->cuda, m, (struct bank){0},
                      (struct view){b->x, DTYPE_F32, 1, m->inputs, WIDEST});
    const struct view out = {b->out, m->gated ? m->input_type : DTYPE_F32, b->rows, m->columns[0],
                             m->gated ? padded : m->columns[0]};
    const struct cuda_product product = {
        m, .input = {b->packed, m->input_type, b->rows, m->inputs, padded}, .outputs = {out},
        .activation = m->gated ? ACTIVATION_SILU : ACTIVATION_NONE};
    cuda_linear_multiply_as(b->gpu, &product, NULL, spread);
}

static struct timing time_spread(struct bench *b, struct spread spread)
{
    const int launches = b->rows > 256 ? COPIES : 3 * COPIES;
    gpu_capture(b->gpu);
    for (int i = 0; i < launches; i++)
        queue_product(b, &b->linears[i % COPIES], spread);
    struct gpu_graph *graph = gpu_end_capture(b->gpu);
    gpu_replay(b->gpu, graph);
    gpu_record(b->gpu, b->start);
    gpu_replay(b->gpu, graph);
    gpu_record(b->gpu, b->end);
    const double seconds = gpu_seconds_between(b->gpu, b->start, b->end) / launches;
    gpu_graph_free(b->gpu, graph);
    return (struct timing){spread, seconds};
}

static void try_pipelines(struct bench *b, struct spread spread, timing_array *timings)
{
    const struct gpu_facts *gpu = gpu_facts(b->gpu);
    const struct gpu_matrix *matrix = &b->linears[0].placed[0].matrix;
    for (int share = 1; share <= 4; share *= 2) {
        for (int slabs = 1; slabs <= 16; slabs *= 2) {
            struct tiling *t = &spread.tiling;
            t->stage_slabs = slabs;
            t->stages = MAX_STAGES;
            while (t->stages > 1 &&
                   tiling_shared_bytes(spread, matrix) > gpu->shared_bytes / share - 2048)
                t->stages--;
            spread.most_blocks = gpu->multiprocessors * share;
            t->copying_warps = MIN_OF(t->stages, COPYING_WARPS);
            if (t->stages >= 3 && (share == 1 || t->stages < MAX_STAGES))
                array_push(timings, time_spread(b, spread));
        }
    }
}

static void try_spreads(struct bench *b, timing_array *timings)
{
    for (int warp_rows = 8; warp_rows <= WIDEST_WARP_ROWS; warp_rows *= 2) {
        for (int row_warps = 1; row_warps <= 4; row_warps *= 2) {
            const int tile = warp_rows * row_warps;
            if (tile >= 2 * MAX_OF(b->rows, 8) || tile < MIN_OF(b->rows / 4, 128))
                continue;
            for (int warps = 1; warps * row_warps <= PRODUCT_WARPS; warps++) {
                const int unit = warp_rows == WIDEST_WARP_ROWS ? 8 : warp_rows >= 64 ? 4 : 1;
                if (warps % unit == 0 && warps != 5 && (b->rows <= 256 || unit > 1))
                    try_pipelines(b, (struct spread){1, warp_rows, {warps, row_warps}}, timings);
            }
        }
    }
}

static int by_seconds(const void *a, const void *b)
{
    const double x = ((const struct timing *)a)->seconds, y = ((const struct timing *)b)->seconds;
    return (x > y) - (x < y);
}

static void print_timing(const struct bench *b, const char *label, struct timing timing)
{
    const struct gpu_matrix *m = &b->linears[0].placed[0].matrix;
    const struct tiling t = timing.spread.tiling;
    const double cells = (double)m->panels * m->slabs;
    printf("%5dx%-5d rows %4d %s: warp rows %3d, warps %dx%d, %2d stages of %d, %3zu KiB: "
           "%7.1f us, %.2f TB/s, %3.0f TFLOP/s\n",
           m->panels * PANEL_COLUMNS, m->inputs, b->rows, label, timing.spread.warp_rows,
           t.panel_warps, t.row_warps, t.stages, t.stage_slabs,
           tiling_shared_bytes(timing.spread, m) >> 10, timing.seconds * 1e6,
           cells * m->cell_bytes / timing.seconds / 1e12,
           2 * cells * PANEL_COLUMNS * SLAB * b->rows / timing.seconds / 1e12);
}

static void sweep(struct bench *b)
{
    struct linear *first = b->linears;
    const struct gpu_matrix *matrix = &first->placed[0].matrix;
    first->cuda.packed = b->packed;
    cuda_linear_input(&first->cuda, matrix, (struct bank){0},
                      (struct view){b->x, DTYPE_F32, b->rows, matrix->inputs, WIDEST});

    timing_array timings = {0};
    try_spreads(b, &timings);
    print_timing(b, "chosen", time_spread(b, tiling_choose(gpu_facts(b->gpu), matrix, b->rows, 1)));
    qsort(timings.items, timings.count, sizeof *timings.items, by_seconds);
    for (size_t i = 0; i < timings.count; i++)
        print_timing(b, i < SHOWN ? "  best" : "  also", timings.items[i]);
    array_free(&timings);
}

int main(int argc, char **argv)
{
    static const struct linear_shape shapes[] = {
        {4096, {6144}}, {4096, {4096}}, {4096, {WIDEST, WIDEST}, .gated = true}, {WIDEST, {4096}}};
    static struct bench b;
    struct error error = {0};
    if (argc < 3 || !(b.gpu = gpu_open(0, &error))) {
        fprintf(stderr, "%s\n", argc < 3 ? "probe_products CODING ROWS..." : error.message);
        return 1;
    }
    b.start = gpu_event_create(b.gpu);
    b.end = gpu_event_create(b.gpu);
    const size_t floats = (size_t)MOST_ROWS * WIDEST;
    float *x = random_rows(floats);
    b.x = device_copy(b.gpu, x, floats * sizeof *x);
    b.out = device_copy(b.gpu, NULL, floats * sizeof *x);
    b.packed = device_copy(b.gpu, NULL, floats * sizeof *x);
    b.spare = device_copy(b.gpu, NULL, WIDEST * SLAB_ROWS * sizeof *x);
    free(x);

    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct linear_shape shape = shapes[i];
        shape.dtype = DTYPE_BF16;
        while (shape.coding + 1 < CODINGS && strcmp(coding_name(shape.coding), argv[1]) != 0)
            shape.coding++;
        for (int copy = 0; copy < COPIES; copy++)
            linear_load(&b.linears[copy], b.gpu, shape);
        for (int at = 2; at < argc; at++) {
            b.rows = (int)MIN_OF(strtol(argv[at], NULL, 10), MOST_ROWS);
            sweep(&b);
        }
    }
    if (!gpu_check(b.gpu, &error))
        fprintf(stderr, "%s\n", error.message);
    return error.kind != ERROR_NONE;
}
