/* Searches and sums over a row of logits. Every sum has one order, so every CPU gives its bits. */
#include "backend/cpu/logits.h"

#include <float.h>
#include <math.h>

/* The vector that every CPU has. A comparison gives -1 in the lanes where it holds. */
typedef float quad __attribute__((vector_size(16), aligned(4)));
typedef int32_t quad_bits __attribute__((vector_size(16)));
typedef int64_t quad_halves __attribute__((vector_size(16)));

static quad quad_at(const float *values)
{
    return *(const quad *)values;
}

static int padded_size(const struct logits *logits, int block)
{
    return ROUND_UP(logits_block_end(logits, block), CELL) - block * LOGITS_BLOCK;
}

void logits_survey(struct logits *logits)
{
    for (int token = logits->count; token % CELL != 0; token++)
        logits->values[token] = -INFINITY;

    logits->maximum = -INFINITY;
    for (int block = 0; block < logits_blocks(logits); block++) {
        logits->maxima[block] = logits->kernels->maximum(logits->values + block * LOGITS_BLOCK,
                                                         padded_size(logits, block));
        logits->maximum = MAX_OF(logits->maximum, logits->maxima[block]);
    }
}

int logits_favorite(const struct logits *logits)
{
    int block = 0;
    while (logits->maxima[block] != logits->maximum)
        block++;
    for (int token = block * LOGITS_BLOCK; token < logits->count; token++) {
        if (logits->values[token] == logits->maximum)
            return token;
    }
    return 0;
}

static bool cell_reaches(const float *cell, float lowest)
{
    quad_halves found =
        (quad_halves)((quad_at(cell) >= lowest) | (quad_at(cell + 4) >= lowest) |
                      (quad_at(cell + 8) >= lowest) | (quad_at(cell + 12) >= lowest));
    return (found[0] | found[1]) != 0;
}

int logits_next(const struct logits *logits, int block, int token, float lowest)
{
    const int end = logits_block_end(logits, block);
    while (token < end && !(logits->values[token] >= lowest))
        token += token % CELL == 0 && !cell_reaches(logits->values + token, lowest) ? CELL : 1;
    return MIN_OF(token, end);
}

static bool is_behind(struct token_value a, struct token_value b)
{
    return a.value < b.value || (a.value == b.value && a.token > b.token);
}

/* The heap has the smallest at its root. */
static void heap_add(struct token_value *heap, int count, struct token_value entry)
{
    int at = count;
    for (; at > 0 && is_behind(entry, heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
}

static void heap_replace_root(struct token_value *heap, int count, struct token_value entry)
{
    int at = 0;
    for (int child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_behind(heap[child + 1], heap[child]);
        if (!is_behind(heap[child], entry))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

int logits_top(const struct logits *logits, int wanted, struct token_value *top)
{
    int count = 0;
    for (int block = 0; wanted > 0 && block < logits_blocks(logits); block++) {
        if (count == wanted && logits->maxima[block] <= top[0].value)
            continue;
        for (int token = block * LOGITS_BLOCK;; token++) {
            token = logits_next(logits, block, token, count < wanted ? -INFINITY : top[0].value);
            if (token == logits_block_end(logits, block))
                break;
            struct token_value entry = {token, logits->values[token]};
            if (count < wanted)
                heap_add(top, count++, entry);
            else if (entry.value > top[0].value)
                heap_replace_root(top, count, entry);
        }
    }
    return count;
}

void logits_sort_top(struct token_value *top, int count)
{
    while (--count > 0) {
        struct token_value smallest = top[0];
        heap_replace_root(top, count, top[count]);
        top[count] = smallest;
    }
}

int logits_count_above(const struct logits *logits, float value)
{
    quad_bits counts = {0};
    for (int block = 0; block < logits_blocks(logits); block++) {
        int end = logits->maxima[block] > value ? logits_block_end(logits, block) : 0;
        for (int token = block * LOGITS_BLOCK; token < end; token += 4)
            counts -= quad_at(logits->values + token) > value;
    }
    return counts[0] + counts[1] + counts[2] + counts[3];
}

static quad weights_from(const float *values, const float *weights, int at, float lowest)
{
    return (quad)((quad_bits)quad_at(weights + at) & (quad_at(values + at) >= lowest));
}

static float sum_from(const float *values, const float *weights, int size, float lowest)
{
    quad sums = {0};
    for (int i = 0; i < size; i += CELL)
        sums += (weights_from(values, weights, i, lowest) +
                 weights_from(values, weights, i + 4, lowest)) +
                (weights_from(values, weights, i + 8, lowest) +
                 weights_from(values, weights, i + 12, lowest));
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

struct masses logits_masses(const struct logits *logits, float temperature, float lowest,
                            float higher)
{
    const float scale = (float)(M_LOG2E / temperature);
    struct masses masses = {0};
    for (int block = 0; block < logits_blocks(logits); block++) {
        if (!(logits->maxima[block] >= lowest))
            continue;
        const float *values = logits->values + block * LOGITS_BLOCK;
        const int size = padded_size(logits, block);
        _Alignas(64) float weights[LOGITS_BLOCK];
        float all = logits->kernels->exponentiate(weights, values, size, logits->maximum, scale);

        bool takes_all = lowest <= -FLT_MAX && !isnan(all);
        masses.from_lowest += takes_all ? all : sum_from(values, weights, size, lowest);
        if (logits->maxima[block] >= higher)
            masses.from_higher += sum_from(values, weights, size, higher);
    }
    return masses;
}
