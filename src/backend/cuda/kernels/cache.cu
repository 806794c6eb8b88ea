/* The rotary op, and what comes before attention: turning its queries and keys, rounding the
 * queries, and storing keys and values in the cache. Each kernel has a quicker twin for aligned
 * heads. */
#include <float.h>

#include "backend/cuda/kernels/cache.cuh"

enum {
    WARP_NUMBERS = WARP * LANE_NUMBERS
};

/* One head of one token. */
struct head_row {
    const float *x, *angles;
    int size;
    int half; /* of the dimensions that are turned */
    bool interleaved;
};

struct alignas(16) numbers {
    float at[LANE_NUMBERS];
};

/* One past the last stands for the last. */
DEVICE head_row find_head(const turned_heads &from, int row, int head)
{
    return {view_row(from.heads, row) + MAX_OF(MIN_OF(head, from.count - 1), 0) * from.size,
            view_row(from.angles, row), from.size, from.angles.width / 2, from.interleaved};
}

/* Where the terms of a turned head's dimension lie. Interleaved pairs come out as two halves. */
struct terms {
    int own, other, angle;
    bool is_turned, is_second;
};

DEVICE terms terms_of(const head_row &head, int i, bool interleaved)
{
    const bool is_turned = i < 2 * head.half, is_second = is_turned && i >= head.half;
    const int pair = is_second ? i - head.half : i;
    const int own = is_turned && interleaved ? 2 * pair + is_second : i;
    const int other = interleaved ? own ^ 1 : is_second ? pair : i + head.half;
    return {own, other, pair, is_turned, is_second};
}

DEVICE float turn(const terms &at, float own, float other, float cosine, float sine)
{
    return at.is_turned ? own * cosine + (at.is_second ? other : -other) * sine : own;
}

template <typename T> DEVICE T load_if(bool is_there, const float *from)
{
    return is_there ? *(const T *)from : T{};
}

DEVICE numbers turn_together(const head_row &head, int first)
{
    const terms at = terms_of(head, first, false);
    const numbers own = load_if<numbers>(first < head.size, head.x + at.own);
    const numbers other = load_if<numbers>(at.is_turned, head.x + at.other);
    const numbers cosines = load_if<numbers>(at.is_turned, head.angles + at.angle);
    const numbers sines = load_if<numbers>(at.is_turned, head.angles + head.half + at.angle);
    numbers x;
    UNROLL
    for (int j = 0; j < LANE_NUMBERS; j++)
        x.at[j] = turn(at, own.at[j], other.at[j], cosines.at[j], sines.at[j]);
    return x;
}

DEVICE numbers turn_one_by_one(const head_row &head, int first)
{
    numbers x;
    UNROLL
    for (int j = 0; j < LANE_NUMBERS; j++) {
        const terms at = terms_of(head, first + j, head.interleaved);
        x.at[j] = turn(at, load_if<float>(first + j < head.size, head.x + at.own),
                       load_if<float>(at.is_turned, head.x + at.other),
                       load_if<float>(at.is_turned, head.angles + at.angle),
                       load_if<float>(at.is_turned, head.angles + head.half + at.angle));
    }
    return x;
}

/* The dimensions from `first` on, which are zero past the head's end. No load waits for another. */
template <bool ALIGNED> DEVICE numbers turned_numbers(const head_row &head, int first)
{
    return ALIGNED ? turn_together(head, first) : turn_one_by_one(head, first);
}

DEVICE int lane_start()
{
    return threadIdx.x % WARP * LANE_NUMBERS;
}

DEVICE int warp_of_row()
{
    return blockIdx.y * STORE_WARPS + threadIdx.x / WARP;
}

/* Calls `put(head, first dimension, numbers)` for this lane's share of WARP_QUERIES heads, as far
 * as `size` dimensions. */
template <bool ALIGNED, typename F>
DEVICE void turn_heads(const turned_heads &from, int first_head, int size, F put)
{
    constexpr int TOGETHER = ALIGNED ? WARP_QUERIES : 1;
    NO_UNROLL
    for (int head = first_head; head < first_head + WARP_QUERIES; head += TOGETHER) {
        NO_UNROLL
        for (int first = lane_start(); first < size; first += WARP_NUMBERS) {
            numbers x[TOGETHER];
            UNROLL
            for (int i = 0; i < TOGETHER; i++)
                x[i] = turned_numbers<ALIGNED>(find_head(from, blockIdx.x, head + i), first);
            UNROLL
            for (int i = 0; i < TOGETHER; i++) {
                if (head + i < from.count)
                    put(head + i, first, x[i]);
            }
        }
    }
}

template <bool ALIGNED> DEVICE void turn_rows(const rotary_args &args)
{
    grid_follow();
    const int size = args.from.size;
    turn_heads<ALIGNED>(args.from, warp_of_row() * WARP_QUERIES, size,
                        [&](int head, int first, numbers x) {
                            float *to = view_row(args.to, blockIdx.x) + head * size + first;
                            if (ALIGNED)
                                *(numbers *)to = x;
                            UNROLL
                            for (int j = 0; j < LANE_NUMBERS; j++) {
                                if (!ALIGNED && first + j < size)
                                    to[j] = x.at[j];
                            }
                        });
}

DEVICE void put_rounded(void *items, enum dtype type, size_t first, const numbers &x)
{
    if (type == DTYPE_F32)
        *(numbers *)((float *)items + first) = x;
    else
        *(uint2 *)((uint16_t *)items + first) = make_uint2(narrow_pair_to(type, x.at[0], x.at[1]),
                                                           narrow_pair_to(type, x.at[2], x.at[3]));
}

/* NaN counts as infinite. */
DEVICE float largest_magnitude(float largest, const numbers &x)
{
    UNROLL
    for (int j = 0; j < LANE_NUMBERS; j++)
        largest = fmaxf(largest, isnan(x.at[j]) ? INFINITY : fabsf(x.at[j]));
    return largest;
}

/* A key or a value in its entry. */
struct stored_half {
    char *to;
    int mark_at; /* where a NaN says that the token does not fit; or -1 */
    float scale;
};

DEVICE void put_in_entry(const gpu_cache &cache, const stored_half &half, bool fits, int first,
                         numbers x)
{
    if (cache.is_fp8) {
        uint32_t codes = 0;
        UNROLL
        for (int j = 0; j < LANE_NUMBERS; j++)
            codes |= narrow_to_fp8(x.at[j] / half.scale) << 8 * j;
        *(uint32_t *)(half.to + first) = fits ? codes : 0;
        return;
    }
    UNROLL
    for (int j = 0; j < LANE_NUMBERS; j++)
        x.at[j] = fits ? x.at[j] : first + j == half.mark_at ? NAN : 0;
    put_rounded(half.to, cache.type, first, x);
}

/* Every lane must call. */
DEVICE float choose_scale(float given, float lanes_largest)
{
    return given > 0 ? given : fmaxf(warp_max(lanes_largest) / (float)FP8_LARGEST, FLT_MIN);
}

/* The first pass runs backwards, so that a head of up to WARP_NUMBERS is read only once. */
template <bool ALIGNED> DEVICE void store_entry(const store_args &args, int head, int slot)
{
    const gpu_cache &cache = args.cache;
    const head_row key = find_head(args.keys, blockIdx.x, head);
    head_row value = find_head(args.values, blockIdx.x, head);
    value.half = 0;
    numbers k = {}, v = {};
    float key_largest = 0, value_largest = 0;
    NO_UNROLL
    for (int round = (key.size - 1) / WARP_NUMBERS; round >= 0; round--) {
        k = turned_numbers<ALIGNED>(key, round * WARP_NUMBERS + lane_start());
        v = turned_numbers<ALIGNED>(value, round * WARP_NUMBERS + lane_start());
        key_largest = largest_magnitude(key_largest, k);
        value_largest = largest_magnitude(value_largest, v);
    }
    const float limit = cache.is_fp8 ? FLT_MAX : cache.type == DTYPE_F16 ? 65504 : 0x1p127f;
    const bool fits = __all_sync(ALL_LANES, fmaxf(key_largest, value_largest) <= limit);
    if (slot == NO_SLOT)
        return;

    char *entry = cache_entry(cache, head, slot);
    stored_half keys = {entry, key.size - 1, 1}, values = {entry + cache.values_at, -1, 1};
    if (cache.is_fp8) {
        keys.scale = choose_scale(args.key_scale, key_largest);
        values.scale = value.size ? choose_scale(args.value_scale, value_largest) : keys.scale;
        if (lane_start() == 0)
            *cache_scales(cache, entry) = make_float2(fits ? keys.scale * (float)FP8_TO_HALF : NAN,
                                                      fits ? values.scale * (float)FP8_TO_HALF : 0);
    }

    NO_UNROLL
    for (int first = lane_start(); first < cache.padded_size; first += WARP_NUMBERS) {
        if (first >= WARP_NUMBERS) {
            k = turned_numbers<ALIGNED>(key, first);
            v = turned_numbers<ALIGNED>(value, first);
        }
        put_in_entry(cache, keys, fits, first, k);
        if (value.size)
            put_in_entry(cache, values, fits, first, v);
    }
}

/* A row's first warps take its KV heads. */
template <bool ALIGNED> DEVICE void store_rows(const store_args &args)
{
    grid_release();
    const int slot = args.slots[blockIdx.x], warp = warp_of_row();
    grid_wait();
    if (warp < args.keys.count) {
        store_entry<ALIGNED>(args, warp, slot);
        return;
    }
    const int size = args.cache.padded_size, first_head = (warp - args.keys.count) * WARP_QUERIES;
    const size_t row_start = (size_t)blockIdx.x * args.queries.count * size;
    turn_heads<ALIGNED>(args.queries, first_head, size, [&](int head, int first, numbers x) {
        put_rounded(args.rounded, args.rounded_type, row_start + (head * size + first), x);
    });
}

KERNEL(rotary, rotary_args, STORE_WARPS *WARP, 4)
{
    turn_rows<false>(args);
}

KERNEL(rotary_aligned, rotary_args, STORE_WARPS *WARP, 4)
{
    turn_rows<true>(args);
}

KERNEL(cache_store, store_args, STORE_WARPS *WARP, 4)
{
    store_rows<false>(args);
}

KERNEL(cache_store_aligned, store_args, STORE_WARPS *WARP, 8)
{
    store_rows<true>(args);
}
