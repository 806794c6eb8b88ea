/* Adds the products with B to a tile of bare sums, and then ends them as product_ending.cuh does. A
 * row that has no adapter gets just that ending. */
#include "backend/cuda/kernels/adapting.cuh"

enum {
    EXPAND_WARPS = EXPAND_THREADS / WARP,
    WARP_PANELS = 2 * EXPAND_SIDE / EXPAND_WARPS / PANEL_COLUMNS,
    RANK_STEP = 4 * RANK_UNIT,
    TASKS_AHEAD = 3,
    MOST_PREFETCHED = 1 << 15, /* bytes of a side */
};

DEVICE expand_task *shared_tasks()
{
    return (expand_task *)shared_memory();
}

/* The sums are [rows][2 sides]. A warp fetches and ends the same rows, and a lane the same four
 * columns of each side. */
DEVICE float *shared_sums(int row, int side, int column)
{
    static_assert(sizeof(expand_task[EXPAND_TASKS]) % 16 == 0);
    return (float *)(shared_tasks() + EXPAND_TASKS) + row * EXPAND_ROW_FLOATS + side * EXPAND_SIDE +
           column;
}

DEVICE int count_tiles(const adapting_args &args)
{
    return args.tiles[0] + args.tiles[1] + args.tiles[2];
}

DEVICE expand_side find_side(const adapting_args &args, const gpu_deltas *deltas, int tile,
                             int index)
{
    const int *tiles = args.tiles;
    const int later = (tile >= tiles[0]) + (tile >= tiles[0] + tiles[1]);
    const int within = tile - (later > 0 ? tiles[0] : 0) - (later > 1 ? tiles[1] : 0);
    const int part = args.matrix.gated ? index : later;
    const int first = (args.matrix.gated ? tile : 2 * within + index) * EXPAND_SIDE;
    if (!deltas || deltas->parts[part].columns == 0)
        return {part, first, min(args.matrix.columns[part] - first, (int)EXPAND_SIDE)};

    const gpu_delta &delta = deltas->parts[part];
    const weight_rows &up = delta.up;
    return {part,
            first,
            min(delta.columns - first, (int)EXPAND_SIDE),
            first < up.count ? up.data + first * up.stride * bytes_of(up.dtype) : NULL,
            delta.gain ? delta.gain + first : NULL,
            delta.bias ? delta.bias + first : NULL,
            up.dtype,
            (int)up.stride,
            delta.down.thin_at};
}

DEVICE void prefetch_side(const expand_side &side)
{
    if (side.up)
        prefetch(side.up, min(side.count * side.rank * bytes_of(side.type), (int)MOST_PREFETCHED));
}

/* The way from a group to its weights takes several loads in a row. So a thread for each side goes
 * it, for many tasks at once. */
template <int TILES> DEVICE void look_up_tasks(const adapting_args &args, int first, int count)
{
    const int own = threadIdx.x / 2, side = threadIdx.x % 2;
    if (own >= count)
        return;
    const row_group &group = args.groups[(first + own) / count_tiles(args)];
    expand_task &task = shared_tasks()[own];
    int32_t rows[TILES * TILE_ROWS / 2];
    UNROLL
    for (int i = 0; i < TILES * TILE_ROWS / 2; i++)
        rows[i] = group.rows[2 * i + side];
    const int row_count = group.count, member = group.expert + own_head(args);

    task.sides[side] =
        find_side(args, deltas_of(args, group), (first + own) % count_tiles(args), side);
    if (own < TASKS_AHEAD)
        prefetch_side(task.sides[side]);
    UNROLL
    for (int i = 0; i < TILES * TILE_ROWS / 2; i++)
        task.rows[2 * i + side] = rows[i];
    if (side == 0) {
        task.member = member;
        task.count = row_count;
    }
}

DEVICE void fetch_sums(const adapting_args &args, const expand_task &task)
{
    const int at = 4 * (threadIdx.x % WARP);
    for (int row = threadIdx.x / WARP; row < task.count; row += EXPAND_WARPS) {
        UNROLL
        for (int i = 0; i < 2; i++) {
            const expand_side &side = task.sides[i];
            if (at < side.count)
                copy_async(shared_sums(row, i, at),
                           sum_at(args, task.rows[row], side.part, side.first + at), true);
        }
    }
    copy_commit();
}

/* For a warp's columns of the side, from `first` on. */
template <int DEPTH, enum dtype TYPE, int TILES>
DEVICE void multiply_up(float (&terms)[WARP_PANELS][TILES][4], const adapting_args &args,
                        const expand_task &task, const expand_side &side, int first)
{
    const int quad = threadIdx.x % WARP / 4, count = task.count;
    const int rank = side.rank, columns = side.count, thin_at = side.thin_at;
    const char *up = side.up;
    int rows[TILES];
    UNROLL
    for (int i = 0; i < TILES; i++)
        rows[i] = i * TILE_ROWS + quad < count ? task.rows[i * TILE_ROWS + quad] : -1;

    NO_UNROLL
    for (int done = 0; done < rank; done += RANK_STEP) {
        const int at = done + threadIdx.x % 4 * RANK_UNIT;
        numbers<TYPE, RANK_UNIT> b[WARP_PANELS][2];
        UNROLL
        for (int i = 0; i < 2 * WARP_PANELS; i++) {
            const int column = first + 8 * i + quad;
            b[i / 2][i % 2] = load_numbers<TYPE, RANK_UNIT>(up, (uint32_t)(column * rank + at),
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
            if (tile == 0 || tile * TILE_ROWS < count)
                multiply_pieces<DEPTH>(terms[panel][tile], b[panel], thin[tile]);
        }
    }
}

/* Half of the warps take each side. Returns once the sums are there, and complete. */
template <int DEPTH, int TILES>
DEVICE void add_terms(const adapting_args &args, const expand_task &task)
{
    const int at = threadIdx.x / WARP * WARP_PANELS * PANEL_COLUMNS, first = at % EXPAND_SIDE;
    const expand_side &side = task.sides[at / EXPAND_SIDE];
    const bool has_terms = side.up && first < side.count;

    float terms[WARP_PANELS][TILES][4] = {};
    if (has_terms && side.type == DTYPE_BF16)
        multiply_up<DEPTH, DTYPE_BF16>(terms, args, task, side, first);
    else if (has_terms && side.type == DTYPE_F16)
        multiply_up<DEPTH, DTYPE_F16>(terms, args, task, side, first);
    else if (has_terms)
        multiply_up<DEPTH, DTYPE_F32>(terms, args, task, side, first);
    copy_wait<0>();
    __syncthreads();

    float *sums = shared_sums(threadIdx.x % 4 * 2, 0, at + threadIdx.x % WARP / 4);
    const int count = has_terms ? task.count : 0;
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

DEVICE affine affine_of(const gpu_matrix &m, int member, const expand_side &side, int at)
{
    affine a = {make_float4(1, 1, 1, 1), make_float4(-0.0f, -0.0f, -0.0f, -0.0f)};
    if (at >= side.count)
        return a;
    if (side.gain)
        a.gain = *(const float4 *)(side.gain + at);
    if (side.bias)
        a.bias = *(const float4 *)(side.bias + at);
    else if (m.biases)
        a.bias = *(const float4 *)(m.biases + (size_t)member * m.panels * PANEL_COLUMNS +
                                   matrix_place(m, side.part, side.first + at));
    return a;
}

DEVICE float4 multiply4(float4 x, float4 y)
{
    return make_float4(x.x * y.x, x.y * y.y, x.z * y.z, x.w * y.w);
}

DEVICE void end_rows(const adapting_args &args, const expand_task &task)
{
    const gpu_matrix &m = args.matrix;
    const int at = 4 * (threadIdx.x % WARP), part = task.sides[0].part;
    if ((int)threadIdx.x / WARP >= task.count)
        return;
    const affine ends[2] = {affine_of(m, task.member, task.sides[0], at),
                            affine_of(m, task.member, task.sides[1], at)};
    const int first = own_head(args) * m.columns[part] + at;
    NO_UNROLL
    for (int row = threadIdx.x / WARP; row < task.count; row += EXPAND_WARPS) {
        float4 x[2];
        UNROLL
        for (int i = 0; i < 2; i++)
            x[i] = add4(multiply4(*(const float4 *)shared_sums(row, i, at), ends[i].gain),
                        ends[i].bias);

        NO_UNROLL
        for (int i = 0; i < 2 - m.gated; i++, x[0] = x[1]) {
            float4 out = activate4(args.activation, x[0]);
            if (m.gated)
                out = multiply4(out, x[1]);
            put4(args.outputs[part], task.rows[row], first + task.sides[i].first, out,
                 task.sides[i].count - at);
        }
    }
}

template <int DEPTH, int TILES> DEVICE void expand(const adapting_args &args)
{
    for (tasks t = own_tasks(args, count_tiles(args)); t.next < t.end; t.next += EXPAND_TASKS) {
        const int count = min(t.end - t.next, (int)EXPAND_TASKS);
        look_up_tasks<TILES>(args, t.next, count);
        __syncthreads();
        grid_wait();

        NO_UNROLL
        for (int i = 0; i < count; i++) {
            const expand_task *task = shared_tasks() + i;
            if (threadIdx.x >= EXPAND_THREADS - 2 && i + TASKS_AHEAD < count)
                prefetch_side(task[TASKS_AHEAD].sides[threadIdx.x % 2]);
            fetch_sums(args, *task);
            add_terms<DEPTH, TILES>(args, *task);
            end_rows(args, *task);
        }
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
