/* Building, joining and iterating over strings, lists and their like. */
#include "text/template/value.h"

#include "text/template/characters.h"

struct list jinja_new_list(struct run *run, size_t count)
{
    struct list list = {jinja_alloc(run, count, sizeof *list.items), count};
    jinja_spend(run, count);
    return list;
}

struct list jinja_copy_list(struct run *run, const struct value *items, size_t count)
{
    struct list copy = jinja_new_list(run, count);
    for (size_t i = 0; i < count; i++)
        copy.items[i] = items[i];
    return copy;
}

struct list jinja_reversed(struct run *run, struct list list)
{
    struct list reversed = jinja_new_list(run, list.count);
    for (size_t i = 0; i < list.count; i++)
        reversed.items[i] = list.items[list.count - 1 - i];
    return reversed;
}

void jinja_push(struct run *run, struct list *list, struct value item)
{
    jinja_spend(run, 1);
    list->items = jinja_grow(run, list->items, list->count, sizeof item);
    list->items[list->count++] = item;
}

struct value jinja_new_iterator(struct run *run, struct list items)
{
    struct iterator *iterator = jinja_alloc(run, 1, sizeof *iterator);
    iterator->rest = items;
    return (struct value){VALUE_ITERATOR, .iterator = iterator};
}

struct value jinja_item_at(struct value sequence, size_t index)
{
    if (sequence.kind != VALUE_RANGE)
        return sequence.list.items[index];
    return value_int((int64_t)((uint64_t)sequence.range.start + index * sequence.range.step));
}

static struct list characters_of(struct run *run, struct str text)
{
    struct list list = jinja_new_list(run, jinja_count_characters(text));
    for (size_t i = 0, at = 0; i < list.count; i++) {
        size_t end = jinja_next_character(text, at);
        list.items[i] = value_string(str_slice(text, at, end));
        at = end;
    }
    return list;
}

struct list jinja_items(struct run *run, struct value value)
{
    if (value_is_array(value) || value_is_view(value))
        return value.list;

    struct list list = {0};
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return list;
    case VALUE_STRING:
        return characters_of(run, value.text);
    case VALUE_DICT:
        return jinja_dict_view(run, value.dict, VALUE_DICT_KEYS).list;
    case VALUE_RANGE:
        list = jinja_new_list(run, value.range.count);
        for (size_t i = 0; i < list.count; i++)
            list.items[i] = jinja_item_at(value, i);
        return list;
    case VALUE_ITERATOR:
        if (value.iterator->in_loop)
            jinja_unsupported(run, "reading a generator that a loop has not finished");
        list = value.iterator->rest;
        value.iterator->rest.count = 0;
        return list;
    default:
        jinja_raise(run, "'%s' is not iterable", jinja_type_name(value));
    }
}

void jinja_leave_unread(struct value value, struct list items, size_t read)
{
    if (value.kind == VALUE_ITERATOR)
        value.iterator->rest = (struct list){items.items + read, items.count - read};
}

size_t jinja_length(struct run *run, struct value value)
{
    if (value_is_array(value) || value_is_view(value))
        return value.list.count;

    switch (value.kind) {
    case VALUE_UNDEFINED:
        return 0;
    case VALUE_STRING:
        jinja_spend_bytes(run, value.text.size);
        return jinja_count_characters(value.text);
    case VALUE_DICT:
        return value.dict->count;
    case VALUE_RANGE:
        return value.range.count;
    default:
        jinja_raise(run, "'%s' has no length", jinja_type_name(value));
    }
}

/* Templates gather text with `ns.text = ns.text + more`, and a copy each time would be quadratic.
 * So a sum is put in the middle of a larger block. A value that reaches an edge of the block's used
 * part can be extended in place, since no other value sees past that edge. */
struct room {
    char *start, *used_start, *used_end, *end;
};

static struct str bytes_of(struct value value)
{
    if (value.kind == VALUE_STRING)
        return value.text;
    return (struct str){(const char *)value.list.items, value.list.count * sizeof value};
}

static struct value from_bytes(enum value_kind kind, char *data, size_t size, struct room *room)
{
    struct value value = {kind, .room = room};
    if (kind == VALUE_STRING)
        value.text = (struct str){data, size};
    else
        value.list = (struct list){(struct value *)data, size / sizeof value};
    return value;
}

static void append_bytes(struct run *run, struct room *room, struct str bytes)
{
    jinja_spend_bytes(run, bytes.size);
    memcpy(room->used_end, bytes.data, bytes.size);
    room->used_end += bytes.size;
}

struct value jinja_concatenate(struct run *run, struct value a, struct value b)
{
    struct str left = bytes_of(a);
    struct str right = bytes_of(b);
    size_t size = left.size + right.size;
    if (left.size == 0 || right.size == 0)
        return left.size == 0 ? b : a;

    struct room *room = a.room;
    if (room && left.data + left.size == room->used_end &&
        right.size <= (size_t)(room->end - room->used_end)) {
        append_bytes(run, room, right);
        return from_bytes(a.kind, room->used_end - size, size, room);
    }

    room = b.room;
    if (room && right.data == room->used_start &&
        left.size <= (size_t)(room->used_start - room->start)) {
        jinja_spend_bytes(run, left.size);
        room->used_start -= left.size;
        memcpy(room->used_start, left.data, left.size);
        return from_bytes(a.kind, room->used_start, size, room);
    }

    /* Most sums are never added to again: only the sum of a sum gets spare room. */
    size_t spare = a.room || b.room ? ROUND_UP(size / 2, sizeof a) : 0;
    room = jinja_alloc(run, 1, sizeof *room);
    room->start = jinja_alloc(run, size + 2 * spare, 1);
    room->used_start = room->used_end = room->start + spare;
    room->end = room->used_start + size + spare;
    append_bytes(run, room, left);
    append_bytes(run, room, right);
    return from_bytes(a.kind, room->used_start, size, room);
}

struct value jinja_repeat(struct run *run, struct value sequence, int64_t times)
{
    struct str bytes = bytes_of(sequence);
    size_t count = times > 0 && bytes.size > 0 ? (size_t)times : 0;
    char *data = jinja_alloc(run, count, bytes.size);
    jinja_spend_bytes(run, count * bytes.size);
    for (size_t i = 0; i < count; i++)
        memcpy(data + i * bytes.size, bytes.data, bytes.size);

    struct value result = from_bytes(sequence.kind, data, count * bytes.size, NULL);
    result.markup = sequence.markup;
    return result;
}
