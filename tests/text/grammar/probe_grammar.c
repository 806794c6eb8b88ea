/* probe_grammar FOLDER [SIZE] makes a lexicon of a tokenizer, then answers each JSON line on
 * standard input with one on standard output. A phrase is a list such as ["both", ["whole", "a+"],
 * ...].
 *
 *   ["matches", phrase, texts] -> what phrase_matches says of each, or {"error": ...}
 *   ["compile", phrase]        -> null, or {"error": ...}; it replaces the grammar and its matchers
 *   ["create"]                 -> the number of a new matcher
 *   ["mask", matcher]          -> the mask's bytes in hexadecimal, or null
 *   ["can_end", matcher]       -> true or false
 *   ["advance", matcher, ids]  -> how many of them it took
 *   ["takes", matcher]         -> the tokens that it would take, by trying each
 *   ["retreat", matcher, n]    -> null
 *   ["bytes"]                  -> grammar_bytes
 */
#include <jansson.h>
#include <stdio.h>

#include "text/grammar/ebnf.h"
#include "text/grammar/grammar.h"
#include "text/grammar/regex.h"

struct probe {
    struct lexicon *lexicon;
    int size;
    struct grammar *grammar;
    ARRAY(struct matcher *) matchers;
};

static struct str text_at(const json_t *list, size_t index)
{
    const json_t *text = json_array_get(list, index);
    return str_from_json(text);
}

static int32_t number_at(const json_t *list, size_t index)
{
    return (int32_t)json_integer_value(json_array_get(list, index));
}

static const struct {
    const char *name;
    phrase (*read)(struct phrasebook *, struct str);
} readers[] = {
    {"text", phrase_text},  {"marker", phrase_marker}, {"without", phrase_without},
    {"whole", regex_whole}, {"within", regex_within},  {"maybe", regex_maybe_within},
    {"ebnf", ebnf_read},
};

static phrase write_phrase(struct phrasebook *book, const json_t *list)
{
    const struct str name = text_at(list, 0);
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        if (str_equal(name, str_from(readers[i].name)))
            return readers[i].read(book, text_at(list, 1));
    }

    phrase_list parts = {0};
    array_reserve(&parts, 2);
    for (size_t i = 1; json_is_array(json_array_get(list, i)); i++)
        array_push(&parts, write_phrase(book, json_array_get(list, i)));
    phrase whole;
    if (str_equal(name, STR("both")))
        whole = phrase_both(book, parts.items[0], parts.items[1]);
    else if (str_equal(name, STR("except")))
        whole = phrase_except(book, parts.items[0], parts.items[1]);
    else if (str_equal(name, STR("json")))
        whole = phrase_escape_json(book, parts.items[0]);
    else if (str_equal(name, STR("repeat")))
        whole = phrase_repeat(book, parts.items[0], number_at(list, 2), number_at(list, 3));
    else if (str_equal(name, STR("choice")))
        whole = phrase_choice(book, parts.items, parts.count);
    else
        whole = phrase_sequence(book, parts.items, parts.count);
    array_free(&parts);
    return whole;
}

static json_t *answer_matches(struct probe *probe, const json_t *request)
{
    struct error error = {0};
    struct phrasebook *book = phrasebook_create(&error);
    const phrase characters = write_phrase(book, json_array_get(request, 1));
    const json_t *texts = json_array_get(request, 2);
    json_t *verdicts = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(verdicts,
                              json_boolean(phrase_matches(book, characters, text_at(texts, i))));
    phrasebook_free(book);
    if (error.kind == ERROR_NONE)
        return verdicts;
    json_decref(verdicts);
    return json_pack("{ss}", "error", error.message);
}

static void drop_grammar(struct probe *probe)
{
    grammar_release(probe->grammar);
    for (size_t i = 0; i < probe->matchers.count; i++)
        matcher_free(probe->matchers.items[i]);
    array_free(&probe->matchers);
}

static json_t *answer_compile(struct probe *probe, const json_t *request)
{
    drop_grammar(probe);
    struct error error = {0};
    struct phrasebook *book = phrasebook_create(&error);
    const phrase root = write_phrase(book, json_array_get(request, 1));
    probe->grammar = grammar_compile(book, root, probe->lexicon);
    return probe->grammar ? json_null() : json_pack("{ss}", "error", error.message);
}

static json_t *answer_create(struct probe *probe, const json_t *request)
{
    array_push(&probe->matchers, matcher_create(probe->grammar));
    return json_integer((json_int_t)probe->matchers.count - 1);
}

static struct matcher *matcher_of(const struct probe *probe, const json_t *request)
{
    return probe->matchers.items[number_at(request, 1)];
}

static json_t *answer_mask(struct probe *probe, const json_t *request)
{
    const size_t words = mask_words(probe->size);
    uint32_t *mask = memset(memory_alloc(words, sizeof *mask), 0xFF, words * sizeof *mask);
    char *digits = memory_alloc(2 * words * sizeof *mask + 1, 1);
    const bool is_made = matcher_mask(matcher_of(probe, request), mask);
    str_write_hex(STR_OF_ITEMS(mask, words), digits);
    json_t *answer = is_made ? json_string(digits) : json_null();
    free(digits);
    free(mask);
    return answer;
}

static json_t *answer_can_end(struct probe *probe, const json_t *request)
{
    return json_boolean(matcher_can_end(matcher_of(probe, request)));
}

static json_t *answer_advance(struct probe *probe, const json_t *request)
{
    const json_t *tokens = json_array_get(request, 2);
    size_t taken = 0;
    while (taken < json_array_size(tokens) &&
           matcher_advance(matcher_of(probe, request), number_at(tokens, taken)))
        taken++;
    return json_integer((json_int_t)taken);
}

static json_t *answer_takes(struct probe *probe, const json_t *request)
{
    struct matcher *matcher = matcher_of(probe, request);
    json_t *tokens = json_array();
    for (int32_t token = -1; token <= probe->size; token++) {
        if (matcher_advance(matcher, token)) {
            json_array_append_new(tokens, json_integer(token));
            matcher_retreat(matcher, 1);
        }
    }
    return tokens;
}

static json_t *answer_retreat(struct probe *probe, const json_t *request)
{
    matcher_retreat(matcher_of(probe, request), number_at(request, 2));
    return json_null();
}

static json_t *answer_bytes(struct probe *probe, const json_t *request)
{
    return json_integer((json_int_t)grammar_bytes(probe->grammar));
}

static const struct {
    const char *name;
    json_t *(*answer)(struct probe *, const json_t *);
} commands[] = {
    {"matches", answer_matches}, {"compile", answer_compile}, {"create", answer_create},
    {"mask", answer_mask},       {"can_end", answer_can_end}, {"advance", answer_advance},
    {"takes", answer_takes},     {"retreat", answer_retreat}, {"bytes", answer_bytes},
};

int main(int argc, char **argv)
{
    struct error error = {0};
    struct tokenizer *tokenizer = tokenizer_load(argc > 1 ? argv[1] : ".", &error);
    if (!tokenizer) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    struct probe probe = {.size = argc > 2 ? atoi(argv[2]) : tokenizer_size(tokenizer)};
    probe.lexicon = lexicon_create(tokenizer, probe.size);
    tokenizer_free(tokenizer);

    json_t *request;
    while ((request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL))) {
        for (size_t i = 0; i < COUNT_OF(commands); i++) {
            if (!str_equal(text_at(request, 0), str_from(commands[i].name)))
                continue;
            json_t *answer = commands[i].answer(&probe, request);
            json_dumpf(answer, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
            json_decref(answer);
        }
        putchar('\n');
        fflush(stdout);
        json_decref(request);
    }
    drop_grammar(&probe);
    lexicon_free(probe.lexicon);
    return 0;
}
