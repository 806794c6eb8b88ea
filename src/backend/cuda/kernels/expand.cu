/* Adds the products with B to a tile of bare sums, and then ends them as product_ending.cuh does. A
 * row that has no adapter gets just that ending. */
#include "backend/cuda/kernels/adapting.cuh"

enum {
    EXPAND_WARPS = EXPAND_THREADS / WARP,
    WARP_PANELS = 2 * EXPAND_SIDE / EXPAND_WARPS / PANEL_COLUMNS,
    RANK_STEP = 4 * RANK_UNIT,
    TASKS_AHEAD = 3,
};

/* EXPAND_SIDE columns of one part, for one group. */
struct side {
    int part, first;
    int columns;            /* of the whole part */
    const gpu_delta *delta; /* or NULL */
};

DEVICE int count_tiles(const adapting_args &args)
{
    return args.tiles[0] + args.tiles[1] + args.tiles[2];
}

DEVICE const row_group &group_of(const adapting_args &args, int task)
{
    return args.groups[task / count_tiles(args)];
}

DEVICE side side_of(const adapting_args &args, int task, int index)
{
    const gpu_deltas *deltas = deltas_of(args, group_of(args, task));
    const int tile = task % count_tiles(args), *tiles = args.tiles;
    const int later = (tile >= tiles[0]) + (tile >= tiles[0] + tiles[1]);
    const int within = tile - (later > 0 ? tiles[0] : 0) - (later > 1 ? tiles[1] : 0);
    const int part = args.matrix.gated ? index : later;
    const int first = (args.matrix.gated ? tile : 2 * within + index) * EXPAND_SIDE;
    const int columns = deltas ? deltas->parts[part].columns : 0;
    if (columns == 0)
        return {part, first, args.matrix.columns[part], NULL};
    return {part, first, columns, &deltas->parts[part]};
}

/* Shared memory is [rows][2 sides]. To fetch and to end, a lane takes four columns of each. */
DEVICE float *shared_sums(int row, int side, int column)
{
    return (float *)shared_memory() + row * EXPAND_ROW_FLOATS + side * EXPAND_SIDE + column;
}

DEVICE void fetch_sums(const adapting_args &args, int task)
{
    const row_group &group = group_of(args, task);
    const side sides[2] = {side_of(args, task, 0), side_of(args, task, 1)};
    const int at = 4 * (threadIdx.x % WARP);
    grid_wait();
    for (int row = threadIdx.x / WARP; row < group.count; row += EXPAND_WARPS) {
        UNROLL
        for (int i = 0; i < 2; i++) {
            if (sides[i].first + at < sides[i].columns)
                copy_async(shared_sums(row, i, at),
                           sum_at(args, group.rows[row], sides[i].part, sides[i].first + at), true);
        }
    }
    copy_commit();
}

/* For a warp's columns, from `first` on. */
template <int DEPTH, enum dtype TYPE, int TILES>
DEVICE void multiply_up(float (&terms)[WARP_PANELS][TILES][4], const adapting_args &args,
                        const row_group &group, const gpu_delta &delta, int first)
{
    const int quad = threadIdx.x % WARP / 4, count = group.count;
    const int rank = (int)delta.up.stride, columns = delta.up.count, thin_at = delta.down.thin_at;
    const char *up = delta.up.data;
    int rows[TILES];
    UNROLL
    for (int i = 0; i < TILES; i++)
        rows[i] = i * TILE_ROWS + quad < count ? group.rows[i * TILE_ROWS + quad] : -1;

    NO_UNROLL
    for (int done = 0; done < rank; done += RANK_STEP) {
        const int at = done + threadIdx.x % 4 * RANK_UNIT;
        numbers<TYPE, RANK_UNIT> b[WARP_PANELS][2];
        UNROLL
        for (int i = 0; i < 2 * WARP_PANELS; i++) {
            const int column = first + 8 * i + quad;
            b[i / 2][i % 2] = load_numbers<TYPE, RANK_UNIT>(up, (size_t)column * rank + at,
                                                            column < columns && at < rank);
        }
        numbers<DTYPE_F32, RANK_UNIT> thin[TILES];
        UNROLL
        for (int i = 0; i < TILES; i++)
            thin[i] = load_numbers<DTYPE_F32, RANK_UNIT>(thin_of(args, rows[i]), thin_at + at,
                                                         rows[i] >= 0 && at < rank);
        UNROLL
        for (int i = 0; i < TILES * WARP_PANELS; i++) {
            const int tile = i / WARP_PANELS, panel = i % WARP_PANELS;
            if (tile * TILE_ROWS < count)
                multiply_pieces<DEPTH>(terms[panel][tile], b[panel], thin[tile]);
        }
    }
}

/* Half of the warps take each side. Returns once the sums are there, and complete. */
template <int DEPTH, int TILES> DEVICE void add_terms(const adapting_args &args, int task)
{
    const row_group &group = group_of(args, task);
    const int columns = WARP_PANELS * PANEL_COLUMNS, at = threadIdx.x / WARP * columns;
    const side own = side_of(args, task, at / EXPAND_SIDE);
    const gpu_delta *delta = own.delta;
    const int first = own.first + at % EXPAND_SIDE;
    const bool has_terms = delta && first < delta->up.count;

    float terms[WARP_PANELS][TILES][4] = {};
    if (has_terms && delta->up.dtype == DTYPE_BF16)
        multiply_up<DEPTH, DTYPE_BF16>(terms, args, group, *delta, first);
    else if (has_terms && delta->up.dtype == DTYPE_F16)
        multiply_up<DEPTH, DTYPE_F16>(terms, args, group, *delta, first);
    else if (has_terms)
        multiply_up<DEPTH, DTYPE_F32>(terms, args, group, *delta, first);
    copy_wait<0>();
    __syncthreads();

    float *sums = shared_sums(threadIdx.x % 4 * 2, 0, at + threadIdx.x % WARP / 4);
    const int count = has_terms ? group.count : 0;
    UNROLL
    for (int tile = 0; tile < TILES; tile++) {
        UNROLL
        for (int i = 0; i < 4 * WARP_PANELS && tile * TILE_ROWS < count; i++)
            sums[(tile * TILE_ROWS + i % 2) * EXPAND_ROW_FLOATS + i / 2 * 8] +=
                terms[i / 4][tile][i % 4];
    }
    __syncthreads();
}

/* For four columns. One that is neutral changes no bit, not even a zero's sign. */
struct affine {
    float4 gain, bias;
};

DEVICE affine affine_of(const adapting_args &args, int member, const side &s, int at)
{
    const gpu_matrix &m = args.matrix;
    const int column = s.first + at;
    affine a = {make_float4(1, 1, 1, 1), make_float4(-0.0f, -0.0f, -0.0f, -0.0f)};
    if (column >= s.columns)
        return a;
    if (s.delta && s.delta->gain)
        a.gain = *(const float4 *)(s.delta->gain + column);
    if (s.delta && s.delta->bias)
        a.bias = *(const float4 *)(s.delta->bias + column);
    else if (m.biases)
        a.bias = *(const float4 *)(m.biases + (size_t)member * m.panels * PANEL_COLUMNS +
                                   matrix_place(m, s.part, column));
    return a;
}

DEVICE float4 multiply4(float4 x, float4 y)
{
    return make_float4(x.x * y.x, x.y * y.y, x.z * y.z, x.w * y.w);
}

DEVICE void end_rows(const adapting_args &args, int task)
{
    const row_group &group = group_of(args, task);
    if ((int)threadIdx.x / WARP >= group.count)
        return;
    const side sides[2] = {side_of(args, task, 0), side_of(args, task, 1)};
    const int at = 4 * (threadIdx.x % WARP), head = own_head(args), columns = sides[0].columns;
    const affine ends[2] = {affine_of(args, group.expert + head, sides[0], at),
                            affine_of(args, group.expert + head, sides[1], at)};
    NO_UNROLL
    for (int row = threadIdx.x / WARP; row < group.count; row += EXPAND_WARPS) {
        float4 x[2];
        UNROLL
        for (int i = 0; i < 2; i++)
            x[i] = add4(multiply4(*(const float4 *)shared_sums(row, i, at), ends[i].gain),
                        ends[i].bias);

        int column = sides[0].first + at;
        NO_UNROLL
        for (int i = args.matrix.gated; i < 2; i++, column += EXPAND_SIDE, x[0] = x[1]) {
            float4 out = activate4(args.activation, x[0]);
            if (args.matrix.gated)
                out = multiply4(out, x[1]);
            put4(args.outputs[sides[0].part], group.rows[row], head * columns + column, out,
                 columns - column);
        }
    }
}

template <int DEPTH, int TILES> DEVICE void expand(const adapting_args &args)
{
    for (tasks t = own_tasks(args, count_tiles(args)); t.next < t.end; t.next++) {
        for (; should_prefetch(t, TASKS_AHEAD); t.fetched++) {
            NO_UNROLL
            for (int i = 0; i < 2; i++) {
                const side s = side_of(args, t.fetched, i);
                if (s.delta)
                    prefetch_rows(s.delta->up, s.first, EXPAND_SIDE);
            }
        }
        fetch_sums(args, t.next);
        add_terms<DEPTH, TILES>(args, t.next);
        end_rows(args, t.next);
        __syncthreads();
    }
}

#define EXPAND(name, depth, group_rows, blocks)                                                    \
    KERNEL(expand_##name##_##group_rows, adapting_args, EXPAND_THREADS, blocks)                    \
    {                                                                                              \
        expand<depth, (group_rows) / TILE_ROWS>(args);                                             \
    }

EXPAND(narrow, 2, 8, EXPAND_BLOCKS(8))
EXPAND(narrow, 2, 32, EXPAND_BLOCKS(32))
EXPAND(float32, 3, 8, 1)
EXPAND(float32, 3, 32, 1)
