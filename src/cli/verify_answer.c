/* Reads answers as a client would. Floats are printed with all their digits, so no bit is lost. */
#include "cli/verify_answer.h"

#include <inttypes.h>

#include "base/dtype.h"

static int32_t id_in(const char *name)
{
    const char *colon = name ? strchr(name, ':') : NULL;
    return colon ? (int32_t)strtol(colon + 1, NULL, 10) : -1;
}

static void read_choice(struct verify_answer *answer, const json_t *choice)
{
    const json_t *text = json_object_get(choice, "text");
    if (json_is_string(text))
        buffer_append(&answer->text, str_from_json(text));

    const json_t *logprobs = json_object_get(choice, "logprobs");
    const json_t *names = json_object_get(logprobs, "tokens");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const int place = answer->tokens++;
        const char *name = json_string_value(json_array_get(names, i));
        json_t *value = json_array_get(json_object_get(logprobs, "token_logprobs"), i);
        array_push(&answer->numbers, (struct verify_number){NUMBER_DRAWN, place, id_in(name),
                                                            (float)json_number_value(value)});

        json_t *alternatives = json_array_get(json_object_get(logprobs, "top_logprobs"), i);
        json_object_foreach (alternatives, name, value) {
            array_push(&answer->numbers,
                       (struct verify_number){NUMBER_ALTERNATIVE, place, id_in(name),
                                              (float)json_number_value(value)});
        }
    }
}

/* One vector, or one for each token. */
static void read_vectors(struct verify_answer *answer, const json_t *data)
{
    if (json_is_number(data)) {
        const int place = (int)answer->numbers.count;
        array_push(&answer->numbers,
                   (struct verify_number){NUMBER_POOLED, place, 0, (float)json_number_value(data)});
    }
    for (size_t i = 0; i < json_array_size(data); i++)
        read_vectors(answer, json_array_get(data, i));
}

static bool read_chunk(struct verify_answer *answer, struct str text, struct error *error)
{
    json_error_t why;
    json_t *chunk =
        json_loadb(text.data, text.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &why);
    if (!chunk)
        return error_fail(error, ERROR_MALFORMED, "the answer is not JSON: %s", why.text);

    answer->chunks++;
    read_choice(answer, json_array_get(json_object_get(chunk, "choices"), 0));
    read_vectors(answer,
                 json_object_get(json_array_get(json_object_get(chunk, "data"), 0), "data"));
    if (!answer->lease)
        answer->lease = json_incref(json_object_get(chunk, "kv_transfer_params"));
    json_decref(chunk);
    return true;
}

static bool read_events(struct verify_answer *answer, struct str events, struct error *error)
{
    const struct str label = STR("data: "), gap = STR("\n\n");
    while (!str_starts_with(events, STR("data: [DONE]"))) {
        const size_t end = str_find(events, gap);
        if (end == STR_NOT_FOUND || !str_starts_with(events, label))
            return error_fail(error, ERROR_MALFORMED, "the stream ends before its [DONE]");
        if (!read_chunk(answer, str_slice(events, label.size, end), error))
            return false;
        events = str_slice(events, end + gap.size, events.size);
    }
    return true;
}

bool verify_answer_read(struct verify_answer *answer, struct str body, struct error *error)
{
    const bool is_whole = str_starts_with(body, STR("{"));
    return (is_whole ? read_chunk : read_events)(answer, body, error) &&
           (answer->numbers.count > 0 ||
            error_fail(error, ERROR_MALFORMED, "the answer has no number to compare"));
}

void verify_answer_free(struct verify_answer *answer)
{
    array_free(&answer->numbers);
    buffer_free(&answer->text);
    json_decref(answer->lease);
    *answer = (struct verify_answer){0};
}

static bool number_differs(struct verify_number wanted, struct verify_number got,
                           struct buffer *where)
{
    const bool same_token = wanted.kind == got.kind && wanted.token == got.token;
    if (same_token && float_to_bits(wanted.value) == float_to_bits(got.value))
        return false;

    if (wanted.kind == NUMBER_POOLED)
        buffer_format(where, "value %d", wanted.place);
    else if (same_token)
        buffer_format(where, "at output token %d, the logprob of id %d", wanted.place, got.token);
    else
        buffer_format(where, "%soutput token %d",
                      wanted.kind == NUMBER_DRAWN ? "" : "an alternative to ", wanted.place);

    if (same_token)
        buffer_format(where, " is %.9g (0x%08" PRIx32 "), not %.9g (0x%08" PRIx32 ")", got.value,
                      float_to_bits(got.value), wanted.value, float_to_bits(wanted.value));
    else
        buffer_format(where, " is id %d, not %d", got.token, wanted.token);
    return true;
}

bool verify_answer_differs(const struct verify_answer *reference, const struct verify_answer *other,
                           struct buffer *where)
{
    const size_t wanted = reference->numbers.count, got = other->numbers.count;
    for (size_t i = 0; i < MIN_OF(wanted, got); i++) {
        if (number_differs(reference->numbers.items[i], other->numbers.items[i], where))
            return true;
    }
    if (wanted != got) {
        buffer_format(where, "it has %zu numbers, not %zu", got, wanted);
        return true;
    }
    if (str_equal(buffer_str(&reference->text), buffer_str(&other->text)))
        return false;
    buffer_append(where, STR("the tokens are equal, but their text is not"));
    return true;
}
