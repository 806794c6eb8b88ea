/* Compiles phrases to nodes, and works out what each can begin with. */
#include "text/grammar/program.h"

#include "text/grammar/book.h"
#include "text/grammar/characters.h"
#include "text/grammar/recursion.h"

struct compiler {
    struct program *program;
    struct phrasebook *book;
    const struct lexicon *lexicon;
    int32_t *places; /* [phrases]: the node of each */
    phrase scripts;
    int marker_count;
};

static struct node *node_of(const struct compiler *compiler, phrase of)
{
    return &compiler->program->nodes.items[compiler->places[of]];
}

static int32_t add_set(struct program *program, const struct symbols *set)
{
    return interner_add(&program->sets, (struct words){(const int32_t *)set->words, SYMBOL_WORDS});
}

/* How many slices have only characters that begin with one of `first`. */
static int slices_within(const struct lexicon *lexicon, const struct symbols *first,
                         bool has_scripts)
{
    const int most = has_scripts ? SLICES : SLICE_WITH_SCRIPTS;
    int count = 0;
    while (count < most && symbols_include(first, &lexicon->slices[count].ascii))
        count++;
    return count;
}

/* How many slices have no character that begins with one of `first`. */
static int slices_apart(const struct lexicon *lexicon, const struct symbols *first)
{
    int count = 0;
    while (count < SLICES && !symbols_meet(first, &lexicon->slices[count].starts))
        count++;
    return count;
}

int32_t program_room(const struct program *program, const struct node *node, int32_t count)
{
    const int32_t most = node->most == UNBOUNDED ? NEVER : node->most;
    int32_t reserve = 0; /* what may be needed afterwards, to come to an end */
    if (node->kind == NODE_STATE) {
        const struct machine *machine = &program->machines.items[node->state.machine];
        reserve = count < node->least ? machine->worst_excess : machine->longest_distance;
        if (count < node->least && reserve > most - node->least)
            return 0;
    }
    return MAX_OF(most - count - reserve, 0);
}

/* Lets `node` begin as `part` does. */
static void begin_with(struct compiler *compiler, struct node *node, phrase part)
{
    struct program *program = compiler->program;
    const struct node *begun = node_of(compiler, part);
    const int sweep = program_sweep(program, begun, 0);
    node->sweep = MAX_OF(node->sweep, sweep);
    if (node->first == 0 || node->first == begun->first) {
        node->first = begun->first;
        return;
    }
    struct symbols first = *program_set(program, node->first);
    symbols_add_all(&first, program_set(program, begun->first));
    node->first = add_set(program, &first);
}

static void compile_choice(struct compiler *compiler, struct node *node, struct words parts)
{
    struct program *program = compiler->program;
    node->kind = NODE_CHOICE;
    node->choice.start = (int32_t)program->parts.count;
    node->choice.count = (int32_t)parts.count;
    node->is_single = true;
    for (size_t i = 0; i < parts.count; i++) {
        array_push(&program->parts, compiler->places[parts.items[i]]);
        begin_with(compiler, node, parts.items[i]);
        node->is_single &= node_of(compiler, parts.items[i])->is_single;
        node->has_scripts |= node_of(compiler, parts.items[i])->has_scripts;
    }
}

/* The tail may have no node yet, so it stays a phrase until all have. */
static void compile_sequence(struct compiler *compiler, struct node *node, phrase head, phrase tail)
{
    node->kind = NODE_SEQUENCE;
    node->sequence.head = compiler->places[head];
    node->sequence.tail = tail;
    begin_with(compiler, node, head);
    if (book_facts(compiler->book, head)->is_nullable)
        begin_with(compiler, node, tail);
    const struct symbols *first = program_set(compiler->program, node->first);
    node->is_single = !symbols_meet(first, &compiler->lexicon->slices[SLICES - 1].starts);
}

static void compile_repeat(struct compiler *compiler, struct node *node, const int32_t *arguments)
{
    const struct node *part = node_of(compiler, arguments[0]);
    node->kind = NODE_REPEAT;
    node->repeat.part = compiler->places[arguments[0]];
    node->least = node->is_nullable ? 0 : arguments[1];
    node->most = arguments[2];
    node->first = part->first;
    if (part->is_single)
        node->sweep = slices_within(compiler->lexicon, program_set(compiler->program, part->first),
                                    part->has_scripts);
    else
        node->sweep = program_sweep(compiler->program, part, 0);
}

static bool is_spelled(struct str bytes, struct words spelling)
{
    size_t same = 0;
    while (same < MIN_OF(bytes.size, spelling.count) &&
           (uint8_t)bytes.data[same] == spelling.items[same])
        same++;
    return same == bytes.size && same == spelling.count;
}

static void compile_special(struct compiler *compiler, struct node *node, struct words spelling)
{
    const struct lexicon *lexicon = compiler->lexicon;
    const int symbol = BYTES + compiler->marker_count;
    struct symbols first = {0};
    phrasebook_spend(compiler->book, lexicon->specials.count / 32);
    for (size_t i = 0; i < lexicon->specials.count; i++) {
        const int32_t token = lexicon->specials.items[i];
        if (!is_spelled(lexicon_bytes(lexicon, token), spelling))
            continue;
        if (symbol == BYTES + MAX_MARKERS) {
            error_set(compiler->book->error, ERROR_INVALID,
                      "the grammar names more special tokens than the limit of %d", MAX_MARKERS);
            break;
        }
        symbols_add(&first, symbol);
        array_push(&compiler->program->markers, (struct marker){token, symbol});
        compiler->marker_count = symbol - BYTES + 1;
    }
    node->kind = NODE_SYMBOL;
    node->first = add_set(compiler->program, &first);
}

static struct machine machine_of(const struct compiler *compiler, const struct automaton *automaton)
{
    struct machine machine = {automaton_copy(automaton)};
    for (size_t i = 0; i < automaton->labels.count; i++)
        machine.automaton.labels.items[i] = compiler->places[automaton->labels.items[i]];

    const size_t states = automaton->accepts.count;
    const int32_t *excess = automaton->excess.items;
    for (size_t i = 0; i < automaton->excess.count; i++) {
        if (excess[i % states] == NEVER)
            continue;
        machine.worst_excess = MAX_OF(machine.worst_excess, excess[i]);
        if (i < states)
            machine.longest_distance = machine.worst_excess;
    }
    return machine;
}

/* Fills in a state's `first`, and its `sweep` as far as one character goes. */
static void describe_state(struct compiler *compiler, const struct automaton *automaton,
                           struct node *node)
{
    struct program *program = compiler->program;
    struct symbols first = {0}, high_bytes = {0};
    bool has_scripts = false;
    const int32_t end = automaton->ends.items[node->state.number];
    for (int32_t move = automaton_first_move(automaton, node->state.number); move < end; move++) {
        const struct node *label = &program->nodes.items[automaton->labels.items[move]];
        symbols_add_all(&first, program_set(program, label->first));
        has_scripts |= label->has_scripts;
    }
    if (automaton->reads == READS_BYTES) {
        symbols_add_range(&high_bytes, 0x80, 0xFF);
        has_scripts = symbols_include(&first, &high_bytes);
    }
    node->first = add_set(program, &first);
    node->sweep = slices_within(compiler->lexicon, &first, has_scripts);
}

/* A state sweeps a slice only if those to which the slice's characters lead do so too. Each round
 * looks at least one move further ahead, and no token takes more moves than it has bytes. */
static void limit_sweeps(struct compiler *compiler, const struct automaton *automaton,
                         struct node *states)
{
    const struct program *program = compiler->program;
    bool has_changed = true;
    for (int round = 1; round < SLICE_LONGEST && has_changed; round++) {
        has_changed = false;
        phrasebook_spend(compiler->book, automaton->targets.count / 32);
        for (int32_t state = 0, move = 0; (size_t)state < automaton->accepts.count; state++) {
            for (; move < automaton->ends.items[state]; move++) {
                const int beyond = states[automaton->targets.items[move]].sweep;
                if (beyond >= states[state].sweep)
                    continue;
                const struct symbols *first = program_first(program, automaton->labels.items[move]);
                const int apart = slices_apart(compiler->lexicon, first);
                if (apart < states[state].sweep) {
                    states[state].sweep = MAX_OF(apart, beyond);
                    has_changed = true;
                }
            }
        }
    }
}

/* Returns the node of the journey's state. */
static int32_t compile_automaton(struct compiler *compiler, struct journey journey)
{
    struct program *program = compiler->program;
    const struct automaton *original = &compiler->book->automata.items[journey.automaton];
    if (!phrasebook_spend(compiler->book, automaton_bytes(original) / 32))
        return 0;
    array_push(&program->machines, machine_of(compiler, original));
    const struct automaton *automaton = &array_last(&program->machines).automaton;

    const int32_t base = (int32_t)program->nodes.count;
    for (int32_t state = 0; (size_t)state < automaton->accepts.count; state++) {
        struct node node = {NODE_STATE, automaton->accepts.items[state], .least = journey.least,
                            .most = journey.most,
                            .state = {(int32_t)program->machines.count - 1, state}};
        describe_state(compiler, automaton, &node);
        array_push(&program->nodes, node);
    }
    limit_sweeps(compiler, automaton, program->nodes.items + base);
    return base + journey.state;
}

/* A set of characters is the node of its bytes, of which more is then known. */
static int32_t compile_character(struct compiler *compiler, phrase set)
{
    struct phrasebook *book = compiler->book;
    const phrase bytes = book_facts(book, set)->body;
    struct node *node = node_of(compiler, bytes);
    node->is_single = true;
    if (book_argument(book, set, 0) == script_ranges[0].first)
        node->has_scripts = characters_except(book, compiler->scripts, set) == NO_TEXT;
    return compiler->places[bytes];
}

/* Returns its node. */
static int32_t compile_phrase(struct compiler *compiler, phrase compiled)
{
    const struct phrase_facts *facts = book_facts(compiler->book, compiled);
    const struct words arguments = book_arguments(compiler->book, compiled);
    struct node node = {.is_nullable = facts->is_nullable, .most = UNBOUNDED};
    switch (book_kind(compiler->book, compiled)) {
    case PHRASE_RULE:
        return compiler->places[facts->body];
    case PHRASE_CHARACTER:
        return compile_character(compiler, compiled);
    case PHRASE_AUTOMATON:
        return compile_automaton(compiler, book_journey(compiler->book, compiled));
    case PHRASE_CHOICE:
    case PHRASE_EMPTY:
    case PHRASE_NONEMPTY:
        compile_choice(compiler, &node, arguments);
        break;
    case PHRASE_SEQUENCE:
        compile_sequence(compiler, &node, arguments.items[0], arguments.items[1]);
        break;
    case PHRASE_REPEAT:
        compile_repeat(compiler, &node, arguments.items);
        break;
    case PHRASE_BYTE:
        node.kind = NODE_SYMBOL;
        node.first = interner_add(&compiler->program->sets, arguments);
        break;
    case PHRASE_SPECIAL:
        compile_special(compiler, &node, arguments);
        break;
    }
    array_push(&compiler->program->nodes, node);
    return (int32_t)compiler->program->nodes.count - 1;
}

bool program_compile(struct program *program, struct phrasebook *book, phrase root,
                     const struct lexicon *lexicon)
{
    if (book_failed(book))
        return false;
    recursion_settle(book);
    if (!book_facts(book, root)->is_productive)
        return error_fail(book->error, ERROR_INVALID, "no text can match the grammar");
    phrase_list order = {0};
    recursion_order(book, root, &order);

    struct compiler compiler = {program, book, lexicon};
    compiler.scripts = phrase_character(book, script_ranges, COUNT_OF(script_ranges));
    compiler.places = memory_alloc(book->facts.count, sizeof *compiler.places);
    add_set(program, &(struct symbols){0});
    array_push(&program->nodes, (struct node){NODE_CHOICE, .is_single = true, .most = UNBOUNDED});
    for (size_t i = 0; i < order.count && !book_failed(book); i++)
        compiler.places[order.items[i]] = compile_phrase(&compiler, order.items[i]);

    for (size_t i = 0; i < program->nodes.count; i++) {
        struct node *node = &program->nodes.items[i];
        if (node->kind == NODE_SEQUENCE)
            node->sequence.tail = compiler.places[node->sequence.tail];
    }
    program->root = compiler.places[root];
    free(compiler.places);
    array_free(&order);
    return !book_failed(book);
}

size_t program_bytes(const struct program *program)
{
    size_t bytes = program->nodes.capacity * sizeof *program->nodes.items +
                   program->parts.capacity * sizeof *program->parts.items +
                   interner_bytes(&program->sets);
    for (size_t i = 0; i < program->machines.count; i++)
        bytes += automaton_bytes(&program->machines.items[i].automaton);
    return bytes;
}

void program_free(struct program *program)
{
    for (size_t i = 0; i < program->machines.count; i++)
        automaton_free(&program->machines.items[i].automaton);
    array_free(&program->machines);
    array_free(&program->nodes);
    array_free(&program->parts);
    array_free(&program->markers);
    interner_free(&program->sets);
}
