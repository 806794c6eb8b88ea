/* A run with many rows gets broad blocks, each of which walks all the keys of its rows. One with
 * few would leave most of the GPU idle that way, so it gets slim blocks, and its spans are dealt
 * out too. */
#include "backend/cuda/dealing.h"

enum {
    SLIM_ROWS = 2 * WARP_ROWS, /* a run with no more is always slim */

    /* So is one of up to so many rows after a long past, while there is room. */
    FEW_ROWS = 16 * WARP_ROWS,
    MANY_SPANS = 8,
};

static int first_seen(const struct dealing_rules *rules, int position)
{
    return rules->window ? MAX_OF(position + 1 - rules->window, 0) : 0;
}

static void add_run(struct deal *deal, const struct dealing_rules *rules,
                    const struct step_chunk *chunk, struct columns tokens)
{
    struct attention_task task = {
        .table = tokens.first,
        .first_token = tokens.first,
        .rows = tokens.count * rules->group,
        .end_key = tokens.count,
        .partial = NO_PARTIAL,
    };
    if (!rules->is_bidirectional) {
        task.table = chunk->tables[rules->cache_group];
        task.past = chunk->past;
        task.first_key = first_seen(rules, chunk->past);
        task.end_key += chunk->past;
    }
    const int spans = DIVIDE_UP(task.end_key, rules->span) - task.first_key / rules->span;
    array_push(&deal->runs, ((struct dealt_run){task, tokens.count, spans}));
}

static void find_slots(struct deal *deal, const struct dealing_rules *rules,
                       const struct step *step)
{
    const int size = rules->block_size;
    for (int row = 0; row < step->token_count; row++) {
        const struct step_chunk *chunk = &step_chunks(step)[step_tokens(step)[row].chunk];
        const int32_t *table = step_blocks(step) + chunk->tables[rules->cache_group];
        const int token = chunk->past + row - chunk->first_token;
        array_push(&deal->slots,
                   rules->is_bidirectional ? row : table[token / size] * size + token % size);
    }
}

static void find_runs(struct deal *deal, const struct dealing_rules *rules, const struct step *step)
{
    const struct step_token *tokens = step_tokens(step);
    for (int i = 0; i < step->chunk_count; i++) {
        const struct step_chunk *chunk = &step_chunks(step)[i];
        const int last = chunk->first_token + chunk->token_count;
        for (int first = chunk->first_token, end; first < last; first = end) {
            end = rules->in_windows ? first + 1 : last;
            while (end < last && tokens[end].window == tokens[first].window)
                end++;
            add_run(deal, rules, chunk, (struct columns){first, end - first});
        }
    }
}

static void choose_slim_runs(struct deal *deal, const struct dealing_rules *rules)
{
    int64_t room = rules->partials / 2;
    for (size_t i = 0; i < deal->runs.count; i++) {
        struct dealt_run *run = &deal->runs.items[i];
        const int64_t partials = (int64_t)run->tokens * run->spans;
        run->is_slim = run->tokens == 1 || run->task.rows <= SLIM_ROWS;
        if (!run->is_slim && run->task.rows <= FEW_ROWS && run->spans >= MANY_SPANS &&
            partials <= room) {
            run->is_slim = true;
            room -= partials;
        }
    }
}

/* Into how many a run's keys are cut. */
static int pieces_of(const struct dealt_run *run, int walked)
{
    return run->is_slim && run->spans > walked ? run->spans - walked + 1 : 1;
}

static bool partials_fit(const struct deal *deal, int walked, int64_t room)
{
    for (size_t i = 0; i < deal->runs.count; i++) {
        const int pieces = pieces_of(&deal->runs.items[i], walked);
        room -= pieces > 1 ? (int64_t)deal->runs.items[i].tokens * pieces : 0;
    }
    return room >= 0;
}

/* For each piece of its keys. */
static int slim_blocks_of(const struct dealt_run *run, const struct dealing_rules *rules)
{
    return run->is_slim ? DIVIDE_UP(run->task.rows, WARP_ROWS) * rules->kv_heads : 0;
}

/* How many spans a slim run's first task takes. Walking them is quicker than dealing them out, but
 * none may have more than its share; and if only a few walk, they must not hold up the rest. */
static int choose_walked(const struct deal *deal, const struct dealing_rules *rules)
{
    int64_t spans = 0, walkers = 0;
    for (size_t i = 0; i < deal->runs.count; i++)
        spans += (int64_t)deal->runs.items[i].spans * slim_blocks_of(&deal->runs.items[i], rules);
    const int share = (int)DIVIDE_UP(spans, rules->slim_blocks);
    for (size_t i = 0; i < deal->runs.count; i++) {
        if (deal->runs.items[i].spans > share / 4)
            walkers += slim_blocks_of(&deal->runs.items[i], rules);
    }

    int walked = MAX_OF(4 * walkers >= rules->slim_blocks ? share : share / 4, 1);
    while (!partials_fit(deal, walked, rules->partials))
        walked += DIVIDE_UP(walked, 4);
    return walked;
}

/* A run's partial results lie as [pieces][tokens]. */
static void add_merges(struct deal *deal, int walked)
{
    int taken = 0;
    for (size_t i = 0; i < deal->runs.count; i++) {
        struct dealt_run *run = &deal->runs.items[i];
        const int pieces = pieces_of(run, walked);
        if (pieces == 1)
            continue;
        run->task.partial = taken;
        for (int token = 0; token < run->tokens; token++) {
            const struct attention_merge merge = {run->task.first_token + token, taken + token,
                                                  run->tokens, pieces};
            array_push(&deal->merges, merge);
        }
        taken += run->tokens * pieces;
    }
}

static void add_slim_tasks(struct deal *deal, const struct dealing_rules *rules,
                           const struct dealt_run *run, int piece, int walked)
{
    struct attention_task task = run->task;
    if (task.partial != NO_PARTIAL) {
        const int last_span = task.first_key / rules->span + walked - 1 + piece;
        task.first_key = piece == 0 ? task.first_key : last_span * rules->span;
        task.end_key = MIN_OF(task.end_key, (last_span + 1) * rules->span);
        task.partial += piece * run->tokens;
    }
    for (; task.first_row < run->task.rows; task.first_row += WARP_ROWS) {
        task.rows = MIN_OF(run->task.rows - task.first_row, WARP_ROWS);
        array_push(&deal->slim, task);
    }
}

static void add_broad_tasks(struct deal *deal, const struct dealing_rules *rules,
                            const struct dealt_run *run)
{
    struct attention_task task = run->task;
    for (; task.first_row < run->task.rows; task.first_row += rules->broad_rows) {
        task.rows = MIN_OF(run->task.rows - task.first_row, rules->broad_rows);
        if (!rules->is_bidirectional) {
            task.first_key = first_seen(rules, task.past + task.first_row / rules->group);
            task.end_key = task.past + DIVIDE_UP(task.first_row + task.rows, rules->group);
        }
        array_push(&deal->broad, task);
    }
}

static int compare_lengths(const void *a, const void *b)
{
    const struct attention_task *x = a, *y = b;
    return (y->end_key - y->first_key) - (x->end_key - x->first_key);
}

static void sort_longest_first(struct attention_task *tasks, size_t count)
{
    if (count > 1)
        qsort(tasks, count, sizeof *tasks, compare_lengths);
}

void deal_step(struct deal *deal, const struct dealing_rules *rules, const struct step *step)
{
    deal->slim.count = deal->broad.count = deal->merges.count = deal->slots.count =
        deal->runs.count = 0;
    find_slots(deal, rules, step);
    find_runs(deal, rules, step);
    choose_slim_runs(deal, rules);
    const int walked = choose_walked(deal, rules);
    add_merges(deal, walked);

    for (size_t i = 0; i < deal->runs.count; i++) {
        if (deal->runs.items[i].is_slim)
            add_slim_tasks(deal, rules, &deal->runs.items[i], 0, walked);
        else
            add_broad_tasks(deal, rules, &deal->runs.items[i]);
    }
    sort_longest_first(deal->broad.items, deal->broad.count);
    sort_longest_first(deal->slim.items, deal->slim.count);
    for (size_t i = 0; i < deal->runs.count; i++) {
        for (int piece = 1; piece < pieces_of(&deal->runs.items[i], walked); piece++)
            add_slim_tasks(deal, rules, &deal->runs.items[i], piece, walked);
    }
}

size_t deal_most_tasks(const struct dealing_rules *rules, int tokens)
{
    return ((size_t)tokens + rules->partials) * DIVIDE_UP(rules->group, WARP_ROWS);
}

void deal_free(struct deal *deal)
{
    array_free(&deal->slim);
    array_free(&deal->broad);
    array_free(&deal->merges);
    array_free(&deal->slots);
    array_free(&deal->runs);
}
