/* A stable merge sort. qsort is not stable, and a comparison here may jump out of it. */
#include "text/template/builtin.h"

struct sorter {
    struct run *run;
    struct list keys;
    enum order wanted;
    size_t *spare;
};

static bool comes_before(const struct sorter *sorter, size_t a, size_t b)
{
    return jinja_order(sorter->run, sorter->keys.items[a], sorter->keys.items[b]) == sorter->wanted;
}

static void sort_indices(const struct sorter *sorter, size_t *indices, size_t count)
{
    if (count < 2)
        return;

    size_t half = count / 2;
    sort_indices(sorter, indices, half);
    sort_indices(sorter, indices + half, count - half);

    memcpy(sorter->spare, indices, half * sizeof *indices);
    for (size_t left = 0, right = half, merged = 0; left < half; merged++) {
        if (right < count && comes_before(sorter, indices[right], sorter->spare[left]))
            indices[merged] = indices[right++];
        else
            indices[merged] = sorter->spare[left++];
    }
}

struct list jinja_sort(struct run *run, struct list items, struct list keys, enum order wanted)
{
    size_t *indices = jinja_alloc(run, 2 * items.count, sizeof *indices);
    for (size_t i = 0; i < items.count; i++)
        indices[i] = i;
    sort_indices(&(struct sorter){run, keys, wanted, indices + items.count}, indices, items.count);

    struct list sorted = jinja_new_list(run, items.count);
    for (size_t i = 0; i < items.count; i++)
        sorted.items[i] = items.items[indices[i]];
    return sorted;
}
