/* Stacks, and the step from one to the next. A step descends from the top frames to the symbol. It
 * takes nodes from the last to the first, so each is taken once, with all the stacks under it. */
#include "text/grammar/stacks.h"

/* Of the allowance. */
enum {
    COST_OF_LOOKING = 1, /* at a frame or a part */
    COST_OF_SORTING = 6, /* for each frame */
    COST_OF_A_STACK = 6,
};

static const struct node *node_at(const struct stacks *stacks, int32_t node)
{
    return &stacks->program->nodes.items[node];
}

static stack add_stack(struct stacks *stacks, const struct frame *frames, size_t count)
{
    stacks->allowance -= COST_OF_A_STACK;
    stacks->frames_made += count;
    const stack added = interner_add(&stacks->sets, (struct words){&frames->node, 3 * count});
    if ((size_t)added < stacks->facts.count)
        return added;

    struct stack_facts facts = {0};
    for (size_t i = 0; i < count; i++) {
        const struct frame frame = frames[i];
        const struct stack_facts *below = &stacks->facts.items[frame.below];
        const bool is_bottom = frame.below == NO_STACK;
        facts.can_end |=
            is_bottom || (below->can_end && node_can_end(node_at(stacks, frame.node), frame.count));
        facts.size = (int32_t)MIN_OF((int64_t)facts.size + 1 + below->size, INT32_MAX);
    }
    array_push(&stacks->facts, facts);
    return added;
}

void stacks_init(struct stacks *stacks, const struct program *program)
{
    *stacks = (struct stacks){program};
    const struct frame bottom = {.below = NO_STACK};
    add_stack(stacks, &bottom, 0); /* NO_STACK */
    add_stack(stacks, &bottom, 1); /* EMPTY_STACK */
}

void stacks_free(struct stacks *stacks)
{
    for (size_t i = 0; i < stacks->facts.count; i++)
        free(stacks->facts.items[i].mask);
    interner_free(&stacks->sets);
    array_free(&stacks->facts);
    array_free(&stacks->agenda);
    array_free(&stacks->tops);
    array_free(&stacks->merged);
    array_free(&stacks->pending);
    array_free(&stacks->arrivals);
}

size_t stacks_bytes(const struct stacks *stacks)
{
    const size_t frames = stacks->agenda.capacity + stacks->tops.capacity + stacks->merged.capacity;
    return interner_bytes(&stacks->sets) + stacks->facts.capacity * sizeof *stacks->facts.items +
           stacks->mask_bytes + frames * sizeof(struct frame) +
           (stacks->pending.capacity + stacks->arrivals.capacity) * sizeof(stack);
}

static stack push_frame(struct stacks *stacks, int32_t node, int32_t count, stack below)
{
    return add_stack(stacks, &(struct frame){node, count, below}, 1);
}

/* False if the present search has been there. */
static bool visit(struct stacks *stacks, stack visited)
{
    uint64_t *last = &stacks->facts.items[visited].visit;
    const bool is_new = *last != stacks->visits;
    *last = stacks->visits;
    return is_new;
}

static int compare_frames(const void *left, const void *right)
{
    const struct frame *a = left, *b = right;
    if (a->node != b->node)
        return a->node - b->node;
    return a->below != b->below ? a->below - b->below : a->count - b->count;
}

/* Merges `later`, the next in order, into `frame` if one matches all that the other does. */
static bool absorb(const struct stacks *stacks, struct frame *frame, struct frame later)
{
    if (frame->node != later.node || frame->below != later.below)
        return false;
    const struct node *node = node_at(stacks, frame->node);
    if (node->most == UNBOUNDED)
        frame->count = later.count;
    return frame->count == later.count || frame->count >= node->least;
}

static stack unite(struct stacks *stacks, const int_array *parts)
{
    if (parts->count <= 1)
        return parts->count == 1 ? parts->items[0] : NO_STACK;

    frame_list *merged = &stacks->merged;
    merged->count = 0;
    stacks->visits++;
    for (size_t i = 0; i < parts->count && stacks->allowance >= 0; i++) {
        if (!visit(stacks, parts->items[i]))
            continue;
        const struct frames frames = stacks_frames(stacks, parts->items[i]);
        for (size_t j = 0; j < frames.count; j++)
            array_push(merged, frames.items[j]);
        stacks->allowance -= (int64_t)frames.count * COST_OF_SORTING;
    }
    if (stacks->allowance < 0)
        return EMPTY_STACK; /* any will do, since the step has failed */

    qsort(merged->items, merged->count, sizeof *merged->items, compare_frames);
    size_t count = 1;
    for (size_t i = 1; i < merged->count; i++) {
        if (!absorb(stacks, &merged->items[count - 1], merged->items[i]))
            merged->items[count++] = merged->items[i];
    }
    return add_stack(stacks, merged->items, count);
}

/* "x* x*" is "x*", so such a loop may be taken off the top of a stack on which it is pushed again.
 * Without this, "e = e + e" would keep a stack for each operator so far. */
static stack strip(struct stacks *stacks, stack from, int32_t loop)
{
    const struct frames frames = stacks_frames(stacks, from);
    stacks->allowance -= (int64_t)frames.count * COST_OF_LOOKING;
    stacks->pending.count = stacks->merged.count = 0;
    for (size_t i = 0; i < frames.count; i++) {
        if (frames.items[i].node == loop)
            array_push(&stacks->pending, frames.items[i].below);
        else
            array_push(&stacks->merged, frames.items[i]);
    }
    if (stacks->pending.count == 0)
        return from;
    if (stacks->merged.count > 0)
        array_push(&stacks->pending, add_stack(stacks, stacks->merged.items, stacks->merged.count));
    return unite(stacks, &stacks->pending);
}

/* A run of free text gets a frame of its own at once, and so has one stack from its start. */
static stack push(struct stacks *stacks, int32_t node, stack below)
{
    const struct node *top = node_at(stacks, node);
    if (top->kind == NODE_REPEAT && top->least == 0 && top->most == UNBOUNDED)
        below = strip(stacks, below, node);
    if (top->kind != NODE_SEQUENCE || node_at(stacks, top->sequence.head)->sweep == 0)
        return push_frame(stacks, node, 0, below);
    below = push_frame(stacks, top->sequence.tail, 0, below);
    return push_frame(stacks, top->sequence.head, 0, below);
}

/* What is left of a repeat or an automaton after it has counted one more. */
static stack push_counted(struct stacks *stacks, int32_t node, int32_t count, stack below)
{
    const struct node *top = node_at(stacks, node);
    if (top->most == UNBOUNDED)
        return push_frame(stacks, node, count < top->least ? count + 1 : count, below);
    return count + 1 < top->most ? push_frame(stacks, node, count + 1, below) : below;
}

stack stacks_start(struct stacks *stacks)
{
    return push(stacks, stacks->program->root, EMPTY_STACK);
}

stack stacks_blur(struct stacks *stacks, stack of, size_t horizon)
{
    const struct frames frames = stacks_frames(stacks, of);
    stacks->merged.count = 0;
    for (size_t i = 0; i < frames.count; i++) {
        struct frame frame = frames.items[i];
        const struct node *node = node_at(stacks, frame.node);
        if (frame.count > node->least &&
            (size_t)program_room(stacks->program, node, frame.count) > horizon)
            frame.count = node->least;
        array_push(&stacks->merged, frame);
    }
    return add_stack(stacks, stacks->merged.items, frames.count);
}

struct frames stacks_tops(struct stacks *stacks, stack of)
{
    stacks->tops.count = stacks->pending.count = 0;
    stacks->visits++;
    array_push(&stacks->pending, of);
    while (stacks->pending.count > 0 && stacks->allowance >= 0) {
        const struct frames frames =
            stacks_frames(stacks, stacks->pending.items[--stacks->pending.count]);
        for (size_t i = 0; i < frames.count; i++) {
            const struct frame frame = frames.items[i];
            array_push(&stacks->tops, frame);
            if (node_can_end(node_at(stacks, frame.node), frame.count) &&
                visit(stacks, frame.below))
                array_push(&stacks->pending, frame.below);
        }
        stacks->allowance -= (int64_t)frames.count * COST_OF_LOOKING;
    }
    return (struct frames){stacks->tops.items, stacks->tops.count};
}

/* The agenda is a heap of the frames that the step has yet to descend into. */
static bool is_sooner(struct frame a, struct frame b)
{
    return a.node != b.node ? a.node > b.node : a.count > b.count;
}

static void schedule(struct stacks *stacks, struct frame frame)
{
    frame_list *heap = &stacks->agenda;
    stacks->allowance -= COST_OF_SORTING;
    array_push(heap, frame);
    size_t at = heap->count - 1;
    for (; at > 0 && is_sooner(frame, heap->items[(at - 1) / 2]); at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = frame;
}

static struct frame take_soonest(frame_list *heap)
{
    const struct frame soonest = heap->items[0], last = heap->items[--heap->count];
    size_t at = 0;
    for (size_t child = 1; child < heap->count; child = 2 * at + 1) {
        child += child + 1 < heap->count && is_sooner(heap->items[child + 1], heap->items[child]);
        if (!is_sooner(heap->items[child], last))
            break;
        heap->items[at] = heap->items[child];
        at = child;
    }
    heap->items[at] = last;
    return soonest;
}

/* The soonest frame, on top of all the stacks with which it was scheduled. */
static struct frame take_merged(struct stacks *stacks)
{
    struct frame frame = take_soonest(&stacks->agenda);
    stacks->pending.count = 0;
    array_push(&stacks->pending, frame.below);
    while (stacks->agenda.count > 0 && !is_sooner(frame, stacks->agenda.items[0]))
        array_push(&stacks->pending, take_soonest(&stacks->agenda).below);
    frame.below = unite(stacks, &stacks->pending);
    return frame;
}

struct step {
    struct stacks *stacks;
    int symbol;
    struct symbols alike; /* those for which every test so far would have come out the same */
};

static bool can_begin(struct step *step, int32_t node)
{
    const struct symbols *first = program_first(step->stacks->program, node);
    const bool can = symbols_have(first, step->symbol);
    const uint32_t flip = can ? 0 : UINT32_MAX;
    for (int i = 0; i < SYMBOL_WORDS; i++)
        step->alike.words[i] &= first->words[i] ^ flip;
    step->stacks->allowance -= COST_OF_LOOKING;
    return can;
}

/* For a node that can begin with the symbol. */
static void enter(struct stacks *stacks, int32_t node, int32_t count, stack below)
{
    if (node_at(stacks, node)->kind == NODE_SYMBOL)
        array_push(&stacks->arrivals, below);
    else
        schedule(stacks, (struct frame){node, count, below});
}

static void descend_state(struct step *step, struct frame frame)
{
    struct stacks *stacks = step->stacks;
    const struct node *node = node_at(stacks, frame.node);
    const struct automaton *automaton =
        &stacks->program->machines.items[node->state.machine].automaton;
    struct journey rest = {
        .least = MAX_OF(node->least - frame.count - 1, 0),
        .most = node->most == UNBOUNDED ? UNBOUNDED : node->most - frame.count - 1,
    };
    const int32_t end = automaton->ends.items[node->state.number];
    for (int32_t move = automaton_first_move(automaton, node->state.number); move < end; move++) {
        rest.state = automaton->targets.items[move];
        const int32_t label = automaton->labels.items[move];
        if (!can_begin(step, label) || !automaton_can_finish(automaton, rest))
            continue;
        const int32_t target = frame.node - node->state.number + rest.state;
        enter(stacks, label, 0, push_counted(stacks, target, frame.count, frame.below));
    }
}

static void descend(struct step *step, struct frame frame)
{
    struct stacks *stacks = step->stacks;
    const struct node *node = node_at(stacks, frame.node);
    switch (node->kind) {
    case NODE_CHOICE:
        for (int32_t i = 0; i < node->choice.count; i++) {
            const int32_t part = stacks->program->parts.items[node->choice.start + i];
            if (can_begin(step, part))
                enter(stacks, part, 0, frame.below);
        }
        break;
    case NODE_SEQUENCE:
        if (can_begin(step, node->sequence.head))
            enter(stacks, node->sequence.head, 0, push(stacks, node->sequence.tail, frame.below));
        if (node_can_end(node_at(stacks, node->sequence.head), 0) &&
            can_begin(step, node->sequence.tail))
            enter(stacks, node->sequence.tail, 0, frame.below);
        break;
    case NODE_REPEAT:
        enter(stacks, node->repeat.part, 0,
              push_counted(stacks, frame.node, frame.count, frame.below));
        break;
    default:
        descend_state(step, frame);
    }
}

stack stacks_step(struct stacks *stacks, stack from, int symbol, struct symbols *alike)
{
    struct step step = {stacks, symbol};
    memset(&step.alike, 0xFF, sizeof step.alike);
    stacks->agenda.count = stacks->arrivals.count = 0;

    const struct frames tops = stacks_tops(stacks, from);
    for (size_t i = 0; i < tops.count; i++) {
        if (can_begin(&step, tops.items[i].node))
            enter(stacks, tops.items[i].node, tops.items[i].count, tops.items[i].below);
    }
    while (stacks->agenda.count > 0 && stacks->allowance >= 0)
        descend(&step, take_merged(stacks));

    const stack next = unite(stacks, &stacks->arrivals);
    *alike = step.alike;
    return stacks->allowance >= 0 ? next : NO_STACK;
}

/* A stack has a larger number than those below it. Renumbering keeps the order. */
void stacks_forget(struct stacks *stacks, stack *const *kept, size_t count)
{
    struct stacks old = *stacks;
    bool *is_needed = memory_alloc(old.facts.count, sizeof *is_needed);
    for (size_t i = 0; i < count; i++)
        is_needed[*kept[i]] = true;
    for (stack at = (stack)old.facts.count - 1; at > EMPTY_STACK; at--) {
        const struct frames frames = stacks_frames(&old, at);
        for (size_t i = 0; is_needed[at] && i < frames.count; i++)
            is_needed[frames.items[i].below] = true;
    }

    stacks_init(stacks, old.program);
    stack *renumbered = memory_alloc(old.facts.count, sizeof *renumbered);
    renumbered[EMPTY_STACK] = EMPTY_STACK;
    for (stack at = EMPTY_STACK + 1; (size_t)at < old.facts.count; at++) {
        if (!is_needed[at])
            continue;
        const struct frames frames = stacks_frames(&old, at);
        stacks->merged.count = 0;
        for (size_t i = 0; i < frames.count; i++) {
            array_push(&stacks->merged, frames.items[i]);
            array_last(&stacks->merged).below = renumbered[frames.items[i].below];
        }
        renumbered[at] = add_stack(stacks, stacks->merged.items, frames.count);
    }
    for (size_t i = 0; i < count; i++)
        *kept[i] = renumbered[*kept[i]];
    free(renumbered);
    free(is_needed);
    stacks_free(&old);
}
