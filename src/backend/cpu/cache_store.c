/* Stores a step's keys and values in the cache.
 *
 * Attention gives a masked slot the weight 0, and that slot may hold another sequence's old value.
 * The product is 0 only if no value in the cache is ever infinite or NaN. So a head that does not
 * fit the cache's type is stored as zeros, and marked with a NaN in its key's first dimension or,
 * in FP8, its key's scale. That spoils only the tokens that see it. */
#include <float.h>
#include <math.h>

#include "backend/cpu/cache.h"
#include "backend/cpu/cache_lanes.h"

struct store {
    const struct cpu *cpu;
    const struct op *op;
    struct rows keys, values; /* a latent is both */
    int head_size;
    int most_left;
};

/* One head of one token, and its place. */
struct entry {
    const struct kernels *kernels;
    const float *key, *value; /* the value is NULL for a latent */
    int size;
    char *keys, *values; /* of its tile */
    int slot;
};

static inline four_words select_words(four_words mask, four_words yes, four_words no)
{
    return (mask & yes) | (~mask & no);
}

/* The bits of the largest magnitude. They order as the numbers do, with NaN above all. */
static int32_t largest_bits(const float *x, int size)
{
    four_words lanes = {0};
    int done = 0;
    for (; done + 4 <= size; done += 4) {
        const four_words bits = (four_words)four_floats_at(x + done) & INT32_MAX;
        lanes = select_words(bits > lanes, bits, lanes);
    }
    int32_t largest = 0;
    for (int i = 0; i < 4; i++)
        largest = MAX_OF(largest, lanes[i]);
    for (; done < size; done++)
        largest = MAX_OF(largest, (int32_t)(float_to_bits(x[done]) & INT32_MAX));
    return largest;
}

/* 0 for NULL. */
static float largest_magnitude(const float *x, int size)
{
    return x ? float_from_bits(largest_bits(x, size)) : 0;
}

/* A head in the cache's type, padded with zeros to whole cells. */
union stored_head {
    float floats[MAX_HEAD_SIZE];
    uint16_t halves[MAX_HEAD_SIZE];
};

#define TYPED static inline __attribute__((always_inline))

/* Gives zeros for NULL. */
TYPED void convert(union stored_head *to, const struct entry *entry, const float *from,
                   enum dtype dtype)
{
    const int count = from ? entry->size : 0;
    if (dtype != DTYPE_F32)
        entry->kernels->narrow(to->halves, from, count, dtype);
    else if (from)
        memcpy(to->floats, from, count * sizeof *from);
    const size_t size = dtype == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t);
    if (count < ROUND_UP(entry->size, CELL))
        memset((char *)to + count * size, 0, (ROUND_UP(entry->size, CELL) - count) * size);
}

TYPED void store_floats(struct entry entry, enum dtype dtype)
{
    const float limit = dtype == DTYPE_F16 ? 65504 : 0x1p127f;
    const bool fits = largest_magnitude(entry.key, entry.size) <= limit &&
                      largest_magnitude(entry.value, entry.size) <= limit;
    const size_t size = dtype == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t);
    const int together = dtype == DTYPE_BF16 ? 2 : 1; /* of a key's dimensions */

    union stored_head head;
    convert(&head, &entry, fits ? entry.key : NULL, dtype);
    for (int first = 0; first < entry.size; first += CELL) {
        char *column = entry.keys + (first * CELL + cell_index(dtype, 0, entry.slot)) * size;
        UNROLL
        for (int i = 0; i < CELL; i += together)
            memcpy(column + cell_index(dtype, i, 0) * size, (char *)&head + (first + i) * size,
                   together * size);
    }
    if (!fits)
        cell_set(entry.keys, dtype, 0, entry.slot, NAN);
    if (!entry.value)
        return;

    convert(&head, &entry, fits ? entry.value : NULL, dtype);
    for (int first = 0; first < entry.size; first += CELL) {
        char *row = entry.values + (first * CELL + cell_index(dtype, entry.slot, 0)) * size;
        UNROLL
        for (int i = 0; i < CELL; i++)
            memcpy(row + cell_index(dtype, 0, i) * size, (char *)&head + (first + i) * size, size);
    }
}

/* As float_to_fp8. */
static inline four_words encode_four(four_floats x)
{
    const four_words magnitude = (four_words)x & INT32_MAX;
    const four_words denormal = (four_words)((four_floats)magnitude + 0x1p14f) & 0xff;
    const four_words normal =
        (magnitude - ((127 - 7) << 23) + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
    const four_words code =
        select_words(magnitude < (int32_t)float_to_bits(0x1p-6f), denormal, normal);
    return select_words(code > 0x7e, (four_words){0} + 0x7e, code) | ((four_words)x >> 24 & 0x80);
}

static inline sixteen_bytes even_bytes(sixteen_bytes a, sixteen_bytes b)
{
    return PICK_LANES(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}

/* The codes of the next CELL of `count` numbers, which are padded with zeros. */
static inline void encode_chunk(uint8_t codes[CELL], const float *x, int count, float scale)
{
    float padded[CELL];
    if (count < CELL) {
        memset(padded, 0, sizeof padded);
        x = memcpy(padded, x, count * sizeof *x);
    }
    sixteen_bytes fours[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        fours[i] = (sixteen_bytes)encode_four(four_floats_at(x + 4 * i) / scale);
    const sixteen_bytes all =
        even_bytes(even_bytes(fours[0], fours[1]), even_bytes(fours[2], fours[3]));
    memcpy(codes, &all, sizeof all);
}

static float choose_scale(float given, float largest)
{
    return given > 0 ? given : MAX_OF(largest / FP8_LARGEST, FLT_MIN);
}

static void store_codes(struct entry entry, struct cache_scales given, size_t scales_at)
{
    const float key_largest = largest_magnitude(entry.key, entry.size);
    const float value_largest = largest_magnitude(entry.value, entry.size);
    const bool fits = key_largest <= FLT_MAX && value_largest <= FLT_MAX;

    const float key_scale = choose_scale(given.keys, key_largest);
    ((float *)(entry.keys + scales_at))[entry.slot] = fits ? key_scale * FP8_TO_HALF : NAN;
    for (int first = 0; first < entry.size; first += CELL) {
        uint8_t codes[CELL] = {0};
        if (fits)
            encode_chunk(codes, entry.key + first, entry.size - first, key_scale);
        char *column = entry.keys + first * CELL + entry.slot;
        UNROLL
        for (int i = 0; i < CELL; i++)
            column[i * CELL] = (char)codes[i];
    }
    if (!entry.value)
        return;

    const float value_scale = choose_scale(given.values, value_largest);
    ((float *)(entry.values + scales_at))[entry.slot] = fits ? value_scale * FP8_TO_HALF : 0;
    for (int first = 0; first < entry.size; first += CELL) {
        uint8_t *codes = (uint8_t *)entry.values + (first + entry.slot) * CELL;
        if (fits)
            encode_chunk(codes, entry.value + first, entry.size - first, value_scale);
        else
            memset(codes, 0, CELL);
    }
}

static void store_entry(const struct store *store, const struct cached_head *head, int kv_head,
                        const struct step_chunk *chunk, int token)
{
    const struct backend *backend = &store->cpu->base;
    const struct attention *settings = &store->op->attention;
    const int row = chunk->first_token + token, index = chunk->past + token;
    const int size = store->head_size;
    const size_t tile = cached_tile(head, index / CELL);
    const struct entry entry = {
        .kernels = store->cpu->kernels,
        .key = row_at(store->keys, row) + kv_head * size,
        .value = settings->latent ? NULL : row_at(store->values, row) + kv_head * size,
        .size = size,
        .keys = head->keys + tile,
        .values = head->values + tile,
        .slot = index % CELL,
    };

    /* Each branch is compiled for its own type. */
    if (backend->cache_is_fp8)
        store_codes(entry, settings->cache_scales, head->scales_at);
    else if (backend->cache_dtype == DTYPE_BF16)
        store_floats(entry, DTYPE_BF16);
    else if (backend->cache_dtype == DTYPE_F16)
        store_floats(entry, DTYPE_F16);
    else
        store_floats(entry, DTYPE_F32);
}

static struct store store_of(const struct cpu *cpu, const struct op *op)
{
    return (struct store){cpu, op, cpu_rows(cpu, op->inputs[1]),
                          cpu_rows(cpu, op->inputs[op->attention.latent ? 1 : 2]),
                          cpu->base.plan->cache_groups[op->cache_group].head_size};
}

void cache_store_head(const struct cpu *cpu, const struct op *op, const struct step_chunk *chunk,
                      int kv_head, struct columns tokens)
{
    const struct store store = store_of(cpu, op);
    const struct cached_head head = cached_head(cpu, op, chunk, kv_head);
    for (int token = tokens.first; token < tokens.first + tokens.count; token++)
        store_entry(&store, &head, kv_head, chunk, token);
}

static void store_tokens(void *context, int task, int thread)
{
    const struct store *store = context;
    const struct step *step = store->cpu->step;
    const int end = MIN_OF((task + 1) * CELL, store->keys.count);
    for (int row = task * CELL, count; row < end; row += count) {
        const struct step_chunk *chunk = &step_chunks(step)[step_tokens(step)[row].chunk];
        count = MIN_OF(chunk->first_token + chunk->token_count, end) - row;
        if (chunk->token_count <= store->most_left)
            continue;
        for (int kv_head = 0; kv_head * store->head_size < store->keys.width; kv_head++)
            cache_store_head(store->cpu, store->op, chunk, kv_head,
                             (struct columns){row - chunk->first_token, count});
    }
}

void cache_store(const struct cpu *cpu, const struct op *op, int most_left)
{
    struct store store = store_of(cpu, op);
    store.most_left = most_left;
    int longest = 0;
    for (int i = 0; i < cpu->step->chunk_count; i++)
        longest = MAX_OF(longest, step_chunks(cpu->step)[i].token_count);
    if (longest > most_left)
        pool_run(cpu->pool, DIVIDE_UP(store.keys.count, CELL), store_tokens, &store);
}
