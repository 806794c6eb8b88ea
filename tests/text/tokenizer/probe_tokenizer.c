/* probe_tokenizer FOLDER loads a tokenizer, then answers each JSON line on standard input with one
 * on standard output:
 *
 *   {"text": ..., "special": true}            -> the ids, or {"error": ...}
 *   {"ids": ..., "prompt": ..., "skip": true} -> the text of each push, then of the finish
 *   {"token": ...}                            -> its spelling, bytes and id, and the size
 *   {"first": ..., "limit": ...}              -> the encoding of a tokenizer_input with these
 * fields
 *   {}                                        -> cuts_left and gives_types
 */
#include <jansson.h>
#include <stdio.h>

#include "text/tokenizer/tokenizer.h"

static struct str text_of(const json_t *request, const char *key)
{
    const json_t *value = json_object_get(request, key);
    return str_from_json(value);
}

static json_t *list_of(const int_array *ids)
{
    json_t *list = json_array();
    for (size_t i = 0; i < ids->count; i++)
        json_array_append_new(list, json_integer(ids->items[i]));
    return list;
}

static json_t *encode_input(const struct tokenizer *tokenizer, const json_t *request)
{
    const struct tokenizer_input input = {
        .first = text_of(request, "first"),
        .second = text_of(request, "second"),
        .is_pair = json_is_string(json_object_get(request, "second")),
        .add_special_tokens = !json_is_false(json_object_get(request, "special")),
        .lower_case = json_is_true(json_object_get(request, "lower_case")),
        .limit = json_integer_value(json_object_get(request, "limit")),
        .cut_left = json_is_true(json_object_get(request, "cut_left")),
        .first_limit = json_integer_value(json_object_get(request, "first_limit")),
        .second_limit = json_integer_value(json_object_get(request, "second_limit")),
    };
    struct encoding encoding = {0};
    struct error error = {0};
    if (!tokenizer_encode_input(tokenizer, &input, &encoding, &error))
        return json_pack("{ss}", "error", error.message);
    json_t *answer = json_pack("{so so si}", "ids", list_of(&encoding.ids), "types",
                               list_of(&encoding.types), "uncut", (int)encoding.uncut);
    encoding_free(&encoding);
    return answer;
}

static json_t *encode(const struct tokenizer *tokenizer, const json_t *request)
{
    const struct str text = text_of(request, "text");
    const struct encode_options options = {json_is_true(json_object_get(request, "special"))};
    int_array ids = {0};
    struct error error = {0};
    json_t *answer = tokenizer_encode(tokenizer, text, options, &ids, &error)
                         ? list_of(&ids)
                         : json_pack("{ss}", "error", error.message);
    array_free(&ids);
    return answer;
}

static int_array read_ids(const json_t *list)
{
    int_array ids = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        array_push(&ids, (int32_t)json_integer_value(json_array_get(list, i)));
    return ids;
}

static json_t *decode(const struct tokenizer *tokenizer, const json_t *request)
{
    const struct decode_options options = {json_is_true(json_object_get(request, "skip"))};
    struct detokenizer *detokenizer = detokenizer_create(tokenizer, options);
    int_array prompt = read_ids(json_object_get(request, "prompt"));
    int_array ids = read_ids(json_object_get(request, "ids"));
    detokenizer_follow(detokenizer, prompt.items, prompt.count);

    json_t *pieces = json_array();
    for (size_t i = 0; i <= ids.count; i++) {
        struct buffer piece = {0};
        if (i < ids.count)
            detokenizer_push(detokenizer, ids.items[i], &piece);
        else
            detokenizer_finish(detokenizer, &piece);
        json_t *text = json_stringn(buffer_str(&piece).data, piece.size);
        json_array_append_new(pieces, text ? text : json_null()); /* null: not whole UTF-8 */
        buffer_free(&piece);
    }
    array_free(&prompt);
    array_free(&ids);
    detokenizer_free(detokenizer);
    return pieces;
}

static json_t *describe(const struct tokenizer *tokenizer, const json_t *request)
{
    const int32_t id = (int32_t)json_integer_value(json_object_get(request, "token"));
    const struct str spelling = tokenizer_spelling(tokenizer, id);
    struct buffer bytes = {0};
    tokenizer_token_bytes(tokenizer, id, &bytes);
    json_t *list = json_array();
    for (size_t i = 0; i < bytes.size; i++)
        json_array_append_new(list, json_integer((uint8_t)bytes.data[i]));
    buffer_free(&bytes);
    return json_pack("{ss% so si si}", "spelling", spelling.data, spelling.size, "bytes", list,
                     "id", tokenizer_find(tokenizer, spelling), "size", tokenizer_size(tokenizer));
}

static json_t *answer_request(const struct tokenizer *tokenizer, const json_t *request)
{
    if (json_object_get(request, "text"))
        return encode(tokenizer, request);
    if (json_object_get(request, "first"))
        return encode_input(tokenizer, request);
    if (json_object_get(request, "ids"))
        return decode(tokenizer, request);
    if (json_object_get(request, "token"))
        return describe(tokenizer, request);
    return json_pack("{sb sb}", "cuts_left", tokenizer_cuts_left(tokenizer), "gives_types",
                     tokenizer_gives_types(tokenizer));
}

int main(int argc, char **argv)
{
    struct error error = {0};
    struct tokenizer *tokenizer = tokenizer_load(argc > 1 ? argv[1] : ".", &error);
    if (!tokenizer) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }

    json_t *request;
    while ((request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL))) {
        json_t *answer = answer_request(tokenizer, request);
        json_dumpf(answer, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
        putchar('\n');
        json_decref(answer);
        json_decref(request);
    }
    tokenizer_free(tokenizer);
    return 0;
}
