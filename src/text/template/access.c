/* Attributes, subscripts and slices, with the fallbacks of Jinja's sandbox. */
#include "text/template/builtin.h"
#include "text/template/characters.h"
#include "text/template/interpreter.h"

/* Python's getattr; VALUE_MISSING if there is no such attribute. */
static struct value own_attribute(struct run *run, struct value object, struct str name)
{
    switch (object.kind) {
    case VALUE_NAMESPACE:
        return jinja_dict_get(run, object.dict, value_string(name));
    case VALUE_LOOP:
        return jinja_loop_attribute(run, object, name);
    case VALUE_FUNCTION:
    case VALUE_MACRO:
        /* Templates do read on from a method by accident, as in `schema.items.type`. */
        if (object.kind == VALUE_FUNCTION && object.self)
            return (struct value){VALUE_MISSING};
        jinja_unsupported(run, "the attribute '%.*s' of a function or macro", STR_ARGS(name));
    default:
        return jinja_method(run, object, name);
    }
}

/* The offset of the character that Python's `index` names, clamped to the text. */
static size_t character_offset(struct run *run, struct str text, int64_t index)
{
    size_t at = index < 0 ? text.size : 0;
    size_t walked = 0;
    for (; index > 0 && at < text.size; index--, walked++)
        at = jinja_next_character(text, at);
    for (; index < 0 && at > 0; index++, walked++)
        at = jinja_previous_character(text, at);
    jinja_spend_bytes(run, walked);
    return at;
}

static struct value character_by_index(struct run *run, struct value string, int64_t index)
{
    size_t start = character_offset(run, string.text, index);
    size_t end = index == -1 || index == INT64_MAX ? string.text.size
                                                   : character_offset(run, string.text, index + 1);
    if (start == end)
        return (struct value){VALUE_MISSING};
    string.text = str_slice(string.text, start, end);
    return string;
}

/* Python's object[key]; VALUE_MISSING where that raises a LookupError or a TypeError. */
static struct value own_item(struct run *run, struct value object, struct value key)
{
    if (object.kind == VALUE_DICT && jinja_is_hashable(key))
        return jinja_dict_get(run, object.dict, key);
    if (object.kind == VALUE_STRING && value_is_integral(key))
        return character_by_index(run, object, key.integer);

    if ((value_is_array(object) || object.kind == VALUE_RANGE) && value_is_integral(key)) {
        int64_t count = (int64_t)jinja_length(run, object);
        int64_t index = key.integer < 0 ? key.integer + count : key.integer;
        if (index >= 0 && index < count)
            return jinja_item_at(object, index);
    }
    return (struct value){VALUE_MISSING};
}

struct value jinja_attribute(struct run *run, struct value object, struct str name)
{
    jinja_require_defined(run, object);
    struct value found = own_attribute(run, object, name);
    if (found.kind == VALUE_MISSING)
        found = own_item(run, object, value_string(name));
    return value_or(found, value_undefined(name));
}

struct value jinja_subscript(struct run *run, struct value object, struct value key)
{
    jinja_require_defined(run, object);
    struct value found = own_item(run, object, key);
    if (key.kind != VALUE_STRING)
        return value_or(found, value_undefined(STR("item")));
    if (found.kind == VALUE_MISSING)
        found = own_attribute(run, object, key.text);
    return value_or(found, value_undefined(key.text));
}

/* The indices that a slice takes: first, first + step, and so on. */
struct stride {
    int64_t first, step;
    size_t count;
};

static int64_t clamp_bound(int64_t bound, int64_t length, int64_t step)
{
    int64_t index = bound < 0 ? bound + length : bound;
    int64_t lowest = step < 0 ? -1 : 0;
    return MAX_OF(lowest, MIN_OF(index, length + lowest));
}

static struct stride stride_of(int64_t length, int64_t start, int64_t stop, int64_t step)
{
    step = MAX_OF(-length - 1, MIN_OF(step, length + 1));
    int64_t first = clamp_bound(start, length, step);
    int64_t span = (clamp_bound(stop, length, step) - first) * (step < 0 ? -1 : 1);
    return (struct stride){first, step, span > 0 ? DIVIDE_UP(span, llabs(step)) : 0};
}

static struct list take_stride(struct run *run, struct list items, struct stride stride)
{
    if (stride.step == 1 && stride.count > 0)
        return (struct list){items.items + stride.first, stride.count};

    struct list taken = jinja_new_list(run, stride.count);
    for (size_t i = 0; i < taken.count; i++)
        taken.items[i] = items.items[stride.first + (int64_t)i * stride.step];
    return taken;
}

static struct str take_characters(struct run *run, struct str text, struct stride stride)
{
    size_t start = run->output->size;
    size_t at = character_offset(run, text, stride.first);
    for (size_t i = 0; i < stride.count; i++) {
        jinja_write(run, str_slice(text, at, jinja_next_character(text, at)));
        if (stride.step > 0)
            at += character_offset(run, str_slice(text, at, text.size), stride.step);
        else
            at = character_offset(run, str_slice(text, 0, at), stride.step);
    }
    return jinja_take_output(run, start);
}

static int64_t bound_or(struct run *run, struct value bound, int64_t fallback)
{
    return value_is_given(bound) ? jinja_as_int(run, bound) : fallback;
}

struct value jinja_slice(struct run *run, struct value object, struct value start,
                         struct value stop, struct value step)
{
    jinja_require_defined(run, object);
    if (object.kind != VALUE_STRING && object.kind != VALUE_RANGE && !value_is_array(object))
        jinja_raise(run, "'%s' cannot be sliced", jinja_type_name(object));

    int64_t by = bound_or(run, step, 1);
    int64_t from = bound_or(run, start, by < 0 ? INT64_MAX : 0);
    int64_t to = bound_or(run, stop, by < 0 ? INT64_MIN : INT64_MAX);
    if (by == 0)
        jinja_raise(run, "a slice's step cannot be zero");

    if (object.kind == VALUE_STRING && by == 1) {
        size_t first = character_offset(run, object.text, from);
        size_t end = to == INT64_MAX ? object.text.size : character_offset(run, object.text, to);
        object.text = str_slice(object.text, first, MAX_OF(first, end));
        return object;
    }

    struct stride stride = stride_of((int64_t)jinja_length(run, object), from, to, by);
    if (object.kind == VALUE_RANGE) {
        object.range.start = jinja_item_at(object, stride.first).integer;
        object.range.step = (int64_t)((uint64_t)object.range.step * stride.step);
        object.range.count = stride.count;
    } else if (object.kind == VALUE_STRING) {
        object.text = take_characters(run, object.text, stride);
    } else {
        object.list = take_stride(run, object.list, stride);
    }
    return object;
}
