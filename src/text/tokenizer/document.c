/* Walks the two outer objects of tokenizer.json and the model's two tables. Every other value, and
 * any string with an escape in it, is left to Jansson. */
#include "text/tokenizer/document.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/json_size.h"
#include "text/tokenizer/component.h"
#include "text/tokenizer/unicode.h"

enum {
    VALUES_PER_CHECK = 50000
};

struct reader {
    struct str text;
    size_t at;
    struct document *document;
    struct error *error;
    struct json_size unchecked; /* of the tree, since room was last checked */
};

static bool fail(const struct reader *reader, const char *cause)
{
    int line = 1;
    for (size_t i = 0; i < reader->at; i++)
        line += reader->text.data[i] == '\n';
    if (reader->at == reader->text.size)
        cause = "the file ends too soon";
    return error_fail(reader->error, ERROR_MALFORMED, "line %d: %s", line, cause);
}

/* The next byte that is not whitespace; NUL at the end. */
static char peek(struct reader *reader)
{
    for (; reader->at < reader->text.size; reader->at++) {
        const char byte = reader->text.data[reader->at];
        if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t')
            return byte;
    }
    return '\0';
}

static bool accept(struct reader *reader, char byte)
{
    const bool found = peek(reader) == byte;
    reader->at += found;
    return found;
}

static bool expect(struct reader *reader, char byte, const char *cause)
{
    return accept(reader, byte) || fail(reader, cause);
}

static json_t *read_value(struct reader *reader)
{
    const size_t flags =
        JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    json_error_t why;
    json_t *value =
        json_loadb(reader->text.data + reader->at, reader->text.size - reader->at, flags, &why);
    reader->at += why.position;
    if (!value)
        fail(reader, why.text);
    return value;
}

/* Appends the contents of a string. */
static bool read_string(struct reader *reader, struct buffer *contents)
{
    if (peek(reader) != '"')
        return fail(reader, "expected a string");

    const struct str rest = str_slice(reader->text, reader->at + 1, reader->text.size);
    size_t size = 0;
    while (size < rest.size && rest.data[size] != '"' && rest.data[size] != '\\' &&
           (uint8_t)rest.data[size] >= ' ')
        size++;
    const struct str plain = str_slice(rest, 0, size);
    if (size < rest.size && rest.data[size] == '"' && unicode_valid_prefix(plain) == size) {
        buffer_append(contents, plain);
        reader->at += size + 2;
        return true;
    }

    json_t *value = read_value(reader);
    if (!value)
        return false;
    buffer_append(contents, str_from_json(value));
    json_decref(value);
    return true;
}

/* Reads the value of one member, into `object` if it belongs to the tree. */
typedef bool member_reader(struct reader *reader, struct str key, json_t *object);

static bool read_object(struct reader *reader, member_reader *read_member, json_t *object)
{
    if (!expect(reader, '{', "expected a JSON object"))
        return false;
    if (accept(reader, '}'))
        return true;

    struct buffer key = {0};
    bool ok;
    do {
        buffer_truncate(&key, 0);
        ok = read_string(reader, &key) && expect(reader, ':', "expected ':'") &&
             read_member(reader, buffer_str(&key), object);
    } while (ok && accept(reader, ','));
    buffer_free(&key);
    return ok && expect(reader, '}', "expected ',' or '}'");
}

static bool read_token(struct reader *reader, struct str spelling, json_t *object)
{
    (void)object;
    peek(reader);
    const size_t start = reader->at;
    int32_t id = 0;
    for (; reader->at < reader->text.size && id <= MAX_TOKEN_ID; reader->at++) {
        const char digit = reader->text.data[reader->at];
        if (digit < '0' || digit > '9')
            break;
        id = 10 * id + (digit - '0');
    }
    if (reader->at == start || id > MAX_TOKEN_ID)
        return fail(reader, "a token's id must be a whole number below 2^24");

    vocabulary_add(&reader->document->vocabulary, spelling, id);
    return true;
}

/* serde_json, with which `tokenizers` reads a number such as -12.345, rounds twice: the digits to a
 * double, and then their quotient by a power of ten. Any other form stays `nearest`. */
static double round_as_serde(struct str number, double nearest)
{
    uint64_t digits = 0;
    double scale = 1;
    bool in_fraction = false;
    for (size_t i = number.data[0] == '-'; i < number.size; i++) {
        if (number.data[i] == '.') {
            in_fraction = true;
            continue;
        }
        if (!isdigit((uint8_t)number.data[i]) || digits >= UINT64_MAX / 10)
            return nearest;
        digits = 10 * digits + (number.data[i] - '0');
        scale *= in_fraction ? 10 : 1;
    }
    return copysign((double)digits / scale, nearest);
}

double document_reread_score(double score)
{
    char shortest[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(shortest, sizeof shortest, "%.*g", digits, score);
        if (strtod(shortest, NULL) == score)
            break;
    }
    return round_as_serde(str_from(shortest), score);
}

static bool read_score(struct reader *reader)
{
    peek(reader);
    const char *start = reader->text.data + reader->at;
    char *end;
    const double score = strtod(start, &end);
    if (end == start || !isfinite(score))
        return fail(reader, "a token's score must be a number");

    const struct str number = {start, end - start};
    struct document *document = reader->document;
    array_push(&document->scores, document->exact_scores ? score : round_as_serde(number, score));
    reader->at += number.size;
    return true;
}

static bool read_scored_token(struct reader *reader, struct buffer *spelling)
{
    const char *cause = "expected a token and its score";
    const size_t id = reader->document->scores.count;
    if (id > MAX_TOKEN_ID)
        return fail(reader, "more than 2^24 tokens");
    buffer_truncate(spelling, 0);
    if (!expect(reader, '[', cause) || !read_string(reader, spelling) ||
        !expect(reader, ',', cause) || !read_score(reader))
        return false;
    vocabulary_add(&reader->document->vocabulary, buffer_str(spelling), (int32_t)id);
    return expect(reader, ']', cause);
}

/* After the opening bracket. */
static bool read_scored_tokens(struct reader *reader)
{
    if (accept(reader, ']'))
        return true;
    struct buffer spelling = {0};
    bool ok;
    do
        ok = read_scored_token(reader, &spelling);
    while (ok && accept(reader, ','));
    buffer_free(&spelling);

    struct vocabulary *vocabulary = &reader->document->vocabulary;
    vocabulary->repeats = vocabulary->by_id.count - vocabulary->entries.count;
    return ok && expect(reader, ']', "expected ',' or ']'");
}

static bool read_merge_part(struct reader *reader)
{
    struct document *document = reader->document;
    const bool ok = read_string(reader, &document->merge_text);
    array_push(&document->merge_ends, document->merge_text.size);
    return ok;
}

/* A merge is ["a", "b"], or "a b" in older files. */
static bool read_merge(struct reader *reader)
{
    const char *cause = "a merge must have two parts";
    if (accept(reader, '['))
        return read_merge_part(reader) && expect(reader, ',', cause) && read_merge_part(reader) &&
               expect(reader, ']', cause);

    struct buffer *text = &reader->document->merge_text;
    const size_t start = text->size;
    if (!read_string(reader, text))
        return false;
    const struct str line = str_slice(buffer_str(text), start, text->size);
    if (str_starts_with(line, STR("#version"))) {
        buffer_truncate(text, start);
        return true;
    }

    const size_t space = str_find(line, STR(" "));
    if (space == STR_NOT_FOUND)
        return fail(reader, cause);
    memmove(text->data + start + space, line.data + space + 1, line.size - space - 1);
    buffer_truncate(text, text->size - 1);
    array_push(&reader->document->merge_ends, start + space);
    array_push(&reader->document->merge_ends, text->size);
    return true;
}

static bool read_merges(struct reader *reader)
{
    if (!expect(reader, '[', "\"merges\" must be an array"))
        return false;
    if (accept(reader, ']'))
        return true;
    do {
        if (!read_merge(reader))
            return false;
    } while (accept(reader, ','));
    return expect(reader, ']', "expected ',' or ']'");
}

static bool check_room_for_value(struct reader *reader)
{
    peek(reader);
    struct json_size *size = &reader->unchecked;
    json_size_add_container(size, str_slice(reader->text, reader->at, reader->text.size));
    if (++size->values + size->containers < VALUES_PER_CHECK)
        return true;
    const bool fits = json_size_check_room(*size, reader->error);
    *size = (struct json_size){0};
    return fits;
}

static bool read_plain_member(struct reader *reader, struct str key, json_t *object)
{
    json_t *value = check_room_for_value(reader) ? read_value(reader) : NULL;
    return value && json_object_set_new(object, key.data, value) == 0;
}

/* Each table leaves `true` in the tree, to show that the file had it. */
static bool read_model_member(struct reader *reader, struct str key, json_t *model)
{
    if (str_equal(key, STR("vocab")) && peek(reader) == '{') {
        json_object_set_new(model, "vocab", json_true());
        return read_object(reader, read_token, NULL);
    }
    if (str_equal(key, STR("vocab")) && accept(reader, '[')) {
        json_object_set_new(model, "vocab", json_true());
        return read_scored_tokens(reader);
    }
    if (str_equal(key, STR("merges"))) {
        json_object_set_new(model, "merges", json_true());
        return read_merges(reader);
    }
    return read_plain_member(reader, key, model);
}

static bool read_root_member(struct reader *reader, struct str key, json_t *root)
{
    if (!str_equal(key, STR("model")))
        return read_plain_member(reader, key, root);
    json_t *model = json_object();
    json_object_set_new(root, "model", model);
    return read_object(reader, read_model_member, model);
}

bool document_parse(struct document *document, struct str text, struct error *error)
{
    struct reader reader = {.text = text, .document = document, .error = error};
    document->root = json_object();
    if (!read_object(&reader, read_root_member, document->root))
        return false;
    peek(&reader);
    return reader.at == text.size || fail(&reader, "text after the end of the JSON object");
}

bool document_parse_lines(struct document *document, struct str text, struct error *error)
{
    document->root = json_pack("{s{ss}}", "model", "type", "WordPiece");
    struct reader reader = {.text = text, .at = unicode_valid_prefix(text), .error = error};
    if (reader.at < text.size)
        return fail(&reader, "the text is not UTF-8");

    text = str_trim_end(text);
    const struct str line_end = str_find(text, STR("\n")) == STR_NOT_FOUND ? STR("\r") : STR("\n");
    reader.at = 0;
    for (int32_t id = 0; reader.at < text.size; id++) {
        const struct str rest = str_slice(text, reader.at, text.size);
        const size_t newline = str_find(rest, line_end);
        const struct str line = str_slice(rest, 0, MIN_OF(newline, rest.size));
        const struct str spelling = unicode_trim_end(line);
        if (id > MAX_TOKEN_ID)
            return fail(&reader, "more than 2^24 tokens");
        if (id == 0 && spelling.size == 0)
            return fail(&reader, "a blank first line would shift every id");
        vocabulary_add(&document->vocabulary, spelling, id);
        reader.at += line.size + 1;
    }
    return true;
}

void document_free(struct document *document)
{
    json_decref(document->root);
    model_proto_free(&document->proto);
    vocabulary_free(&document->vocabulary);
    array_free(&document->scores);
    buffer_free(&document->merge_text);
    array_free(&document->merge_ends);
}
