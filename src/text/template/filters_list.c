/* Filters for whatever can be iterated over. */
#include "text/template/characters.h"
#include "text/template/interpreter.h"

/* A step of a path that is all digits is an index. */
static struct value path_step(struct str step)
{
    int64_t index = 0;
    for (size_t i = 0; i < step.size; i++) {
        if (step.data[i] < '0' || step.data[i] > '9' || index >= INT64_MAX / 10)
            return value_string(step);
        index = 10 * index + (step.data[i] - '0');
    }
    return step.size > 0 ? value_int(index) : value_string(step);
}

/* Takes what comes before the first `separator` out of `text`. Past the last, `data` is NULL. */
static struct str take_field(struct str *text, struct str separator)
{
    struct str field = *text;
    size_t at = str_find(field, separator);
    if (at == STR_NOT_FOUND) {
        *text = (struct str){0};
        return field;
    }
    *text = str_slice(field, at + separator.size, field.size);
    return str_slice(field, 0, at);
}

static struct value defined_or(struct value value, struct value fallback)
{
    return value.kind == VALUE_UNDEFINED && value_is_given(fallback) ? fallback : value;
}

/* Follows a filter's `attribute`, such as "function.name", if it is given. */
static struct value pick_or(struct run *run, struct value item, struct value path,
                            struct value fallback)
{
    if (!value_is_given(path))
        return item;
    if (path.kind != VALUE_STRING)
        return defined_or(jinja_subscript(run, item, path), fallback);

    for (struct str rest = path.text; rest.data;) {
        struct str step = take_field(&rest, STR("."));
        jinja_spend_bytes(run, step.size);
        item = defined_or(jinja_subscript(run, item, path_step(step)), fallback);
    }
    return item;
}

static struct value pick(struct run *run, struct value item, struct value path)
{
    return pick_or(run, item, path, value_none());
}

static struct value fold_case(struct run *run, struct value key, struct value case_sensitive)
{
    if (key.kind != VALUE_STRING || jinja_truth(case_sensitive))
        return key;
    return jinja_with_case(run, key, CASE_LOWER);
}

BUILTIN(length)
{
    return value_int((int64_t)jinja_length(run, self));
}

BUILTIN(to_list)
{
    return value_list(jinja_items(run, self));
}

BUILTIN(dict_items)
{
    if (self.kind == VALUE_UNDEFINED)
        return jinja_new_iterator(run, (struct list){0});
    if (self.kind != VALUE_DICT)
        jinja_raise(run, "'items' needs a dict, not '%s'", jinja_type_name(self));
    return jinja_new_iterator(run, jinja_dict_view(run, self.dict, VALUE_DICT_ITEMS).list);
}

BUILTIN(first)
{
    if (self.kind == VALUE_STRING)
        return jinja_subscript(run, value_string(self.text), value_int(0));

    struct list items = jinja_items(run, self);
    if (items.count == 0)
        return value_undefined(STR("first item"));
    jinja_leave_unread(self, items, 1);
    return items.items[0];
}

BUILTIN(last)
{
    if (self.kind == VALUE_STRING)
        return jinja_subscript(run, self, value_int(-1));
    if (self.kind == VALUE_ITERATOR)
        jinja_raise(run, "'last' cannot read a generator backwards");

    struct list items = jinja_items(run, self);
    return items.count > 0 ? items.items[items.count - 1] : value_undefined(STR("last item"));
}

BUILTIN(reverse)
{
    if (self.kind == VALUE_STRING)
        return jinja_slice(run, self, value_none(), value_none(), value_int(-1));
    struct list items = jinja_reversed(run, jinja_items(run, self));
    return self.kind == VALUE_ITERATOR ? value_list(items) : jinja_new_iterator(run, items);
}

BUILTIN(join)
{
    struct value separator = value_or(arguments->items[0], value_string(STR("")));
    struct list items = jinja_items(run, self);
    size_t start = run->output->size;
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0)
            jinja_write_str(run, separator);
        jinja_write_str(run, pick(run, items.items[i], arguments->items[1]));
    }
    return value_string(jinja_take_output(run, start));
}

BUILTIN(sum)
{
    struct value total = value_or(arguments->items[1], value_int(0));
    if (total.kind == VALUE_STRING)
        jinja_raise(run, "'sum' cannot add strings");

    struct list items = jinja_items(run, self);
    for (size_t i = 0; i < items.count; i++) {
        struct value term = pick(run, items.items[i], arguments->items[0]);
        jinja_spend(run, 1);
        total = jinja_arithmetic(run, OPERATION_ADD, total, term);
    }
    return total;
}

BUILTIN(extreme)
{
    struct value best = value_undefined(STR("item of an empty list"));
    struct value best_key = best;
    struct list items = jinja_items(run, self);
    for (size_t i = 0; i < items.count; i++) {
        struct value key =
            fold_case(run, pick(run, items.items[i], arguments->items[1]), arguments->items[0]);
        if (i == 0 || (int)jinja_order(run, key, best_key) == arguments->variant) {
            best = items.items[i];
            best_key = key;
        }
    }
    return best;
}

BUILTIN(unique)
{
    struct dict seen = {0};
    struct list kept = {0};
    struct list items = jinja_items(run, self);
    for (size_t i = 0; i < items.count; i++) {
        struct value key = pick(run, items.items[i], arguments->items[1]);
        jinja_dict_set(run, &seen, fold_case(run, key, arguments->items[0]), value_none());
        if (seen.count > kept.count)
            jinja_push(run, &kept, items.items[i]);
    }
    return jinja_new_iterator(run, kept);
}

/* One key for each of the attributes that commas part. */
static struct value sort_key(struct run *run, struct value item, struct value attributes,
                             struct value case_sensitive)
{
    struct list key = {0};
    if (attributes.kind != VALUE_STRING) {
        jinja_push(run, &key, fold_case(run, pick(run, item, attributes), case_sensitive));
        return value_list(key);
    }
    for (struct str rest = attributes.text; rest.data;) {
        struct value path = value_string(take_field(&rest, STR(",")));
        jinja_push(run, &key, fold_case(run, pick(run, item, path), case_sensitive));
    }
    return value_list(key);
}

static enum order direction(struct value descending)
{
    return jinja_truth(descending) ? ORDER_GREATER : ORDER_LESS;
}

BUILTIN(sort)
{
    struct list items = jinja_items(run, self);
    struct list keys = jinja_new_list(run, items.count);
    for (size_t i = 0; i < items.count; i++)
        keys.items[i] = sort_key(run, items.items[i], arguments->items[2], arguments->items[1]);
    return value_list(jinja_sort(run, items, keys, direction(arguments->items[0])));
}

BUILTIN(dictsort)
{
    struct value by = value_or(arguments->items[1], value_string(STR("key")));
    size_t column = jinja_find_word("key value", jinja_as_text(run, by));
    if (column == STR_NOT_FOUND)
        jinja_raise(run, "'dictsort' sorts by 'key' or by 'value'");
    if (self.kind != VALUE_DICT)
        jinja_raise(run, "'dictsort' needs a dict, not '%s'", jinja_type_name(self));

    struct list pairs = jinja_dict_view(run, self.dict, VALUE_DICT_ITEMS).list;
    struct list keys = jinja_new_list(run, pairs.count);
    for (size_t i = 0; i < pairs.count; i++)
        keys.items[i] = fold_case(run, pairs.items[i].list.items[column], arguments->items[0]);
    return value_list(jinja_sort(run, pairs, keys, direction(arguments->items[2])));
}

/* `map` and `select` take any false value, None too, for an empty list. */
static struct list items_if_true(struct run *run, struct value value)
{
    return jinja_truth(value) ? jinja_items(run, value) : (struct list){0};
}

/* Applies `builtin`, which argument `position` names, with the arguments after that one. */
static struct value apply_named(struct run *run, const struct builtin *builtin, struct value item,
                                const struct arguments *arguments, size_t position)
{
    if (!builtin)
        jinja_raise(run, "there is no filter or test '%.*s'",
                    STR_ARGS(arguments->items[position].text));

    struct arguments rest = *arguments;
    rest.items += position + 1;
    rest.count -= position + 1;
    return jinja_call_builtin(run, builtin, item, &rest);
}

static struct value map_item(struct run *run, struct value item, const struct arguments *arguments)
{
    if (arguments->count > 0) {
        struct str name = jinja_as_text(run, arguments->items[0]);
        return apply_named(run, jinja_find_filter(name), item, arguments, 0);
    }

    const struct dict *keywords = &arguments->keywords;
    struct value path = jinja_dict_get(run, keywords, value_string(STR("attribute")));
    struct value fallback = jinja_dict_get(run, keywords, value_string(STR("default")));
    if (path.kind == VALUE_MISSING || keywords->count > (fallback.kind == VALUE_MISSING ? 1 : 2))
        jinja_raise(run, "'map' takes a filter, or 'attribute' and 'default'");
    return pick_or(run, item, path, fallback);
}

BUILTIN(map)
{
    struct list items = items_if_true(run, self);
    struct list mapped = jinja_new_list(run, items.count);
    for (size_t i = 0; i < items.count; i++)
        mapped.items[i] = map_item(run, items.items[i], arguments);
    return jinja_new_iterator(run, mapped);
}

enum selection {
    SELECT_REJECTS = 1,
    SELECT_BY_ATTRIBUTE = 2,
};

static bool passes_test(struct run *run, struct value item, const struct arguments *arguments)
{
    size_t position = 0;
    if (arguments->variant & SELECT_BY_ATTRIBUTE) {
        if (arguments->count == 0)
            jinja_raise(run, "'selectattr' and 'rejectattr' need an attribute");
        item = pick(run, item, arguments->items[position++]);
    }
    if (position == arguments->count)
        return jinja_truth(item);

    struct str name = jinja_as_text(run, arguments->items[position]);
    const struct builtin *test = jinja_find_builtin(jinja_tests, name);
    return jinja_truth(apply_named(run, test, item, arguments, position));
}

BUILTIN(select_items)
{
    bool wanted = !(arguments->variant & SELECT_REJECTS);
    struct list items = items_if_true(run, self);
    struct list kept = {0};
    jinja_spend(run, items.count);
    for (size_t i = 0; i < items.count; i++)
        if (passes_test(run, items.items[i], arguments) == wanted)
            jinja_push(run, &kept, items.items[i]);
    return jinja_new_iterator(run, kept);
}

const struct builtin jinja_list_filters[] = {
    {"count", length},
    {"dictsort", dictsort, "case_sensitive by reverse"},
    {"first", first},
    {"items", dict_items},
    {"join", join, "d attribute"},
    {"last", last},
    {"length", length},
    {"list", to_list},
    {"map", map, "*"},
    {"max", extreme, "case_sensitive attribute", .variant = ORDER_GREATER},
    {"min", extreme, "case_sensitive attribute", .variant = ORDER_LESS},
    {"reject", select_items, "*", .variant = SELECT_REJECTS},
    {"rejectattr", select_items, "*", .variant = SELECT_REJECTS | SELECT_BY_ATTRIBUTE},
    {"reverse", reverse},
    {"select", select_items, "*"},
    {"selectattr", select_items, "*", .variant = SELECT_BY_ATTRIBUTE},
    {"sort", sort, "reverse case_sensitive attribute"},
    {"sum", sum, "attribute start"},
    {"unique", unique, "case_sensitive attribute"},

    {"batch"},
    {"groupby"},
    {"random"},
    {"slice"},
    {0},
};
