/* Parses a request's `text` in many ways, and answers with the distinct results, that of the whole
 * text first. The text is cut at every place, at random ones, and at each place alone or, with
 * `pairs`, each pair. */
#include "base/random.h"
#include "probing.h"

enum {
    RANDOM_WAYS = 16,
    LONG_TEXT = 4096, /* such a text is cut only at every place */
};

static bool is_cut(size_t way, size_t at, size_t size)
{
    if (way < 2)
        return way == 1;
    if (way < 2 + RANDOM_WAYS)
        return random_at(way, at) % way == 0;
    const size_t places = way - (2 + RANDOM_WAYS);
    return at == places % size || at == places / size;
}

static json_t *answer(const struct reply_style *style, const json_t *request)
{
    const json_t *given = json_object_get(request, "text");
    const struct str text = str_from_json(given);
    const bool pairs = json_is_true(json_object_get(request, "pairs"));
    const size_t ways =
        text.size > LONG_TEXT ? 2 : 2 + RANDOM_WAYS + text.size * (pairs ? text.size : 1);

    json_t *results = json_array();
    int_array cuts = {0};
    for (size_t way = 0; way < ways; way++) {
        cuts.count = 0;
        for (size_t at = 0; at < text.size; at++) {
            if (is_cut(way, at, text.size) && (text.data[at] & 0xC0) != 0x80)
                array_push(&cuts, (int32_t)at);
        }
        json_t *result = parse_pieces(style, text, &cuts);
        if (!json_equal(result, json_array_get(results, 0)))
            json_array_append(results, result);
        json_decref(result);
    }
    array_free(&cuts);
    return results;
}

int main(void)
{
    answer_requests(answer);
    return 0;
}
