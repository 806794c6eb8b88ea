/* Searches and sums over a row of logits. Every sum has one order, so every CPU gives its bits. */
#include "backend/cpu/logits.h"

#include <math.h>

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
        for (int token = block * LOGITS_BLOCK; token < logits_block_end(logits, block); token++) {
            struct token_value entry = {token, logits->values[token]};
            if (count < wanted && !isnan(entry.value))
                heap_add(top, count++, entry);
            else if (count == wanted && entry.value > top[0].value)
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
    int count = 0;
    for (int block = 0; block < logits_blocks(logits); block++) {
        int end = logits->maxima[block] > value ? logits_block_end(logits, block) : 0;
        for (int token = block * LOGITS_BLOCK; token < end; token++)
            count += logits->values[token] > value;
    }
    return count;
}

double logits_weigh(const struct logits *logits, float temperature, float lowest)
{
    float scale = (float)(M_LOG2E / temperature);
    double sum = 0;
    for (int block = 0; block < logits_blocks(logits); block++) {
        int first = block * LOGITS_BLOCK;
        if (logits->maxima[block] >= lowest)
            sum +=
                logits->kernels->exponentiate(logits->work + first, logits->values + first,
                                              padded_size(logits, block), logits->maximum, scale);
    }
    return sum;
}

/* The vector that every CPU has. */
typedef float quad __attribute__((vector_size(16), aligned(4)));
typedef int32_t quad_bits __attribute__((vector_size(16)));

static quad weights_from(const struct logits *logits, int token, float lowest)
{
    quad_bits counts = *(const quad *)(logits->values + token) >= lowest;
    return (quad)((quad_bits)(*(const quad *)(logits->work + token)) & counts);
}

double logits_mass(const struct logits *logits, float lowest)
{
    double mass = 0;
    for (int block = 0; block < logits_blocks(logits); block++) {
        if (!(logits->maxima[block] >= lowest))
            continue;
        quad sums = {0};
        int end = logits_block_end(logits, block);
        for (int i = block * LOGITS_BLOCK; i < end; i += CELL)
            sums += (weights_from(logits, i, lowest) + weights_from(logits, i + 4, lowest)) +
                    (weights_from(logits, i + 8, lowest) + weights_from(logits, i + 12, lowest));
        mass += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    return mass;
}
