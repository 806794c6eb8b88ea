/* Compiles schemas for the Python tests, over the tokenizer in the folder that it is given. Each
 * line of input is {"schema", "form", "compact", "texts", "walks", "seed"}, with the schema as
 * text. It gets a line with "error" and "unsupported", or with "accepted" for each text and
 * "walks", the texts of those random walks that came to an end. */
#include <stdio.h>
#include <stdlib.h>

#include "text/grammar/grammar.h"
#include "text/schema/schema.h"

enum {
    LONGEST_WALK = 3000
};

struct vocabulary {
    struct tokenizer *tokenizer;
    struct lexicon *lexicon;
    int size;
    struct buffer *bytes; /* [size] */
    uint32_t *mask;
};

static bool is_permitted(const struct vocabulary *vocabulary, int token)
{
    return vocabulary->mask[token / 32] >> token % 32 & 1;
}

static bool accepts(const struct vocabulary *vocabulary, struct grammar *grammar, json_t *text)
{
    struct error error = {0};
    int_array tokens = {0};
    const struct str bytes = str_from_json(text);
    if (!tokenizer_encode(vocabulary->tokenizer, bytes, (struct encode_options){0}, &tokens,
                          &error))
        abort();

    struct matcher *matcher = matcher_create(grammar);
    size_t taken = 0;
    while (taken < tokens.count && matcher_advance(matcher, tokens.items[taken]))
        taken++;
    const bool is_accepted = taken == tokens.count && matcher_can_end(matcher);
    matcher_free(matcher);
    array_free(&tokens);
    return is_accepted;
}

/* Tokens that close something gain on the others as `haste` grows, so that most walks end. */
static double weigh(struct str token, double haste)
{
    if (token.size == 1 && token.data[0] && strchr("\"]}", token.data[0]))
        return haste;
    if (token.size == 1 && token.data[0] == ',')
        return 4;
    return (uint8_t)token.data[0] < 0x80 ? 1 : 0.05;
}

/* -1 if the mask is empty. */
static int draw(const struct vocabulary *vocabulary, double haste, unsigned short seed[3])
{
    double total = 0;
    for (int token = 0; token < vocabulary->size; token++)
        if (is_permitted(vocabulary, token))
            total += weigh(buffer_str(&vocabulary->bytes[token]), haste);

    double left = total * erand48(seed);
    int drawn = -1;
    for (int token = 0; token < vocabulary->size && left >= 0; token++) {
        if (is_permitted(vocabulary, token)) {
            left -= weigh(buffer_str(&vocabulary->bytes[token]), haste);
            drawn = token;
        }
    }
    return drawn;
}

/* Appends the text to "walks" if it ends, and to "stuck" if it can neither end nor go on. */
static void walk(const struct vocabulary *vocabulary, struct grammar *grammar,
                 unsigned short seed[3], json_t *reply)
{
    struct matcher *matcher = matcher_create(grammar);
    struct buffer text = {0};
    const double pace = erand48(seed) * erand48(seed);
    const char *outcome = NULL;
    for (int step = 0; step < LONGEST_WALK && !outcome; step++) {
        const bool has_mask = matcher_mask(matcher, vocabulary->mask);
        const int token = has_mask ? draw(vocabulary, 1 + 20 * pace + step * pace, seed) : -1;
        if (has_mask && matcher_can_end(matcher) && (token < 0 || erand48(seed) < 0.25))
            outcome = "walks";
        else if (token < 0 || !matcher_advance(matcher, token))
            outcome = "stuck";
        else
            buffer_append(&text, buffer_str(&vocabulary->bytes[token]));
    }

    if (outcome) {
        json_t *string = json_stringn(buffer_str(&text).data, text.size);
        json_array_append_new(json_object_get(reply, outcome),
                              string ? string : json_string("(broken UTF-8)"));
    }
    buffer_free(&text);
    matcher_free(matcher);
}

/* A line for each property, as `name=<string>` or `name=value`. */
static phrase write_arguments(struct phrasebook *book, json_t *schema,
                              struct schema_options options)
{
    schema_property_list properties = {0};
    schema_list_properties(book, schema, options, &properties);

    phrase lines = EMPTY_TEXT;
    for (size_t i = 0; i < properties.count; i++) {
        const struct schema_property *property = &properties.items[i];
        const phrase string = SEQUENCE(book, phrase_text(book, STR("<")), property->characters,
                                       phrase_text(book, STR(">")));
        const phrase none = property->admits_null ? phrase_text(book, STR("None")) : NO_TEXT;
        const phrase line =
            SEQUENCE(book, phrase_text(book, property->name), phrase_text(book, STR("=")),
                     CHOICE(book, string, property->other, none), phrase_text(book, STR("\n")));
        lines = SEQUENCE(book, lines, property->is_required ? line : phrase_optional(book, line));
    }
    array_free(&properties);
    return lines;
}

static struct grammar *compile(const struct vocabulary *vocabulary, json_t *request,
                               struct error *error)
{
    static const struct {
        const char *name;
        phrase (*write)(struct phrasebook *, json_t *, struct schema_options);
    } forms[] = {
        {"value", schema_phrase},
        {"object", schema_object_phrase},
        {"arguments", write_arguments},
    };

    json_error_t why;
    const char *text = json_string_value(json_object_get(request, "schema"));
    json_t *schema = json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, &why);
    if (!schema) {
        error_set(error, ERROR_MALFORMED, "%s", why.text);
        return NULL;
    }

    const struct schema_options options = {json_is_true(json_object_get(request, "compact"))};
    struct phrasebook *book = phrasebook_create(error);
    phrase root = NO_TEXT;
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (strcmp(forms[i].name, json_string_value(json_object_get(request, "form"))) == 0)
            root = forms[i].write(book, schema, options);
    json_decref(schema);
    return grammar_compile(book, root, vocabulary->lexicon);
}

static json_t *answer(const struct vocabulary *vocabulary, json_t *request)
{
    struct error error = {0};
    struct grammar *grammar = compile(vocabulary, request, &error);
    if (!grammar)
        return json_pack("{sssb}", "error", error.message, "unsupported",
                         error.kind == ERROR_UNSUPPORTED);

    json_t *reply = json_pack("{s[]s[]s[]}", "accepted", "walks", "stuck");
    size_t index;
    json_t *text;
    json_array_foreach (json_object_get(request, "texts"), index, text) {
        json_array_append_new(json_object_get(reply, "accepted"),
                              json_boolean(accepts(vocabulary, grammar, text)));
    }

    const json_int_t number = json_integer_value(json_object_get(request, "seed"));
    unsigned short seed[3] = {0x330E, (unsigned short)number, (unsigned short)(number >> 16)};
    for (json_int_t i = 0; i < json_integer_value(json_object_get(request, "walks")); i++)
        walk(vocabulary, grammar, seed, reply);
    grammar_release(grammar);
    return reply;
}

int main(int argc, char **argv)
{
    struct error error = {0};
    struct vocabulary vocabulary = {argc == 2 ? tokenizer_load(argv[1], &error) : NULL};
    if (!vocabulary.tokenizer) {
        fprintf(stderr, "usage: probe_schema FOLDER. %s\n", error.message);
        return EXIT_FAILURE;
    }
    vocabulary.size = tokenizer_size(vocabulary.tokenizer);
    vocabulary.lexicon = lexicon_create(vocabulary.tokenizer, vocabulary.size);
    vocabulary.mask = memory_alloc(mask_words(vocabulary.size), sizeof *vocabulary.mask);
    vocabulary.bytes = memory_alloc((size_t)vocabulary.size, sizeof *vocabulary.bytes);
    for (int token = 0; token < vocabulary.size; token++)
        tokenizer_token_bytes(vocabulary.tokenizer, token, &vocabulary.bytes[token]);

    for (json_t *request;
         (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));) {
        json_t *reply = answer(&vocabulary, request);
        json_dumpf(reply, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
        fflush(stdout);
        json_decref(reply);
        json_decref(request);
    }

    for (int token = 0; token < vocabulary.size; token++)
        buffer_free(&vocabulary.bytes[token]);
    free(vocabulary.bytes);
    free(vocabulary.mask);
    lexicon_free(vocabulary.lexicon);
    tokenizer_free(vocabulary.tokenizer);
    return EXIT_SUCCESS;
}
