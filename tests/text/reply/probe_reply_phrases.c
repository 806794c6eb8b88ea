/* Compiles a style's phrase for the tokenizer in the folder that is its argument, with the schema
 * in `content` if there is one. Says for each list in `outputs` whether those tokens are accepted.
 * Then walks through random permitted tokens `walks` times, and parses what comes of that. */
#include <stdio.h>

#include "base/random.h"
#include "probing.h"
#include "text/grammar/grammar.h"
#include "text/reply/phrases.h"

enum {
    MAX_WALK = 4000, /* tokens */
    TRIES = 8,       /* for each token, to draw one of the favourites */
};

static struct tokenizer *tokenizer;
static struct lexicon *lexicon;

static bool accepts(struct grammar *grammar, const json_t *tokens)
{
    struct matcher *matcher = matcher_create(grammar);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(tokens); i++)
        ok = matcher_advance(matcher, (int32_t)json_integer_value(json_array_get(tokens, i)));
    ok = ok && matcher_can_end(matcher);
    matcher_free(matcher);
    return ok;
}

/* -1 if no token is permitted. */
static int32_t draw(struct matcher *matcher, const json_t *favourites, uint64_t seed)
{
    for (int i = 0; i < TRIES; i++) {
        const size_t index = random_at(seed, i) % json_array_size(favourites);
        const int32_t token = (int32_t)json_integer_value(json_array_get(favourites, index));
        if (matcher_advance(matcher, token))
            return token;
    }

    const int size = tokenizer_size(tokenizer);
    uint32_t *mask = memory_alloc(mask_words(size), sizeof *mask);
    int_array permitted = {0};
    const bool has_mask = matcher_mask(matcher, mask);
    for (int32_t token = 0; has_mask && token < size; token++) {
        if (mask[token / 32] >> token % 32 & 1)
            array_push(&permitted, token);
    }
    const int32_t token =
        permitted.count > 0 ? permitted.items[random_at(seed, TRIES) % permitted.count] : -1;
    array_free(&permitted);
    free(mask);
    return token >= 0 && matcher_advance(matcher, token) ? token : -1;
}

/* Null if the walk does not end. */
static json_t *walk(const struct reply_style *style, struct grammar *grammar,
                    const json_t *favourites, uint64_t seed)
{
    struct matcher *matcher = matcher_create(grammar);
    struct detokenizer *detokenizer = detokenizer_create(tokenizer, (struct decode_options){0});
    struct buffer text = {0};
    int_array cuts = {0};
    for (int i = 0; i < MAX_WALK; i++) {
        const uint64_t bits = random_at(seed, i);
        const bool ends = matcher_can_end(matcher) && bits % (i < 20 ? 40 : 3) == 0;
        const int32_t token = ends ? -1 : draw(matcher, favourites, bits);
        if (token < 0)
            break;
        detokenizer_push(detokenizer, token, &text);
        array_push(&cuts, (int32_t)text.size);
    }

    json_t *result =
        matcher_can_end(matcher) ? parse_pieces(style, buffer_str(&text), &cuts) : json_null();
    json_object_set_new(result, "text", json_stringn(buffer_str(&text).data, text.size));
    array_free(&cuts);
    buffer_free(&text);
    detokenizer_free(detokenizer);
    matcher_free(matcher);
    return result;
}

static json_t *answer(const struct reply_style *style, const json_t *request)
{
    struct error error = {0};
    struct phrasebook *book = phrasebook_create(&error);
    const struct schema_options options = {0};
    json_t *schema = json_object_get(request, "content");
    const phrase content = schema ? schema_phrase(book, schema, options) : NO_TEXT;
    struct grammar *grammar =
        grammar_compile(book, reply_phrase(book, style, content, options), lexicon);
    if (!grammar)
        return json_pack("{s:s}", "error", error.message);

    json_t *verdicts = json_array(), *walks = json_array();
    const json_t *outputs = json_object_get(request, "outputs");
    for (size_t i = 0; i < json_array_size(outputs); i++)
        json_array_append_new(verdicts, json_boolean(accepts(grammar, json_array_get(outputs, i))));
    for (int i = 0; i < json_integer_value(json_object_get(request, "walks")); i++)
        json_array_append_new(walks,
                              walk(style, grammar, json_object_get(request, "favourites"), i));
    grammar_release(grammar);
    return json_pack("{s:o, s:o}", "accepted", verdicts, "walks", walks);
}

int main(int argc, char **argv)
{
    struct error error = {0};
    tokenizer = tokenizer_load(argv[1], &error);
    if (!tokenizer) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    lexicon = lexicon_create(tokenizer, tokenizer_size(tokenizer));
    answer_requests(answer);
    lexicon_free(lexicon);
    tokenizer_free(tokenizer);
    return 0;
}
