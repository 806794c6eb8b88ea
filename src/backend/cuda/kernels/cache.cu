/* The rotary op, and what comes before attention: turning its queries and keys, rounding the
 * queries, and storing keys and values in the cache. A warp takes one head of one token. */
#include <float.h>

#include "backend/cuda/kernels/cache.cuh"

enum {
    LANE_NUMBERS = 4, /* that a lane takes at a time */
    WARP_NUMBERS = WARP * LANE_NUMBERS,
};

/* One head of one token. */
struct head_row {
    const float *x, *angles;
    int size;
    int half; /* of the dimensions that are turned */
    bool interleaved;
};

struct numbers {
    float at[LANE_NUMBERS];
};

DEVICE head_row find_head(const turned_heads &from, int row, int head)
{
    head_row found = {};
    if (head < from.count)
        found = {view_row(from.heads, row) + head * from.size, view_row(from.angles, row),
                 from.size, from.angles.width / 2, from.interleaved};
    return found;
}

/* Zero past the head's end. Interleaved pairs come out as two halves. No load waits for another. */
DEVICE float turned_number(const head_row &head, int i)
{
    const bool is_turned = i < 2 * head.half, is_second = i >= head.half;
    const int pair = is_second ? i - head.half : i;
    const int own_at = is_turned && head.interleaved ? 2 * pair + is_second : i;
    const int other_at = head.interleaved ? own_at ^ 1 : is_second ? pair : i + head.half;

    const float own = i < head.size ? head.x[own_at] : 0;
    const float other = is_turned ? head.x[other_at] : 0;
    const float cosine = is_turned ? head.angles[pair] : 1;
    const float sine = is_turned ? head.angles[head.half + pair] : 0;
    return own * cosine + (is_second && is_turned ? other : -other) * sine;
}

/* Those of this lane, among the WARP_NUMBERS from `first` on. */
DEVICE int number_index(int first, int j)
{
    return first + j * WARP + threadIdx.x % WARP;
}

DEVICE numbers turned_numbers(const head_row &head, int first)
{
    numbers x;
    UNROLL
    for (int j = 0; j < LANE_NUMBERS; j++)
        x.at[j] = turned_number(head, number_index(first, j));
    return x;
}

DEVICE int head_of_warp()
{
    return blockIdx.y * STORE_WARPS + threadIdx.x / WARP;
}

KERNEL(rotary, rotary_args, STORE_WARPS *WARP, 1)
{
    grid_follow();
    const int row = blockIdx.x, index = head_of_warp();
    const head_row head = find_head(args.from, row, index);
    for (int first = 0; first < head.size; first += WARP_NUMBERS) {
        const numbers x = turned_numbers(head, first);
        UNROLL
        for (int j = 0; j < LANE_NUMBERS; j++) {
            if (number_index(first, j) < head.size)
                view_set(args.to, row, index * head.size + number_index(first, j), x.at[j]);
        }
    }
}

DEVICE void round_query(const store_args &args, int row, int index)
{
    const head_row head = find_head(args.queries, row, index);
    const int size = args.cache.padded_size;
    const size_t start = ((size_t)row * args.queries.count + index) * size;
    NO_UNROLL
    for (int first = 0; first < size; first += WARP_NUMBERS) {
        const numbers x = turned_numbers(head, first);
        UNROLL
        for (int j = 0; j < LANE_NUMBERS; j++) {
            const int i = number_index(first, j);
            if (i < size)
                element_set(args.rounded, args.rounded_type, start + i, x.at[j]);
        }
    }
}

/* NaN counts as infinite. */
DEVICE float largest_magnitude(float largest, const numbers &x)
{
    UNROLL
    for (int j = 0; j < LANE_NUMBERS; j++)
        largest = fmaxf(largest, x.at[j] == x.at[j] ? fabsf(x.at[j]) : INFINITY);
    return largest;
}

DEVICE float choose_scale(float given, float largest)
{
    return given > 0 ? given : fmaxf(largest / (float)FP8_LARGEST, FLT_MIN);
}

/* A key or a value in its entry. */
struct stored_half {
    char *to;
    float scale;
    bool fits;
    int mark_at; /* where a NaN says that it does not; or -1 */
};

DEVICE void store_numbers(const gpu_cache &cache, const stored_half &half, int first,
                          const numbers &x)
{
    UNROLL
    for (int j = 0; j < LANE_NUMBERS; j++) {
        const int i = number_index(first, j);
        if (i >= cache.padded_size)
            break;
        if (cache.is_fp8)
            half.to[i] = (char)(half.fits ? narrow_to_fp8(x.at[j] / half.scale) : 0);
        else
            element_set(half.to, cache.type, i, half.fits ? x.at[j] : i == half.mark_at ? NAN : 0);
    }
}

/* Most heads are no longer than WARP_NUMBERS, and so are read once. */
DEVICE void store_entry(const store_args &args, int row, int index, char *entry)
{
    const gpu_cache &cache = args.cache;
    const head_row key = find_head(args.keys, row, index);
    const head_row value = find_head(args.values, row, index);
    numbers k = {}, v = {};
    float key_largest = 0, value_largest = 0;
    NO_UNROLL
    for (int first = (key.size - 1) / WARP_NUMBERS * WARP_NUMBERS; first >= 0;
         first -= WARP_NUMBERS) {
        k = turned_numbers(key, first);
        v = turned_numbers(value, first);
        key_largest = largest_magnitude(key_largest, k);
        value_largest = largest_magnitude(value_largest, v);
    }
    key_largest = warp_max(key_largest);
    value_largest = warp_max(value_largest);

    const float limit = cache.is_fp8 ? FLT_MAX : cache.type == DTYPE_F16 ? 65504 : 0x1p127f;
    const bool fits = key_largest <= limit && value_largest <= limit;
    stored_half keys = {entry, 1, fits, key.size - 1};
    stored_half values = {entry + cache.values_at, 1, fits, -1};
    if (cache.is_fp8) {
        keys.scale = choose_scale(args.key_scale, key_largest);
        values.scale = value.size ? choose_scale(args.value_scale, value_largest) : keys.scale;
        if (threadIdx.x % WARP == 0)
            *cache_scales(cache, entry) = make_float2(fits ? keys.scale * (float)FP8_TO_HALF : NAN,
                                                      fits ? values.scale * (float)FP8_TO_HALF : 0);
    }

    NO_UNROLL
    for (int first = 0; first < key.size; first += WARP_NUMBERS) {
        if (first > 0) {
            k = turned_numbers(key, first);
            v = turned_numbers(value, first);
        }
        store_numbers(cache, keys, first, k);
        if (value.size)
            store_numbers(cache, values, first, v);
    }
}

/* The KV heads come first, since they take longer. */
KERNEL(cache_store, store_args, STORE_WARPS *WARP, 6)
{
    grid_release();
    const int row = blockIdx.x, head = head_of_warp();
    if (head >= args.keys.count) {
        grid_wait();
        if (head - args.keys.count < args.queries.count)
            round_query(args, row, head - args.keys.count);
        return;
    }

    const step_chunk &chunk = args.chunks[args.tokens[row].chunk];
    const bool is_padding = chunk.token_count == 0;
    int slot = row;
    if (args.cache.blocks && !is_padding)
        slot = cache_slot(args.cache, cache_find(args.cache, chunk.tables[args.group],
                                                 chunk.past + row - chunk.first_token));
    grid_wait();
    if (!is_padding)
        store_entry(args, row, head, cache_entry(args.cache, head, slot));
}
