/* Multiplies each adapter's rows by its A, and by the weights that it replaces, whose products
 * overwrite the model's sums. Warps take turns at the inputs, and their sums are added in order. */
#include "backend/cuda/kernels/adapting.cuh"

enum {
    LANE_INPUTS = INPUT_UNIT / 4,
    PREFETCHED_BYTES = 8192, /* by a thread */
    WORDS_IN_FLIGHT = 64,    /* that a lane loads before it multiplies */
};

/* TILE_WEIGHT_ROWS rows of one of an op's sets of weights. */
struct weight_tile {
    const gpu_delta *delta;
    const weight_rows *rows;
    int part, first;
};

/* False if the task's adapter has too few. */
DEVICE bool find_tile(const adapting_args &args, int task, weight_tile &to)
{
    const gpu_deltas *deltas = deltas_of(args, args.groups[task / args.weight_tiles]);
    if (!deltas)
        return false;
    int first = task % args.weight_tiles * TILE_WEIGHT_ROWS;
    UNROLL
    for (int set = 0; set < 2 * MAX_OP_VALUES; set++) {
        const gpu_delta *delta = &deltas->parts[set / 2];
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
    const int count = group.count;
    int rows[TILES];
    UNROLL
    for (int i = 0; i < TILES; i++)
        rows[i] = i * TILE_ROWS + quad < count ? group.rows[i * TILE_ROWS + quad] : -1;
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
                w[turn][i] =
                    load_numbers<WEIGHTS, LANE_INPUTS>(weights, (quad + 8 * i) * stride + at,
                                                       quad + 8 * i < weight_count && at < stride);
            UNROLL
            for (int i = 0; i < TILES; i++)
                x[turn][i] = load_inputs<INPUTS>(args, rows[i], at);
        }
        UNROLL
        for (int i = 0; i < TURNS * TILES; i++) {
            if (first + i / TILES * ROUND < stride && i % TILES * TILE_ROWS < count)
                multiply_pieces<INPUTS == DTYPE_F32 ? 3 : 2>(sums[i % TILES], w[i / TILES],
                                                             x[i / TILES][i % TILES]);
        }
    }

    float *to =
        (float *)shared_memory() + (warp * TILES * TILE_ROWS + 2 * lane) * TILE_WEIGHT_ROWS + quad;
    UNROLL
    for (int i = 0; i < 4 * TILES; i++)
        to[(i / 4 * TILE_ROWS + i % 2) * TILE_WEIGHT_ROWS + i / 2 % 2 * 8] = sums[i / 4][i % 4];
}

/* A thread takes one row's product with one row of weights. This is where that goes, or NULL. */
DEVICE float *destination_of(const adapting_args &args, const row_group &group, weight_tile tile)
{
    static_assert(SHRINK_THREADS == GROUP_ROWS * TILE_WEIGHT_ROWS);
    const int row = group.rows[threadIdx.x / TILE_WEIGHT_ROWS];
    const int index = tile.first + threadIdx.x % TILE_WEIGHT_ROWS;
    if ((int)threadIdx.x / TILE_WEIGHT_ROWS >= group.count)
        return NULL;
    if (tile.rows == &tile.delta->down)
        return thin_of(args, row) + tile.rows->thin_at + index;
    if (index >= tile.rows->count)
        return NULL;
    return sum_at(args, row, tile.part, tile.delta->replaced_columns[index]);
}

DEVICE float sum_of_warps(int group_rows)
{
    const float *sums = (const float *)shared_memory() + threadIdx.x;
    float sum = 0;
    UNROLL
    for (int warp = 0; warp < SHRINK_WARPS; warp++)
        sum += sums[warp * group_rows * TILE_WEIGHT_ROWS];
    return sum;
}

DEVICE void prefetch_tile(weight_tile tile)
{
    const int row_bytes = (int)tile.rows->stride * bytes_of(tile.rows->dtype);
    const int bytes = min(tile.rows->count - tile.first, (int)TILE_WEIGHT_ROWS) * row_bytes;
    const int at = (threadIdx.x % WARP * SHRINK_WARPS + threadIdx.x / WARP) * PREFETCHED_BYTES;
    prefetch(tile.rows->data + (size_t)tile.first * row_bytes + at,
             min(bytes - at, (int)PREFETCHED_BYTES));
}

template <enum dtype INPUTS, int TILES> DEVICE void shrink(const adapting_args &args)
{
    for (tasks t = own_tasks(args, args.weight_tiles); t.next < t.end; t.next++) {
        weight_tile tile;
        if (!find_tile(args, t.next, tile))
            continue;

        const row_group &group = args.groups[t.next / args.weight_tiles];
        if (TILES == 1)
            prefetch_tile(tile);
        float *to = destination_of(args, group, tile);
        const float scale = tile.rows == &tile.delta->down ? tile.delta->scale : 1;
        if (tile.rows->dtype == DTYPE_BF16)
            sum_as_warp<INPUTS, DTYPE_BF16, TILES>(args, group, tile);
        else if (tile.rows->dtype == DTYPE_F16)
            sum_as_warp<INPUTS, DTYPE_F16, TILES>(args, group, tile);
        else
            sum_as_warp<INPUTS, DTYPE_F32, TILES>(args, group, tile);
        __syncthreads();
        if (to)
            *to = sum_of_warps(TILES * TILE_ROWS) * scale;
        __syncthreads();
    }

    /* The next kernel must not pass the one before, even if this has no work. */
    if (blockIdx.x == 0)
        grid_wait();
}

#define SHRINK(name, type, group_rows)                                                             \
    KERNEL(shrink_##name##_##group_rows, adapting_args, SHRINK_THREADS, 1)                         \
    {                                                                                              \
        shrink<type, (group_rows) / TILE_ROWS>(args);                                              \
    }

SHRINK(bfloat16, DTYPE_BF16, 8)
SHRINK(bfloat16, DTYPE_BF16, 32)
SHRINK(float16, DTYPE_F16, 8)
SHRINK(float16, DTYPE_F16, 32)
SHRINK(float32, DTYPE_F32, 8)
SHRINK(float32, DTYPE_F32, 32)

/* Each warp groups 32 neighbouring rows at a time. */
KERNEL(shrink_gather, gather_args, GATHER_THREADS, 1)
{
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
        const int count = __popc(alike), most = args.group_rows;

        int first = is_row && place == 0 ? atomicAdd(made, DIVIDE_UP(count, most)) : 0;
        first = __shfl_sync(ALL_LANES, first, __ffs(alike) - 1);
        row_group &group = args.groups[first + place / most];
        if (is_row)
            group.rows[place % most] = row;
        if (is_row && place % most == 0) {
            group.ops = args.seating.adapters[seat].ops;
            group.expert = expert;
            group.count = min(count - place, most);
        }
    }
    __syncthreads();
    if (threadIdx.x == 0)
        args.groups->total = *made;
}
