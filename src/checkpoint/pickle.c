/* The stack machine of Python's pickle module, with the instructions that state dicts need. */
#include "checkpoint/pickle.h"

#include <errno.h>

#include "base/array.h"
#include "base/machine.h"

enum {
    MAX_SIZE = 64 << 20,
    MAX_INSTRUCTIONS = 1 << 22,  /* a tensor takes about 30 */
    BYTES_PER_INSTRUCTION = 128, /* of memory */
    MAX_GLOBAL_PART = 200,
    MAX_PROTOCOL = 5,
};

enum opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

struct machine {
    struct pickle_source source;
    struct arena *arena;
    struct error *error;
    uint64_t position;
    size_t instructions;
    ARRAY(struct pickle_value *) stack, memo;
    ARRAY(size_t) marks; /* heights of the stack */
};

static bool damaged(struct machine *machine)
{
    return error_fail(machine->error, ERROR_MALFORMED, "its pickle is damaged before byte %zu",
                      (size_t)machine->position);
}

static bool has_room(struct machine *machine, uint64_t size)
{
    if (size > machine->source.size - machine->position)
        return error_fail(machine->error, ERROR_MALFORMED, "its pickle is truncated");
    return machine->position + size <= MAX_SIZE ||
           error_fail(machine->error, ERROR_TOO_LARGE, "its pickle is larger than 64 MiB");
}

static bool read_bytes(struct machine *machine, void *to, size_t size)
{
    if (!has_room(machine, size))
        return false;
    machine->position += size;
    if (fread(to, 1, size, machine->source.file) == size)
        return true;
    if (ferror(machine->source.file))
        return error_fail(machine->error, ERROR_SYSTEM, "%s", strerror(errno));
    return error_fail(machine->error, ERROR_MALFORMED, "its pickle is truncated");
}

/* The number of up to 8 bytes that follows an opcode. */
static bool read_operand(struct machine *machine, size_t size, uint64_t *operand)
{
    char bytes[8];
    if (!read_bytes(machine, bytes, size))
        return false;
    *operand = str_read_little_endian(bytes, size);
    return true;
}

static struct pickle_value *push(struct machine *machine, struct pickle_value value)
{
    struct pickle_value *copy = arena_alloc(machine->arena, 1, sizeof *copy);
    *copy = value;
    array_push(&machine->stack, copy);
    return copy;
}

static bool push_empty(struct machine *machine, enum pickle_kind kind)
{
    return push(machine, (struct pickle_value){kind});
}

static bool push_integer(struct machine *machine, int64_t integer)
{
    return push(machine, (struct pickle_value){PICKLE_INTEGER, integer});
}

static bool push_bytes(struct machine *machine, enum pickle_kind kind, uint64_t size)
{
    if (!has_room(machine, size) || !machine_check_room(size, machine->error))
        return false;
    char *bytes = arena_alloc(machine->arena, size + 1, 1);
    push(machine, (struct pickle_value){kind, .text = {bytes, size}});
    return read_bytes(machine, bytes, size);
}

/* In two's complement. */
static bool push_long(struct machine *machine, uint64_t size)
{
    if (size > sizeof(int64_t))
        return push_bytes(machine, PICKLE_NUMBER, size);
    uint64_t bits;
    if (!read_operand(machine, size, &bits))
        return false;
    if (size > 0 && size < sizeof bits && bits >> (8 * size - 1))
        bits |= UINT64_MAX << 8 * size;
    return push_integer(machine, (int64_t)bits);
}

/* The top `count` values, which must all lie above the last mark. NULL if they do not. */
static struct pickle_value **peek(struct machine *machine, size_t count)
{
    const size_t floor = machine->marks.count ? array_last(&machine->marks) : 0;
    if (count <= machine->stack.count - floor)
        return machine->stack.items + machine->stack.count - count;
    damaged(machine);
    return NULL;
}

/* Removes the last mark, and counts the values above it. More than the stack has if none is set. */
static size_t pop_mark(struct machine *machine)
{
    if (machine->marks.count == 0)
        return machine->stack.count + 1;
    return machine->stack.count - machine->marks.items[--machine->marks.count];
}

/* Moves the top `count` values to the end of `container`. */
static void move_items(struct machine *machine, struct pickle_value *container, size_t count)
{
    if (container->count + count > container->capacity) {
        container->capacity = MAX_OF(container->count + count, 2 * container->capacity);
        const struct pickle_value **items =
            arena_alloc(machine->arena, container->capacity, sizeof *items);
        for (size_t i = 0; i < container->count; i++)
            items[i] = container->items[i];
        container->items = items;
    }
    machine->stack.count -= count;
    for (size_t i = 0; i < count; i++)
        container->items[container->count++] = machine->stack.items[machine->stack.count + i];
}

static bool make_tuple(struct machine *machine, size_t count)
{
    if (!peek(machine, count))
        return false;
    struct pickle_value tuple = {PICKLE_TUPLE};
    move_items(machine, &tuple, count);
    return push(machine, tuple);
}

/* The top `count` values go into the list or the dict below them. */
static bool extend(struct machine *machine, enum pickle_kind kind, size_t count)
{
    struct pickle_value **top = peek(machine, count + 1);
    if (!top)
        return false;
    const enum pickle_kind found = top[0]->kind == PICKLE_CALL ? PICKLE_DICT : top[0]->kind;
    if (found != kind || (kind == PICKLE_DICT && count % 2 != 0))
        return damaged(machine);
    move_items(machine, top[0], count);
    return true;
}

/* Python numbers the entries in order, so no index can be above the count of instructions. */
static bool remember(struct machine *machine, uint64_t index)
{
    struct pickle_value **top = peek(machine, 1);
    if (!top || index > machine->instructions)
        return damaged(machine);
    while (machine->memo.count <= index)
        array_push(&machine->memo, NULL);
    machine->memo.items[index] = top[0];
    return true;
}

static bool recall(struct machine *machine, uint64_t index)
{
    if (index >= machine->memo.count || !machine->memo.items[index])
        return damaged(machine);
    array_push(&machine->stack, machine->memo.items[index]);
    return true;
}

static bool push_line(struct machine *machine)
{
    char line[MAX_GLOBAL_PART];
    for (size_t size = 0; size < sizeof line && read_bytes(machine, line + size, 1); size++)
        if (line[size] == '\n') {
            const struct str text = arena_copy(machine->arena, (struct str){line, size});
            return push(machine, (struct pickle_value){PICKLE_TEXT, .text = text});
        }
    return damaged(machine);
}

static bool is_global_part(const struct pickle_value *value)
{
    return value->kind == PICKLE_TEXT && value->text.size < MAX_GLOBAL_PART &&
           strlen(value->text.data) == value->text.size;
}

static bool make_global(struct machine *machine)
{
    struct pickle_value **top = peek(machine, 2);
    if (!top || !is_global_part(top[0]) || !is_global_part(top[1]))
        return damaged(machine);
    const struct str name =
        str_from(arena_format(machine->arena, "%s.%s", top[0]->text.data, top[1]->text.data));
    if (!machine->source.allows(name))
        return error_fail(machine->error, ERROR_UNSUPPORTED,
                          "its pickle asks for %s, which is not part of plain tensors; no code "
                          "from a file is run",
                          name.data);
    machine->stack.count -= 2;
    return push(machine, (struct pickle_value){PICKLE_GLOBAL, .text = name});
}

static bool record_call(struct machine *machine)
{
    struct pickle_value **top = peek(machine, 2);
    if (!top || top[0]->kind != PICKLE_GLOBAL || top[1]->kind != PICKLE_TUPLE)
        return damaged(machine);
    machine->stack.count -= 2;
    return push(machine,
                (struct pickle_value){PICKLE_CALL, .text = top[0]->text, .arguments = top[1]});
}

static bool record_persistent(struct machine *machine)
{
    struct pickle_value **top = peek(machine, 1);
    if (!top || top[0]->kind != PICKLE_TUPLE)
        return damaged(machine);
    machine->stack.count--;
    return push(machine, (struct pickle_value){PICKLE_PERSISTENT, .arguments = top[0]});
}

static bool drop_state(struct machine *machine)
{
    struct pickle_value **top = peek(machine, 2);
    if (!top || top[0]->kind != PICKLE_CALL || top[1]->kind != PICKLE_DICT)
        return damaged(machine);
    machine->stack.count--;
    return true;
}

static bool refuse_protocol(struct machine *machine)
{
    return error_fail(machine->error, ERROR_UNSUPPORTED, "its pickle is not of protocol 2 to 5");
}

static const unsigned char operand_sizes[256] = {
    [PROTO] = 1,    [FRAME] = 8,          [BININT1] = 1,         [BININT2] = 2,
    [LONG1] = 1,    [SHORT_BINBYTES] = 1, [SHORT_BINSTRING] = 1, [SHORT_BINUNICODE] = 1,
    [BINBYTES] = 4, [BINSTRING] = 4,      [BINUNICODE] = 4,      [BINGET] = 1,
    [BINPUT] = 1,   [LONG_BINGET] = 4,    [LONG_BINPUT] = 4,
};

/* The instructions that make a value from nothing but the pickle's bytes. */
static bool execute_literal(struct machine *machine, unsigned char opcode, uint64_t operand)
{
    switch (opcode) {
    case NONE:
        return push_empty(machine, PICKLE_NONE);
    case EMPTY_TUPLE:
        return push_empty(machine, PICKLE_TUPLE);
    case EMPTY_LIST:
        return push_empty(machine, PICKLE_LIST);
    case EMPTY_DICT:
        return push_empty(machine, PICKLE_DICT);
    case NEWTRUE:
    case NEWFALSE:
        return push_integer(machine, opcode == NEWTRUE);
    case BININT1:
    case BININT2:
        return push_integer(machine, (int64_t)operand);
    case BININT:
    case LONG1:
        return push_long(machine, opcode == BININT ? sizeof(int32_t) : operand);
    case BINFLOAT:
        return push_bytes(machine, PICKLE_NUMBER, sizeof(double));
    case SHORT_BINBYTES:
    case SHORT_BINSTRING:
    case SHORT_BINUNICODE:
    case BINBYTES:
    case BINSTRING:
    case BINUNICODE:
        return push_bytes(machine, PICKLE_TEXT, operand);
    default:
        return error_fail(machine->error, ERROR_MALFORMED,
                          "its pickle is damaged, or holds more than plain tensors: it has "
                          "instruction 0x%02x",
                          opcode);
    }
}

static bool execute(struct machine *machine, unsigned char opcode, uint64_t operand)
{
    switch (opcode) {
    case PROTO:
        return operand <= MAX_PROTOCOL || refuse_protocol(machine);
    case FRAME: /* only a hint for reading ahead */
        return true;
    case MARK:
        array_push(&machine->marks, machine->stack.count);
        return true;
    case TUPLE:
        return make_tuple(machine, pop_mark(machine));
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return make_tuple(machine, opcode - TUPLE1 + 1);
    case APPEND:
    case APPENDS:
        return extend(machine, PICKLE_LIST, opcode == APPEND ? 1 : pop_mark(machine));
    case SETITEM:
    case SETITEMS:
        return extend(machine, PICKLE_DICT, opcode == SETITEM ? 2 : pop_mark(machine));
    case BINPUT:
    case LONG_BINPUT:
    case MEMOIZE:
        return remember(machine, opcode == MEMOIZE ? machine->memo.count : operand);
    case BINGET:
    case LONG_BINGET:
        return recall(machine, operand);
    case GLOBAL:
        for (int part = 0; part < 2; part++)
            if (!push_line(machine))
                return false;
        return make_global(machine);
    case STACK_GLOBAL:
        return make_global(machine);
    case REDUCE:
        return record_call(machine);
    case BINPERSID:
        return record_persistent(machine);
    case BUILD:
        return drop_state(machine);
    default:
        return execute_literal(machine, opcode, operand);
    }
}

/* Whenever the count of instructions has doubled, for as many again. */
static bool check_room(const struct machine *machine)
{
    const size_t count = machine->instructions;
    return (count & (count - 1)) != 0 ||
           machine_check_room(count * BYTES_PER_INSTRUCTION, machine->error);
}

static bool run(struct machine *machine)
{
    for (; machine->instructions < MAX_INSTRUCTIONS; machine->instructions++) {
        unsigned char opcode;
        uint64_t operand;
        if (!check_room(machine) || !read_bytes(machine, &opcode, 1))
            return false;
        if (machine->instructions == 0 && opcode != PROTO)
            return refuse_protocol(machine);
        if (opcode == STOP)
            return (machine->stack.count == 1 && machine->marks.count == 0) || damaged(machine);
        if (!read_operand(machine, operand_sizes[opcode], &operand) ||
            !execute(machine, opcode, operand))
            return false;
    }
    return error_fail(machine->error, ERROR_TOO_LARGE, "its pickle has more than %d instructions",
                      MAX_INSTRUCTIONS);
}

const struct pickle_value *pickle_load(struct pickle_source source, struct arena *arena,
                                       struct error *error)
{
    struct machine machine = {source, arena, error};
    array_reserve(&machine.stack, 1);
    const struct pickle_value *value = run(&machine) ? machine.stack.items[0] : NULL;
    array_free(&machine.stack);
    array_free(&machine.memo);
    array_free(&machine.marks);
    return value;
}

const struct pickle_value *pickle_item(const struct pickle_value *sequence, size_t index)
{
    static const struct pickle_value none = {PICKLE_NONE};
    const bool indexed = sequence->kind == PICKLE_TUPLE || sequence->kind == PICKLE_LIST;
    return indexed && index < sequence->count ? sequence->items[index] : &none;
}
