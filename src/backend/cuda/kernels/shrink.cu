/* Multiplies each adapter's rows by its A, and by the weights that it replaces, whose products
 * overwrite the model's sums. Warps take turns at the inputs, and their sums are added in order. */
#include "backend/cuda/kernels/adapting.cuh"

enum {
    LANE_INPUTS = INPUT_UNIT / 4,
    WORDS_IN_FLIGHT = 64, /* that a lane loads before it multiplies */
};

/* TILE_WEIGHT_ROWS rows of one of an op's sets of weights. */
struct weight_tile {
    const gpu_delta *delta;
    const weight_rows *rows;
    int part, first;
};

/* False if the op has too few. */
DEVICE bool find_tile(const gpu_deltas &deltas, int index, weight_tile &to)
{
    int first = index * TILE_WEIGHT_ROWS;
    UNROLL
    for (int set = 0; set < 2 * MAX_OP_VALUES; set++) {
        const gpu_delta *delta = &deltas.parts[set / 2];
        const weight_rows *rows = set % 2 ? &delta->replaced : &delta->down;
        if (first >= 0)
            to = {delta, rows, set / 2, first};
        first -= ROUND_UP(rows->count, TILE_WEIGHT_ROWS);
    }
    return first < 0;
}

/* A negative row has zeros. Only float32 inputs lack them after their end. */
template <enum dtype TYPE>
DEVICE numbers<TYPE, LANE_INPUTS> load_inputs(const adapting_args &args, int row, int at)
{
    const gpu_matrix &m = args.matrix;
    view input = args.input;
    input.type = TYPE;
    const size_t index = view_index(input, row, own_head(args) * m.slabs * SLAB + at);
    numbers<TYPE, LANE_INPUTS> x =
        load_numbers<TYPE, LANE_INPUTS>(input.data, index, row >= 0 && at < m.inputs);
    if constexpr (TYPE == DTYPE_F32) {
        UNROLL
        for (int i = 0; i < LANE_INPUTS; i++)
            x.words[i] = at + i < m.inputs ? x.words[i] : 0;
    }
    return x;
}

/* Leaves this warp's sums in shared memory, as [warps][rows][weights]. */
template <enum dtype INPUTS, enum dtype WEIGHTS, int TILES>
DEVICE void sum_as_warp(const adapting_args &args, const row_group &group, weight_tile tile)
{
    constexpr int WORDS = LANE_INPUTS / 4 * (2 * bytes_of(WEIGHTS) + TILES * bytes_of(INPUTS));
    constexpr int TURNS = MIN_OF(WORDS_IN_FLIGHT / WORDS, 4), ROUND = SHRINK_WARPS * INPUT_UNIT;
    const int warp = threadIdx.x / WARP, quad = threadIdx.x % WARP / 4, lane = threadIdx.x % 4;
    const int stride = (int)tile.rows->stride, weight_count = tile.rows->count - tile.first;
    const char *weights = tile.rows->data + (size_t)tile.first * stride * bytes_of(WEIGHTS);
    int rows[TILES];
    UNROLL
    for (int i = 0; i < TILES; i++)
        rows[i] = i * TILE_ROWS + quad < group.count ? group.rows[i * TILE_ROWS + quad] : -1;
    grid_wait();

    float sums[TILES][4] = {};
    NO_UNROLL
    for (int first = warp * INPUT_UNIT; first < stride; first += TURNS * ROUND) {
        numbers<WEIGHTS, LANE_INPUTS> w[TURNS][2];
        numbers<INPUTS, LANE_INPUTS> x[TURNS][TILES];
        UNROLL
        for (int turn = 0; turn < TURNS; turn++) {
            const int at = first + turn * ROUND + lane * LANE_INPUTS;
            UNROLL
            for (int i = 0; i < 2; i++)
                w[turn][i] = load_numbers<WEIGHTS, LANE_INPUTS>(
                    weights, (quad + 8 * i) * stride + at, quad + 8 * i < weight_count && at < stride);
            UNROLL
            for (int i = 0; i < TILES; i++)
                x[turn][i] = load_inputs<INPUTS>(args, rows[i], at);
        }
        UNROLL
        for (int i = 0; i < TURNS * TILES; i++) {
            if (first + i / TILES * ROUND < stride)
                multiply_pieces<INPUTS == DTYPE_F32 ? 3 : 2>(sums[i % TILES], w[i / TILES],
                                                             x[i / TILES][i % TILES]);
        }
    }

    float *to = (float *)shared_memory() + (warp * GROUP_ROWS + 2 * lane) * TILE_WEIGHT_ROWS + quad;
    UNROLL
    for (int i = 0; i < 4 * TILES; i++)
        to[(i / 4 * TILE_ROWS + i % 2) * TILE_WEIGHT_ROWS + i / 2 % 2 * 8] = sums[i / 4][i % 4];
}

template <enum dtype INPUTS, int TILES>
DEVICE void sum_in_tiles(const adapting_args &args, const row_group &group, weight_tile tile)
{
    if (tile.rows->dtype == DTYPE_BF16)
        sum_as_warp<INPUTS, DTYPE_BF16, TILES>(args, group, tile);
    else if (tile.rows->dtype == DTYPE_F16)
        sum_as_warp<INPUTS, DTYPE_F16, TILES>(args, group, tile);
    else
        sum_as_warp<INPUTS, DTYPE_F32, TILES>(args, group, tile);
}

/* A thread takes one row's product with one row of weights. */
DEVICE void store_sum(const adapting_args &args, const row_group &group, weight_tile tile)
{
    static_assert(SHRINK_THREADS == GROUP_ROWS * TILE_WEIGHT_ROWS);
    if ((int)threadIdx.x / TILE_WEIGHT_ROWS >= group.count)
        return;
    const int row = group.rows[threadIdx.x / TILE_WEIGHT_ROWS];
    const int index = tile.first + threadIdx.x % TILE_WEIGHT_ROWS;
    float sum = 0;
    UNROLL
    for (int warp = 0; warp < SHRINK_WARPS; warp++)
        sum += ((const float *)shared_memory())[warp * SHRINK_THREADS + threadIdx.x];

    if (tile.rows == &tile.delta->down)
        thin_of(args, row)[tile.rows->thin_at + index] = sum * tile.delta->scale;
    else if (index < tile.rows->count)
        *sum_at(args, row, tile.part, tile.delta->replaced_columns[index]) = sum;
}

template <enum dtype INPUTS> DEVICE void shrink(const adapting_args &args)
{
    begin_adapting(args);
    for (int i = blockIdx.y; i < args.group_count && args.groups[i].count > 0; i += gridDim.y) {
        const row_group &group = args.groups[i];
        const gpu_deltas *deltas = deltas_of(args, group);
        weight_tile tile;
        for (int index = blockIdx.x; deltas && find_tile(*deltas, index, tile); index += gridDim.x) {
            prefetch_rows(*tile.rows, tile.first, TILE_WEIGHT_ROWS);
            if (group.count <= TILE_ROWS)
                sum_in_tiles<INPUTS, 1>(args, group, tile);
            else
                sum_in_tiles<INPUTS, GROUP_TILES>(args, group, tile);
            __syncthreads();
            store_sum(args, group, tile);
            __syncthreads();
        }
    }
    end_adapting();
}

KERNEL(shrink_bfloat16, adapting_args, SHRINK_THREADS, 1)
{
    shrink<DTYPE_BF16>(args);
}

KERNEL(shrink_float16, adapting_args, SHRINK_THREADS, 1)
{
    shrink<DTYPE_F16>(args);
}

KERNEL(shrink_float32, adapting_args, SHRINK_THREADS, 1)
{
    shrink<DTYPE_F32>(args);
}

/* Each warp groups 32 neighbouring rows at a time. */
KERNEL(shrink_gather, gather_args, GATHER_THREADS, 1)
{
    static_assert(GROUP_ROWS == WARP);
    int *made = (int *)shared_memory();
    if (threadIdx.x == 0)
        *made = 0;
    grid_follow();
    __syncthreads();

    const int lane = threadIdx.x % WARP;
    for (int row = threadIdx.x; row - lane < args.rows; row += blockDim.x) {
        const bool is_row = row < args.rows;
        const int seat = is_row ? args.seating.seats[row] : -1;
        const int expert = is_row && args.experts ? args.experts[row] : 0;
        const uint32_t alike = __match_any_sync(ALL_LANES, seat * MAX_EXPERTS + expert);
        const int place = __popc(alike & ((1u << lane) - 1));

        int index = is_row && place == 0 ? atomicAdd(made, 1) : 0;
        index = __shfl_sync(ALL_LANES, index, __ffs(alike) - 1);
        row_group &group = args.groups[index];
        if (is_row)
            group.rows[place] = row;
        if (is_row && place == 0) {
            group.ops = args.seating.adapters[seat].ops;
            group.expert = expert;
            group.count = __popc(alike);
        }
    }
    __syncthreads();
    for (int index = *made + threadIdx.x; index < args.rows; index += blockDim.x)
        args.groups[index].count = 0;
}
