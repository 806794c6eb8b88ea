/* JSON in and out: Jansson's values as a template's, and Python's json.dumps for `tojson`. */
#include <math.h>
#include <stdio.h>

#include "text/template/builtin.h"
#include "text/template/characters.h"

static struct value from_array(struct run *run, json_t *array)
{
    struct list list = jinja_new_list(run, json_array_size(array));
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = jinja_from_json(run, json_array_get(array, i));
    return value_list(list);
}

static struct value from_object(struct run *run, json_t *object)
{
    struct dict *dict = jinja_new_dict(run);
    const char *key;
    json_t *member;
    json_object_foreach (object, key, member)
        jinja_dict_set(run, dict, value_string(str_from(key)), jinja_from_json(run, member));
    return value_dict(dict);
}

struct value jinja_from_json(struct run *run, json_t *json)
{
    struct value value = value_none();
    jinja_enter(run);
    if (json_is_object(json))
        value = from_object(run, json);
    else if (json_is_array(json))
        value = from_array(run, json);
    else if (json_is_string(json))
        value = value_string(str_from_json(json));
    else if (json_is_integer(json))
        value = value_int(json_integer_value(json));
    else if (json_is_real(json))
        value = value_float(json_real_value(json));
    else if (json_is_boolean(json))
        value = value_bool(json_is_true(json));
    jinja_leave(run);
    return value;
}

struct json_style {
    bool ascii_only, sorted, indented;
    struct str indent, comma, colon;
};

static void write_unit(struct run *run, int32_t unit)
{
    static const char letters[] = {
        ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n',  ['\f'] = 'f',
        ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\',
    };
    char text[16];
    if (unit < (int32_t)sizeof letters && letters[unit])
        snprintf(text, sizeof text, "\\%c", letters[unit]);
    else
        snprintf(text, sizeof text, "\\u%04x", (unsigned)unit);
    jinja_write(run, str_from(text));
}

static void write_string(struct run *run, struct str text, const struct json_style *style)
{
    size_t written = 0;
    jinja_write(run, STR("\""));
    for (size_t at = 0; at < text.size; at = jinja_next_character(text, at)) {
        unsigned char byte = text.data[at];
        if (byte >= ' ' && byte != '"' && byte != '\\' && (byte <= '~' || !style->ascii_only))
            continue;

        jinja_write(run, str_slice(text, written, at));
        written = jinja_next_character(text, at);
        int32_t code = jinja_character_at(text, at);
        if (code > 0xffff) {
            write_unit(run, 0xd800 + ((code - 0x10000) >> 10));
            code = 0xdc00 + (code & 0x3ff);
        }
        write_unit(run, code);
    }
    jinja_write(run, str_slice(text, written, text.size));
    jinja_write(run, STR("\""));
}

static void write_scalar(struct run *run, struct value value)
{
    if (value.kind == VALUE_NONE)
        jinja_write(run, STR("null"));
    else if (value.kind == VALUE_BOOL)
        jinja_write(run, str_from(value.integer ? "true" : "false"));
    else if (value.kind == VALUE_FLOAT && isnan(value.real))
        jinja_write(run, STR("NaN"));
    else if (value.kind == VALUE_FLOAT && isinf(value.real))
        jinja_write(run, str_from(value.real < 0 ? "-Infinity" : "Infinity"));
    else if (value_is_number(value))
        jinja_write_repr(run, value);
    else {
        jinja_require_defined(run, value);
        jinja_raise(run, "'%s' cannot be written as JSON", jinja_type_name(value));
    }
}

static void write_key(struct run *run, struct value key, const struct json_style *style)
{
    if (key.kind == VALUE_STRING) {
        write_string(run, key.text, style);
    } else {
        jinja_write(run, STR("\""));
        write_scalar(run, key);
        jinja_write(run, STR("\""));
    }
    jinja_write(run, style->colon);
}

static void start_line(struct run *run, const struct json_style *style, int level)
{
    if (!style->indented)
        return;
    jinja_write(run, STR("\n"));
    for (int i = 0; i < level; i++)
        jinja_write(run, style->indent);
}

static void write_json(struct run *run, struct value value, const struct json_style *style,
                       int level)
{
    bool is_object = value.kind == VALUE_DICT;
    if (!is_object && !value_is_array(value)) {
        if (value.kind == VALUE_STRING)
            write_string(run, value.text, style);
        else
            write_scalar(run, value);
        return;
    }

    struct list items = jinja_items(run, value);
    if (is_object && style->sorted)
        items = jinja_sort(run, items, items, ORDER_LESS);

    jinja_enter(run);
    jinja_write(run, str_from(is_object ? "{" : "["));
    for (size_t i = 0; i < items.count; i++) {
        struct value item = items.items[i];
        if (i > 0)
            jinja_write(run, style->comma);
        start_line(run, style, level + 1);
        if (is_object) {
            write_key(run, item, style);
            item = jinja_dict_get(run, value.dict, item);
        }
        write_json(run, item, style, level + 1);
    }
    if (items.count > 0)
        start_line(run, style, level);
    jinja_write(run, str_from(is_object ? "}" : "]"));
    jinja_leave(run);
}

struct value jinja_to_json(struct run *run, struct value self, const struct arguments *arguments)
{
    struct value indent = arguments->items[1];
    struct value separators = arguments->items[2];
    struct json_style style = {
        .ascii_only = jinja_truth(arguments->items[0]),
        .sorted = jinja_truth(arguments->items[3]),
        .indented = value_is_given(indent),
        .comma = str_from(value_is_given(indent) ? "," : ", "),
        .colon = STR(": "),
    };
    if (style.indented)
        style.indent = jinja_indentation(run, indent);
    if (value_is_given(separators)) {
        struct list pair = jinja_items(run, separators);
        if (pair.count != 2)
            jinja_raise(run, "tojson takes two separators");
        style.comma = jinja_as_text(run, pair.items[0]);
        style.colon = jinja_as_text(run, pair.items[1]);
    }

    size_t start = run->output->size;
    write_json(run, self, &style, 0);
    return value_string(jinja_take_output(run, start));
}
