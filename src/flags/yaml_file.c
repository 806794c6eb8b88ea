/* Builds JSON from libyaml's events, within bounds on size, depth and the expansion of aliases. */
#include "flags/yaml_file.h"

#include <errno.h>
#include <yaml.h>

#include "base/memory.h"

enum {
    NODE_SIZE = 8 /* what a node adds to the expanded size, besides its text */
};

struct reader {
    struct str text;
    yaml_parser_t parser;
    yaml_event_t event;
    int line;        /* of the event, or of the fault */
    const char *key; /* of the top mapping, while its value is read */
    json_t *lines;
    json_t *anchors; /* name: [value, expanded size, height] */
    size_t size;     /* expanded, so far */
    int deepest;     /* the greatest depth reached within the node being read */
    struct arena arena;
    struct error *error;
};

static int line_at(struct str text, size_t offset)
{
    int line = 1;
    for (size_t i = 0; i < MIN_OF(offset, text.size); i++)
        line += text.data[i] == '\n';
    return line;
}

static bool advance(struct reader *reader)
{
    yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(parser, &reader->event)) {
        reader->line = (int)reader->event.start_mark.line + 1;
        return true;
    }

    reader->line = parser->error == YAML_READER_ERROR
                       ? line_at(reader->text, parser->problem_offset)
                       : (int)parser->problem_mark.line + 1;
    reader->key = NULL; /* libyaml reads ahead, so the fault may lie past it */
    if (!parser->context)
        return error_fail(reader->error, ERROR_MALFORMED, "not valid YAML: %s", parser->problem);
    return error_fail(reader->error, ERROR_MALFORMED, "not valid YAML: %s %s from line %zu",
                      parser->problem, parser->context, parser->context_mark.line + 1);
}

static bool account(struct reader *reader, size_t size, int depth)
{
    reader->size += size;
    reader->deepest = MAX_OF(reader->deepest, depth);
    if (depth > YAML_MAX_DEPTH)
        return error_fail(reader->error, ERROR_TOO_LARGE, "nested more than %d deep",
                          YAML_MAX_DEPTH);
    return reader->size <= YAML_MAX_EXPANDED_SIZE ||
           error_fail(reader->error, ERROR_TOO_LARGE, "its aliases expand to more than %d MiB",
                      YAML_MAX_EXPANDED_SIZE >> 20);
}

static json_t *read_alias(struct reader *reader, int depth)
{
    json_t *value;
    int size, height;
    json_t *anchor = json_object_get(reader->anchors, (char *)reader->event.data.alias.anchor);
    if (!anchor || json_unpack(anchor, "[oii]", &value, &size, &height) != 0) {
        error_set(reader->error, ERROR_MALFORMED,
                  "an alias has no anchor before it; text that begins with * needs quotes");
        return NULL;
    }
    return account(reader, size, depth + height) ? json_incref(value) : NULL;
}

static bool has_tag(const yaml_char_t *tag, const char *name)
{
    return tag && strcmp((const char *)tag, name) == 0;
}

static json_t *read_scalar(struct reader *reader)
{
    const yaml_char_t *tag = reader->event.data.scalar.tag;
    const char *text = (const char *)reader->event.data.scalar.value;
    if (strlen(text) != reader->event.data.scalar.length) {
        error_set(reader->error, ERROR_MALFORMED, "text cannot hold a NUL character");
        return NULL;
    }
    if (has_tag(tag, YAML_STR_TAG) ||
        (!tag && reader->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE))
        return json_string(text);
    if (!tag || has_tag(tag, YAML_INT_TAG) || has_tag(tag, YAML_BOOL_TAG) ||
        has_tag(tag, YAML_NULL_TAG))
        return yaml_resolve(text);

    char *end;
    const double number = strtod(text, &end);
    json_t *real = has_tag(tag, YAML_FLOAT_TAG) && end != text && !*end ? json_real(number) : NULL;
    if (!real)
        error_set(reader->error, ERROR_UNSUPPORTED,
                  "a tag that cannot be used; text that begins with ! needs quotes");
    return real;
}

static json_t *read_node(struct reader *reader, int depth);

/* `<<: *base` brings in the keys of a mapping, or of a list of them, that are not given yet. */
static bool merge_into(struct reader *reader, json_t *mapping, json_t *value, int line)
{
    const size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++) {
        json_t *base = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_object(base))
            return error_fail(reader->error, ERROR_MALFORMED, "<< takes mappings");

        const char *key;
        json_t *item;
        json_object_foreach (base, key, item) {
            if (line > 0 && !json_object_get(mapping, key))
                json_object_set_new(reader->lines, key, json_integer(line));
        }
        json_object_update_missing(mapping, base);
    }
    return true;
}

static bool read_pair(struct reader *reader, json_t *mapping, int depth)
{
    const int top_line = depth == 1 ? reader->line : 0;
    json_t *key_node = read_node(reader, depth);
    if (!key_node)
        return false;
    const bool is_scalar = !json_is_object(key_node) && !json_is_array(key_node);
    const char *key = yaml_spell(key_node, &reader->arena);
    json_decref(key_node);
    if (!is_scalar)
        return error_fail(reader->error, ERROR_MALFORMED, "a key must be text");

    if (top_line > 0) {
        reader->key = key;
        json_object_set_new(reader->lines, key, json_integer(top_line));
    }
    json_t *value = advance(reader) ? read_node(reader, depth) : NULL;
    const bool ok = value && (strcmp(key, "<<") == 0 ? merge_into(reader, mapping, value, top_line)
                                                     : json_object_set(mapping, key, value) == 0);
    json_decref(value);
    if (ok && top_line > 0)
        reader->key = NULL;
    return ok;
}

static json_t *read_collection(struct reader *reader, int depth)
{
    const bool is_mapping = reader->event.type == YAML_MAPPING_START_EVENT;
    json_t *collection = is_mapping ? json_object() : json_array();
    while (advance(reader)) {
        if (reader->event.type == (is_mapping ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT))
            return collection;
        if (is_mapping ? !read_pair(reader, collection, depth + 1)
                       : json_array_append_new(collection, read_node(reader, depth + 1)) != 0)
            break;
    }
    json_decref(collection);
    return NULL;
}

/* Reads from the node's first event to its last. */
static json_t *read_node(struct reader *reader, int depth)
{
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, depth);

    const bool is_scalar = event->type == YAML_SCALAR_EVENT;
    const yaml_char_t *anchor = is_scalar ? event->data.scalar.anchor
                                : event->type == YAML_MAPPING_START_EVENT
                                    ? event->data.mapping_start.anchor
                                    : event->data.sequence_start.anchor;
    const char *name = anchor ? arena_format(&reader->arena, "%s", anchor) : NULL;
    const size_t size_before = reader->size;
    const int deepest_before = reader->deepest;
    reader->deepest = 0;
    if (!account(reader, NODE_SIZE + (is_scalar ? event->data.scalar.length : 0), depth))
        return NULL;

    json_t *value = is_scalar ? read_scalar(reader) : read_collection(reader, depth);
    if (value && name)
        json_object_set_new(
            reader->anchors, name,
            json_pack("[Oii]", value, (int)(reader->size - size_before), reader->deepest - depth));
    reader->deepest = MAX_OF(reader->deepest, deepest_before);
    return value;
}

/* Empty documents do not count, so a file may end with "---". */
static bool read_stream(struct reader *reader, json_t **mapping)
{
    while (advance(reader) && reader->event.type != YAML_STREAM_END_EVENT) {
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        json_t *root = advance(reader) ? read_node(reader, 0) : NULL;
        if (!root)
            return false;
        if (json_is_object(root) && !*mapping) {
            *mapping = root;
        } else if (!json_is_null(root)) {
            json_decref(root);
            return error_fail(reader->error, ERROR_MALFORMED, "%s",
                              *mapping ? "expected one document, but there is a second"
                                       : "expected lines of `key: value`");
        }
    }
    return reader->error->kind == ERROR_NONE;
}

static bool read_bytes(const char *path, struct reader *reader)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_fail(reader->error, ERROR_NOT_FOUND, "%s: %s", path, strerror(errno));

    char *bytes = arena_alloc(&reader->arena, YAML_MAX_FILE_SIZE + 1, 1);
    reader->text = (struct str){bytes, fread(bytes, 1, YAML_MAX_FILE_SIZE + 1, file)};
    if (ferror(file))
        error_set(reader->error, ERROR_SYSTEM, "%s: %s", path, strerror(errno));
    if (reader->text.size > YAML_MAX_FILE_SIZE)
        error_set(reader->error, ERROR_TOO_LARGE, "%s: larger than %d MiB", path,
                  YAML_MAX_FILE_SIZE >> 20);
    fclose(file);
    return reader->error->kind == ERROR_NONE;
}

static json_t *parse(const char *path, struct reader *reader)
{
    yaml_parser_initialize(&reader->parser);
    yaml_parser_set_input_string(&reader->parser, (const yaml_char_t *)reader->text.data,
                                 reader->text.size);
    json_t *mapping = NULL;
    const bool ok = read_stream(reader, &mapping);
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
    if (ok)
        return mapping ? mapping : json_object();

    json_decref(mapping);
    if (reader->key)
        error_prefix(reader->error, "%s, line %d, key '%.80s'", path, reader->line, reader->key);
    else
        error_prefix(reader->error, "%s, line %d", path, reader->line);
    return NULL;
}

json_t *yaml_read_file(const char *path, json_t *lines, struct error *error)
{
    struct reader reader = {.lines = lines, .anchors = json_object(), .error = error};
    json_t *mapping = read_bytes(path, &reader) ? parse(path, &reader) : NULL;
    json_decref(reader.anchors);
    arena_free(&reader.arena);
    return mapping;
}
