/* Drives the scheduler with seeded arrivals, holds, adapters, drafts, transfers and aborts, over a
 * model whose "keys" are hashes of all the tokens so far. A block that is lost, shared wrongly or
 * freed early shows as a wrong hash when a later token reads it. `test_scheduler SEED` replays one
 * run. */
#include "engine/scheduler.h"

#include "base/random.h"
#include "engine/rationing.h"
#include "unit.h"

enum {
    REQUESTS = 150,
    LENGTH = 160,
    BLOCK_SIZE = 16,
    VOCAB = 50,
    STOP_TOKEN = 0,
    MAX_BLOCKS = 64,
    MAX_SEQUENCES = 8,
    MAX_IN_FLIGHT = 3,
    ADAPTERS = 4,
    SEEDS = 400,
};

struct client {
    struct simulation *simulation;
    struct sequence *sequence; /* until it finishes */
    int32_t tokens[LENGTH];    /* the prompt, and the answer that the model must give */
    uint64_t hashes[LENGTH];
    struct adapter *adapter;
    int prompt_length, max_tokens;
    int listener_stop; /* the output at which the listener stops, if it comes */
    bool scores_prompt, penalized, held, started, aborted, was_filled;
    int scored, outputs;

    struct pages lent;        /* while its lease lasts */
    struct sequence *filling; /* from its admission until the transfer ends */
};

struct simulation {
    struct random random;
    struct scheduler *scheduler;
    struct client clients[REQUESTS];
    struct adapter adapters[ADAPTERS];
    bool prioritizes;
    int arrived, finished;
    int accepted_drafts, rejected_drafts;
    int open_transfers, transfers, late_steps;

    struct batch batches[MAX_IN_FLIGHT];
    int depth, oldest, in_flight;

    uint64_t cache[MAX_CACHE_GROUPS][MAX_BLOCKS][BLOCK_SIZE];
    int32_t last_drawn[MAX_SEQUENCES];
};

static int roll(struct simulation *simulation, int bound)
{
    return random_below(&simulation->random, bound);
}

static uint64_t extend(uint64_t hash, int32_t token)
{
    return random_at(hash, token);
}

/* The hash before the first token. An adapter's "weights" are its own address. */
static uint64_t origin(const void *weights)
{
    return weights ? ((const struct adapter *)weights)->digest[0] : 0;
}

static void invent_adapters(struct adapter *adapters)
{
    for (int i = 0; i < ADAPTERS; i++)
        adapters[i] = (struct adapter){
            .digest = {i + 1}, .weights = (struct backend_adapter *)&adapters[i], .holders = 1};
}

static int32_t draw(uint64_t hash, int index)
{
    return (int32_t)(random_at(hash, index) % VOCAB);
}

static bool hear(void *context, const struct engine_event *event)
{
    struct client *client = context;
    assert_non_null(client->sequence);
    if (event->kind == EVENT_STARTED) {
        assert_false(client->started);
        return client->started = true;
    }
    if (event->kind == EVENT_PROMPT_TOKEN) {
        assert_int_equal(event->token->token, client->tokens[++client->scored]);
        return true;
    }
    if (event->finish != FINISH_ABORT)
        assert_int_equal(client->scored, client->scores_prompt ? client->prompt_length - 1 : 0);

    int next = client->prompt_length + client->outputs;
    bool stopped = client->outputs > 0 && (client->tokens[next - 1] == STOP_TOKEN ||
                                           client->outputs == client->listener_stop);
    if (event->kind == EVENT_OUTPUT_TOKEN) {
        assert_false(stopped);
        assert_int_equal(event->token->token, client->tokens[next]);
        return ++client->outputs != client->listener_stop;
    }

    assert_int_equal(event->finish, client->aborted ? FINISH_ABORT
                                    : stopped       ? FINISH_STOP
                                                    : FINISH_LENGTH);
    if (event->finish == FINISH_LENGTH)
        assert_int_equal(client->outputs, client->max_tokens);
    client->sequence = NULL;
    client->simulation->finished++;
    return true;
}

/* Most prompts begin as an earlier request's prompt and answer did. */
static void invent(struct simulation *simulation, struct client *client)
{
    *client = (struct client){simulation};
    client->prompt_length = 1 + roll(simulation, roll(simulation, 2) ? LENGTH : 30);
    client->max_tokens = roll(simulation, LENGTH - client->prompt_length + 1);
    client->listener_stop = 1 + roll(simulation, 2 * LENGTH);
    client->scores_prompt = roll(simulation, 5) == 0;
    client->penalized = roll(simulation, 4) == 0;
    client->held = roll(simulation, 8) == 0;
    if (simulation->scheduler->seats.count > 0 && roll(simulation, 4) > 0)
        client->adapter = &simulation->adapters[roll(simulation, ADAPTERS)];

    const struct client *earlier = client - roll(simulation, MIN_OF(simulation->arrived, 6) + 1);
    int shared = earlier == client ? 0 : roll(simulation, 2 * client->prompt_length);
    for (int i = 0; i < LENGTH; i++) {
        uint64_t before = i > 0 ? client->hashes[i - 1] : origin(client->adapter);
        if (i >= client->prompt_length)
            client->tokens[i] = draw(before, i - client->prompt_length);
        else
            client->tokens[i] = i < shared ? earlier->tokens[i] : roll(simulation, VOCAB);
        client->hashes[i] = extend(before, client->tokens[i]);
    }
}

static void arrive(struct simulation *simulation)
{
    struct client *client = &simulation->clients[simulation->arrived];
    invent(simulation, client);
    static const int32_t stop_tokens[] = {STOP_TOKEN};
    struct engine_request request = {
        .prompt = client->tokens,
        .prompt_length = client->prompt_length,
        .max_tokens = client->max_tokens,
        .sampling = {.repetition_penalty = client->penalized ? 2 : 1},
        .priority = simulation->prioritizes ? roll(simulation, 3) : 0,
        .stop_tokens = stop_tokens,
        .stop_token_count = 1,
        .prompt_logprobs = client->scores_prompt ? 0 : NO_LOGPROBS,
        .adapter = client->adapter,
        .listener = hear,
        .context = client,
    };
    client->sequence = sequence_create(&request, ++simulation->arrived, 0);
    const int role = roll(simulation, 8);
    client->sequence->lending = role == 0 ? (struct lending *)client : NULL;
    client->sequence->receiving = role >= 6 ? (struct receiving *)client : NULL;
    (client->held ? scheduler_add_held : scheduler_add)(simulation->scheduler, client->sequence);
}

static void propose(struct simulation *simulation, struct client *client)
{
    int32_t drafts[5];
    int next = client->prompt_length + client->outputs;
    int count = 1 + roll(simulation, COUNT_OF(drafts));
    count = MIN_OF(count, LENGTH - next);
    for (int i = 0; i < count; i++)
        drafts[i] = roll(simulation, 4) ? client->tokens[next + i] : roll(simulation, VOCAB);
    scheduler_propose(client->sequence, drafts, count);
}

static void lend(void *context, struct sequence *sequence, const struct batch *batch,
                 const struct step_chunk *chunk)
{
    struct simulation *simulation = context;
    struct client *client = sequence->request.context;
    if (chunk->past + chunk->token_count < client->prompt_length)
        return;
    client->lent =
        paging_lend(&simulation->scheduler->paging, &sequence->pages, client->prompt_length - 1);
    sequence->lending = NULL;
    simulation->open_transfers++;
}

static void fill(void *context, struct sequence *sequence)
{
    struct simulation *simulation = context;
    struct client *client = sequence->request.context;
    sequence->receiving = NULL;
    client->filling = sequence->is_being_filled ? sequence : NULL;
    simulation->open_transfers += sequence->is_being_filled;
    simulation->transfers += sequence->is_being_filled;
}

static void forget(void *context, struct sequence *sequence)
{
}

static uint64_t *cell_in(struct simulation *simulation, const struct pages *pages, int group,
                         int index)
{
    return &simulation->cache[group][pages->tables[group][index / BLOCK_SIZE]][index % BLOCK_SIZE];
}

/* Whatever has become of its sequence, a lease still has what the decoder needs. */
static void end_lease(struct simulation *simulation, struct client *client)
{
    struct paging *paging = &simulation->scheduler->paging;
    const int end = client->prompt_length - 1;
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        for (int i = paging_first_seen(paging, group, end); i < end; i++)
            assert_int_equal(*cell_in(simulation, &client->lent, group, i), client->hashes[i]);
    }
    paging_release(paging, &client->lent);
    pages_free(&client->lent);
    client->lent = (struct pages){0};
    simulation->open_transfers--;
}

/* Writes no more than it must, and as late as it may. One that fails leaves rubbish. */
static void end_filling(struct simulation *simulation, struct client *client)
{
    const struct paging *paging = &simulation->scheduler->paging;
    struct sequence *sequence = client->filling;
    const bool is_whole = roll(simulation, 4) > 0;
    const int end = client->prompt_length - 1;
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        for (int i = MAX_OF(paging_first_seen(paging, group, end), sequence->computed); i < end;
             i++)
            *cell_in(simulation, &sequence->pages, group, i) = is_whole ? client->hashes[i] : 0;
    }
    client->filling = NULL;
    client->was_filled = is_whole;
    simulation->open_transfers--;
    scheduler_filled(simulation->scheduler, sequence, is_whole);
}

static void disturb(struct simulation *simulation)
{
    while (simulation->arrived < REQUESTS && roll(simulation, 12) == 0)
        arrive(simulation);
    for (int i = 0; i < simulation->arrived; i++) {
        struct client *client = &simulation->clients[i];
        if (client->lent.tables[0] && roll(simulation, 20) == 0)
            end_lease(simulation, client);
        if (client->filling && roll(simulation, 10) == 0)
            end_filling(simulation, client);
        if (!client->sequence)
            continue;
        if (roll(simulation, client->sequence->state == SEQUENCE_RUNNING ? 300 : 10000) == 0) {
            client->aborted = true;
            scheduler_abort(simulation->scheduler, (uint64_t[]){UINT64_MAX, i + 1, 0}, 3);
            assert_null(client->sequence);
            scheduler_abort(simulation->scheduler, (uint64_t[]){UINT64_MAX, i + 1, 0}, 3);
        } else if (client->held && roll(simulation, 30) == 0) {
            client->held = false;
            scheduler_resume(simulation->scheduler, client->sequence);
        } else if (client->sequence->state == SEQUENCE_RUNNING && roll(simulation, 4) == 0) {
            propose(simulation, client);
        }
    }
}

static uint64_t *cell_at(struct simulation *simulation, const struct step *step,
                         const struct step_chunk *chunk, int group, int index)
{
    int block = step_blocks(step)[chunk->tables[group] + index / BLOCK_SIZE];
    assert_in_range(block, 0, simulation->scheduler->paging.limits.blocks[group] - 1);
    return &simulation->cache[group][block][index % BLOCK_SIZE];
}

/* A draw after the right tokens must list each of them once, with its count in the output. */
static void check_seen(const struct client *client, const struct step *step,
                       const struct step_output *output)
{
    int expected[VOCAB] = {0}, listed[VOCAB] = {0};
    for (int i = 0; client->penalized && i < client->prompt_length + output->index; i++)
        expected[client->tokens[i]] =
            MAX_OF(expected[client->tokens[i]], 1) + (i >= client->prompt_length);

    const struct token_value *seen = step_edits(step) + output->edits.first;
    for (int i = 0; i < output->edits.seen; i++)
        listed[seen[i].token] += 1 + (int)seen[i].value;
    assert_memory_equal(listed, expected, sizeof listed);
}

static void run_chunk(struct simulation *simulation, const struct batch *batch, int index)
{
    const struct paging *paging = &simulation->scheduler->paging;
    const struct step *step = batch->step;
    const struct step_chunk *chunk = &step_chunks(step)[index];
    const struct client *client = batch->sequences[index]->request.context;
    for (int group = 0; group < paging->limits.cache_groups; group++) {
        int window = paging->windows[group] ? paging->windows[group] : LENGTH;
        for (int i = MAX_OF(chunk->past + 1 - window, 0); i < chunk->past; i++)
            assert_int_equal(*cell_at(simulation, step, chunk, group, i), client->hashes[i]);
    }

    assert_in_range(chunk->adapter, 0, paging->limits.adapters);
    assert_ptr_equal(batch->adapters[chunk->adapter], client->adapter);
    uint64_t hash = chunk->past > 0 ? client->hashes[chunk->past - 1] : origin(client->adapter);
    int output = chunk->first_output;
    for (int i = 0; i < chunk->token_count; i++) {
        struct step_token token = step_tokens(step)[chunk->first_token + i];
        assert_int_equal(token.position, chunk->past + i);
        hash = extend(hash, token.token == TOKEN_PENDING ? simulation->last_drawn[chunk->slot]
                                                         : token.token);
        for (int group = 0; group < paging->limits.cache_groups; group++)
            *cell_at(simulation, step, chunk, group, token.position) = hash;

        const struct step_output *wanted = &step_outputs(step)[output];
        if (output == chunk->first_output + chunk->output_count ||
            wanted->row != chunk->first_token + i)
            continue;
        bool drawn = wanted->target == TOKEN_TO_DRAW;
        if (drawn && client->sequence && hash == client->hashes[token.position])
            check_seen(client, step, wanted);
        if (drawn && wanted->index > 0 && i > 0 && output > chunk->first_output) {
            bool right = hash == client->hashes[token.position];
            simulation->accepted_drafts += right;
            simulation->rejected_drafts += !right;
        }
        batch->results[output++].token = simulation->last_drawn[chunk->slot] =
            drawn ? draw(hash, wanted->index) : wanted->target;
    }
}

static uint64_t blocks_of(const struct pages *pages, int group)
{
    uint64_t held = 0;
    for (int i = pages->first[group]; i < pages->end; i++)
        held |= (uint64_t)1 << pages->tables[group][i];
    return held;
}

/* Every block is either available, or in the table of a lease or of a sequence that has a slot. */
static void check_blocks(const struct simulation *simulation)
{
    const struct scheduler *scheduler = simulation->scheduler;
    for (int group = 0; group < scheduler->paging.limits.cache_groups; group++) {
        uint64_t held = 0;
        for (int i = 0; simulation->open_transfers > 0 && i < simulation->arrived; i++)
            held |= blocks_of(&simulation->clients[i].lent, group);
        for (int state = 0; state < SEQUENCE_STATES; state++) {
            const struct sequence *sequence;
            TAILQ_FOREACH (sequence, &scheduler->lists[state], in_list) {
                const struct pages *pages = &sequence->pages;
                assert_true(state >= SEQUENCE_RUNNING || pages->end == 0);
                held |= blocks_of(pages, group);
            }
        }
        assert_int_equal(__builtin_popcountll(held) +
                             blocks_available(scheduler->paging.groups[group]),
                         scheduler->paging.limits.blocks[group]);
    }
}

static void complete_oldest(struct simulation *simulation)
{
    scheduler_complete(simulation->scheduler, &simulation->batches[simulation->oldest]);
    simulation->oldest = (simulation->oldest + 1) % simulation->depth;
    simulation->in_flight--;
}

static void turn(struct simulation *simulation)
{
    struct scheduler *scheduler = simulation->scheduler;
    struct batch *batch =
        &simulation->batches[(simulation->oldest + simulation->in_flight) % simulation->depth];
    bool drained = simulation->in_flight == 0;
    const struct sequence *first = TAILQ_FIRST(&scheduler->lists[SEQUENCE_RUNNING]);
    first = first ? first : TAILQ_FIRST(&scheduler->lists[SEQUENCE_QUEUED]);

    bool filled = scheduler_schedule(scheduler, batch, roll(simulation, 80));
    assert_true(batch->step->token_count <= scheduler->paging.limits.tokens);
    simulation->late_steps += batch->step->is_steered_late;
    while (batch->step->is_steered_late && simulation->in_flight > 0)
        complete_oldest(simulation);
    rationing_steer(&(struct rationing){0}, batch);
    for (int i = 0; i < batch->step->chunk_count; i++)
        run_chunk(simulation, batch, i);
    simulation->in_flight += filled;

    /* Nobody starves: whoever is first moves on, and everybody comes to be first. Only a stream of
     * a later priority may go before it, or one that passed it during a transfer. */
    if (drained && first && simulation->open_transfers == 0) {
        assert_true(filled);
        const struct sequence *served = batch->sequences[0];
        const struct client *client = first->request.context;
        assert_true(served == first || served->request.priority != first->request.priority ||
                    (client->was_filled && served->known > served->request.prompt_length));
    }

    if (simulation->in_flight > 0 && (!filled || simulation->in_flight == simulation->depth))
        complete_oldest(simulation);
    check_blocks(simulation);
}

static void set_up(struct simulation *simulation)
{
    struct paging paging = {{.sequence_length = LENGTH, .block_size = BLOCK_SIZE}};
    struct step_limits *limits = &paging.limits;
    limits->sequences = 1 + roll(simulation, MAX_SEQUENCES);
    limits->tokens = limits->sequences + roll(simulation, roll(simulation, 2) ? 100 : 8);
    limits->cache_groups = 1 + roll(simulation, 3);
    limits->adapters = roll(simulation, ADAPTERS);
    invent_adapters(simulation->adapters);
    paging.prefix_caching = roll(simulation, 4) > 0;
    for (int group = 0; group < limits->cache_groups; group++) {
        paging.windows[group] = roll(simulation, 2) ? 1 + roll(simulation, 70) : 0;
        limits->blocks[group] = paging_blocks_needed(limits, paging.windows[group], LENGTH);
        limits->blocks[group] += roll(simulation, roll(simulation, 2) ? 40 : 3);
    }
    simulation->scheduler = scheduler_create(paging);
    simulation->prioritizes = roll(simulation, 3) == 0;
    simulation->depth = 1 + roll(simulation, MAX_IN_FLIGHT);
    simulation->scheduler->stages = roll(simulation, 3) == 0 ? simulation->depth : 1;
    simulation->scheduler->outside = (struct outside){lend, fill, forget, simulation};
    for (int i = 0; i < simulation->depth; i++)
        simulation->batches[i] = batch_create(limits);
}

struct coverage {
    uint64_t steps, preemptions, hits, aborts, accepted_drafts, rejected_drafts, transfers,
        late_steps;
};

static void simulate(uint64_t seed, struct coverage *coverage)
{
    struct simulation *simulation = memory_alloc(1, sizeof *simulation);
    simulation->random.key = seed;
    set_up(simulation);
    for (int turns = 0; simulation->finished < REQUESTS || simulation->in_flight > 0 ||
                        simulation->open_transfers > 0;
         turns++) {
        assert_true(turns < 10 * REQUESTS * LENGTH);
        disturb(simulation);
        turn(simulation);
    }

    struct engine_stats stats = scheduler_stats(simulation->scheduler);
    assert_int_equal(stats.blocks_used + stats.running + stats.waiting, 0);
    assert_int_equal(simulation->scheduler->free_slot_count,
                     simulation->scheduler->paging.limits.sequences);
    for (int i = 0; i < ADAPTERS; i++)
        assert_int_equal(simulation->adapters[i].holders, 1);
    coverage->transfers += simulation->transfers;
    coverage->late_steps += simulation->late_steps;
    coverage->steps += stats.steps;
    coverage->preemptions += stats.preemptions;
    coverage->hits += stats.prefix_cache_hits;
    coverage->accepted_drafts += simulation->accepted_drafts;
    coverage->rejected_drafts += simulation->rejected_drafts;
    for (int i = 0; i < REQUESTS; i++)
        coverage->aborts += simulation->clients[i].aborted;

    for (int i = 0; i < simulation->depth; i++)
        batch_free(&simulation->batches[i]);
    scheduler_free(simulation->scheduler);
    free(simulation);
}

static void no_block_is_lost_and_no_request_starves(void **state)
{
    uint64_t *seed = *state;
    struct coverage seen = {0};
    for (; *seed < SEEDS; ++*seed)
        simulate(*seed, &seen);
    print_message("%lu steps, %lu preemptions, %lu aborts, %lu cached tokens, %lu right and %lu "
                  "wrong drafts\n",
                  seen.steps, seen.preemptions, seen.aborts, seen.hits, seen.accepted_drafts,
                  seen.rejected_drafts);
    assert_true(seen.preemptions > SEEDS && seen.aborts > SEEDS && seen.hits > SEEDS);
    assert_true(seen.accepted_drafts > SEEDS && seen.rejected_drafts > SEEDS);
    assert_true(seen.transfers > SEEDS && seen.late_steps > SEEDS);
}

int main(int argc, char **argv)
{
    uint64_t seed = 0;
    if (argc > 1) {
        simulate(strtoull(argv[1], NULL, 10), &(struct coverage){0});
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(no_block_is_lost_and_no_request_starves, &seed),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    if (seed < SEEDS)
        print_error("the simulation failed with seed %lu\n", seed);
    return failures;
}
