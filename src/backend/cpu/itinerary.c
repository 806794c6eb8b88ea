/* Lists the pieces of the cache in the order in which attention reads them. */
#include "backend/cpu/itinerary.h"

static void list_keys(struct itinerary *way, const struct attention_run *run,
                      const struct key_tiles *keys, size_t origin, int most)
{
    const size_t cell = format_cell_bytes(run->format);
    for (int i = 0; i < keys->count && way->count < most; i += 2) {
        for (int at = 0; at < 2 * run->head_chunks && way->count < most; at += 2) {
            const int second = at >= run->head_chunks;
            way->pieces[way->count++] = origin +
                                        keys->offsets[MIN_OF(i + second, keys->count - 1)] +
                                        (at - second * run->head_chunks) * cell;
        }
    }
}

/* Those of the task's next span or, failing that, of the next task, which this thread likely gets.
 */
static void list_next_keys(struct itinerary *way, const struct task *task, int span, int most)
{
    struct key_tiles keys;
    find_tiles(task, (struct range){0, task->rows}, span + 1, &keys);
    list_keys(way, task->run, &keys, 0, most);
    if (way->count == most || task->index + 1 == task->run->tasks)
        return;
    const struct task next = find_rows(task->run, task->index + 1);
    const struct range rows = {0, next.rows};
    find_tiles(&next, rows, visible_keys(&next, rows).first / SPAN, &keys);
    list_keys(way, task->run, &keys, next.cache.keys - task->cache.keys, most);
}

struct itinerary *itinerary_start(struct itinerary *way, const struct task *task, struct range rows,
                                  const struct key_tiles *keys)
{
    if (task->first_row + rows.first > 0 || keys->count == 0)
        return NULL;
    const struct attention_run *run = task->run;
    const size_t cell = format_cell_bytes(run->format);
    way->count = 0;
    list_keys(way, run, keys, 0, MOST_PIECES);
    for (int chunk = 0; !run->op->attention.latent && chunk < run->value_chunks; chunk += 2) {
        for (int i = 0; i < keys->count; i++)
            way->pieces[way->count++] =
                task->cache.values - task->cache.keys + keys->offsets[i] + chunk * cell;
    }

    way->next = (int)(STREAM_DISTANCE / (2 * cell));
    const int most = way->count + way->next;
    list_next_keys(way, task, keys->first_key / SPAN, most);
    for (; way->count < most; way->count++)
        way->pieces[way->count] = keys->offsets[0];
    return way;
}

void itinerary_multiply(const struct task *task, struct product *product, struct itinerary *way)
{
    const struct cpu *cpu = task->run->cpu;
    if (way) {
        product->prefetch = task->cache.keys;
        product->prefetch_offsets = way->pieces + way->next;
        product->prefetch_lines = (int)(2 * format_cell_bytes(product->format) / LINE);
        product->streams = cpu->streams == STREAM_TO_L1 ? STREAM_TO_L1 : STREAM_TO_L2;
        way->next += product->chunks;
    }
    cpu->kernels->multiply(product);
}
