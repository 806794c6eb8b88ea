/* Automata: how far each state is from an end, and the automaton that avoids a text. */
#include "text/grammar/automaton.h"

#include "text/grammar/book.h"

void automaton_add_move(struct automaton *automaton, phrase label, int32_t target)
{
    array_push(&automaton->labels, label);
    array_push(&automaton->targets, target);
}

void automaton_add_state(struct automaton *automaton, bool accepts)
{
    array_push(&automaton->accepts, accepts);
    array_push(&automaton->ends, (int32_t)automaton->targets.count);
}

/* Fills row 0 of `excess`, by a search backward from the accepting states. */
static void measure_distances(struct automaton *automaton)
{
    const size_t states = automaton->accepts.count;
    struct arrival {
        int32_t source, earlier; /* the arrivals at a state are a list, which ends with 0 */
    } *arrivals = memory_alloc(automaton->targets.count + 1, sizeof *arrivals);
    int32_t *latest = memory_alloc(states, sizeof *latest);
    int_array queue = {0};

    for (int32_t state = 0, move = 0; (size_t)state < states; state++) {
        for (; move < automaton->ends.items[state]; move++) {
            const int32_t target = automaton->targets.items[move];
            arrivals[move + 1] = (struct arrival){state, latest[target]};
            latest[target] = move + 1;
        }
        array_push(&automaton->excess, automaton->accepts.items[state] ? 0 : NEVER);
        if (automaton->accepts.items[state])
            array_push(&queue, state);
    }

    int32_t *distances = automaton->excess.items;
    for (size_t i = 0; i < queue.count; i++) {
        const int32_t state = queue.items[i];
        for (int32_t at = latest[state]; at; at = arrivals[at].earlier) {
            if (distances[arrivals[at].source] == NEVER) {
                distances[arrivals[at].source] = distances[state] + 1;
                array_push(&queue, arrivals[at].source);
            }
        }
    }
    array_free(&queue);
    free(latest);
    free(arrivals);
}

static void drop_dead_ends(struct automaton *automaton)
{
    int32_t kept = 0, move = 0;
    for (size_t state = 0; state < automaton->accepts.count; state++) {
        for (; move < automaton->ends.items[state]; move++) {
            if (automaton->excess.items[automaton->targets.items[move]] == NEVER)
                continue;
            automaton->labels.items[kept] = automaton->labels.items[move];
            automaton->targets.items[kept++] = automaton->targets.items[move];
        }
        automaton->ends.items[state] = kept;
    }
    automaton->labels.count = automaton->targets.count = kept;
}

int32_t automaton_finish(struct phrasebook *book, struct automaton *automaton)
{
    if (!book_failed(book)) {
        measure_distances(automaton);
        drop_dead_ends(automaton);
    }
    array_push(&book->automata, *automaton);
    return (int32_t)book->automata.count - 1;
}

static void add_row(struct automaton *automaton)
{
    const size_t states = automaton->accepts.count;
    array_reserve(&automaton->excess, automaton->excess.count + states);
    int32_t *row = automaton->excess.items + automaton->excess.count;
    const int32_t *before = row - states;

    for (int32_t state = 0, move = 0; (size_t)state < states; state++) {
        row[state] = NEVER;
        for (; move < automaton->ends.items[state]; move++)
            row[state] = MIN_OF(row[state], before[automaton->targets.items[move]]);
    }
    automaton->has_all_rows = memcmp(row, before, states * sizeof *row) == 0;
    if (!automaton->has_all_rows)
        automaton->excess.count += states;
}

bool automaton_can_finish(const struct automaton *automaton, struct journey journey)
{
    const size_t states = automaton->accepts.count;
    const size_t row = MIN_OF(journey.least * states, automaton->excess.count - states);
    const int32_t excess = automaton->excess.items[row + journey.state];
    return excess != NEVER && (journey.most == UNBOUNDED || excess <= journey.most - journey.least);
}

phrase automaton_phrase(struct phrasebook *book, struct journey journey)
{
    struct automaton *automaton = &book->automata.items[journey.automaton];
    const size_t states = automaton->accepts.count;
    while (!automaton->has_all_rows && automaton->excess.count <= journey.least * states &&
           phrasebook_spend(book, 1 + (states + automaton->targets.count) / 4))
        add_row(automaton);

    if (book_failed(book) || !automaton_can_finish(automaton, journey))
        return NO_TEXT;
    if (journey.most == 0)
        return EMPTY_TEXT;
    return book_add(book, PHRASE_AUTOMATON,
                    WORDS(journey.automaton, journey.state, journey.least, journey.most));
}

/* Adds a state with a move for each different one of `targets`, but for `forbidden`. */
static void add_byte_state(struct phrasebook *book, struct automaton *automaton,
                           const int32_t *targets, int32_t forbidden)
{
    struct symbols seen = {0};
    for (int first = 0; first < BYTES; first++) {
        if (symbols_have(&seen, first) || targets[first] == forbidden)
            continue;
        struct symbols bytes = {0};
        for (int byte = first; byte < BYTES; byte++) {
            if (targets[byte] == targets[first])
                symbols_add(&bytes, byte);
        }
        symbols_add_all(&seen, &bytes);
        automaton_add_move(automaton, book_byte(book, &bytes), targets[first]);
    }
    automaton_add_state(automaton, true);
}

/* Knuth, Morris and Pratt's automaton: in state k, the last k bytes begin the text. */
phrase phrase_without(struct phrasebook *book, struct str text)
{
    if (text.size == 0 || !phrasebook_spend(book, 32 * text.size))
        return NO_TEXT;

    struct automaton automaton = {.reads = READS_BYTES};
    int32_t(*targets)[BYTES] = memory_alloc(text.size, sizeof *targets);
    for (int32_t state = 0, fallback = 0; (size_t)state < text.size; state++) {
        const uint8_t byte = text.data[state];
        memmove(targets[state], targets[fallback], sizeof *targets);
        fallback = targets[state][byte];
        targets[state][byte] = state + 1;
        add_byte_state(book, &automaton, targets[state], (int32_t)text.size);
    }
    free(targets);
    const int32_t number = automaton_finish(book, &automaton);
    return automaton_phrase(book, (struct journey){number, .most = UNBOUNDED});
}

struct automaton automaton_copy(const struct automaton *automaton)
{
    struct automaton copy = {.reads = automaton->reads, .has_all_rows = automaton->has_all_rows};
    for (int32_t state = 0, move = 0; (size_t)state < automaton->accepts.count; state++) {
        for (; move < automaton->ends.items[state]; move++)
            automaton_add_move(&copy, automaton->labels.items[move],
                               automaton->targets.items[move]);
        automaton_add_state(&copy, automaton->accepts.items[state]);
    }
    for (size_t i = 0; i < automaton->excess.count; i++)
        array_push(&copy.excess, automaton->excess.items[i]);
    return copy;
}

size_t automaton_bytes(const struct automaton *automaton)
{
    const size_t words = automaton->ends.capacity + automaton->labels.capacity +
                         automaton->targets.capacity + automaton->excess.capacity;
    return sizeof *automaton + automaton->accepts.capacity + words * sizeof(int32_t);
}

void automaton_free(struct automaton *automaton)
{
    array_free(&automaton->accepts);
    array_free(&automaton->ends);
    array_free(&automaton->labels);
    array_free(&automaton->targets);
    array_free(&automaton->excess);
}
