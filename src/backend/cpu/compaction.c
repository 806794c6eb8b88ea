/* A panel's place depends on the sizes of all before it. So in each round the threads first make
 * some panels lean elsewhere, and then move them down. */
#include "backend/cpu/compaction.h"

enum {
    ROUND_BYTES = 256 << 10 /* for each thread; they stay in its cache */
};

struct round {
    const struct kernels *kernels;
    const struct matrix *matrix;
    size_t plain_bytes; /* of a panel */
    char *staged;       /* [panels of a round][plain_bytes] */
    size_t *starts;     /* from the round's first panel on */
    int first;
};

/* Leaves its size in the place of its end. */
static void stage_panel(void *context, int index, int thread)
{
    const struct round *round = context;
    const char *plain = matrix_cell(round->matrix, 2 * (round->first + index), 0);
    char *staged = round->staged + index * round->plain_bytes;
    const size_t size =
        round->kernels->make_lean((struct lean_panel *)staged, plain, round->matrix->chunks);
    if (size == 0)
        memcpy(staged, plain, round->plain_bytes);
    round->starts[index + 1] = size ? size : round->plain_bytes;
}

static void move_panel(void *context, int index, int thread)
{
    const struct round *round = context;
    memcpy(round->matrix->cells + round->starts[index], round->staged + index * round->plain_bytes,
           round->starts[index + 1] - round->starts[index]);
}

void compaction_run(const struct cpu *cpu, struct matrix *matrix, size_t *starts)
{
    struct round round = {cpu->kernels, matrix, matrix_panel_bytes(matrix)};
    const int most = MIN_OF(
        pool_threads(cpu->pool) * (int)DIVIDE_UP(ROUND_BYTES, round.plain_bytes), matrix->panels);
    round.staged = memory_resize(NULL, most, round.plain_bytes);

    starts[0] = 0;
    for (; round.first < matrix->panels; round.first += most) {
        const int count = MIN_OF(matrix->panels - round.first, most);
        round.starts = starts + round.first;
        pool_run(cpu->pool, count, stage_panel, &round);
        for (int i = 0; i < count; i++)
            round.starts[i + 1] += round.starts[i];
        pool_run(cpu->pool, count, move_panel, &round);
    }
    free(round.staged);
    matrix->starts = starts;
    matrix->kernels = cpu->kernels;
}
