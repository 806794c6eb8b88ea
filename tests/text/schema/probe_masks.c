/* probe_masks FOLDER times masks over a tokenizer's vocabulary, for bench/masks.py. It first prints
 * the seconds that the lexicon took, and then answers each JSON line on standard input:
 *
 *   {"schema": ..., "outputs": [ids, ...]} -> {"compile": seconds, "masks": [seconds, ...]}
 *
 * There is a mask before each token. The answer is null unless every output is accepted. */
#include <stdio.h>

#include "base/clock.h"
#include "text/grammar/grammar.h"
#include "text/schema/schema.h"

/* A mask's time includes taking the token. */
static bool time_output(struct grammar *grammar, const json_t *tokens, uint32_t *mask,
                        json_t *times)
{
    struct matcher *matcher = matcher_create(grammar);
    bool is_accepted = true;
    for (size_t i = 0; i < json_array_size(tokens) && is_accepted; i++) {
        const int32_t token = (int32_t)json_integer_value(json_array_get(tokens, i));
        const double start = clock_seconds();
        is_accepted = matcher_mask(matcher, mask) && (mask[token / 32] >> (token % 32) & 1) &&
                      matcher_advance(matcher, token);
        json_array_append_new(times, json_real(clock_seconds() - start));
    }
    is_accepted &= matcher_can_end(matcher);
    matcher_free(matcher);
    return is_accepted;
}

static json_t *time_schema(const struct lexicon *lexicon, const json_t *request, uint32_t *mask)
{
    struct error error = {0};
    const double start = clock_seconds();
    struct phrasebook *book = phrasebook_create(&error);
    const phrase root =
        schema_phrase(book, json_object_get(request, "schema"), (struct schema_options){0});
    struct grammar *grammar = grammar_compile(book, root, lexicon);
    const double seconds = clock_seconds() - start;

    const json_t *outputs = json_object_get(request, "outputs");
    json_t *times = json_array();
    bool is_accepted = grammar != NULL;
    for (size_t i = 0; i < json_array_size(outputs) && is_accepted; i++)
        is_accepted = time_output(grammar, json_array_get(outputs, i), mask, times);
    grammar_release(grammar);

    json_t *answer =
        is_accepted ? json_pack("{sf sO}", "compile", seconds, "masks", times) : json_null();
    json_decref(times);
    return answer;
}

static void print_line(json_t *answer)
{
    json_dumpf(answer, stdout, JSON_COMPACT | JSON_ENCODE_ANY);
    putchar('\n');
    fflush(stdout);
    json_decref(answer);
}

int main(int argc, char **argv)
{
    struct error error = {0};
    struct tokenizer *tokenizer = tokenizer_load(argc > 1 ? argv[1] : ".", &error);
    if (!tokenizer) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    const double start = clock_seconds();
    struct lexicon *lexicon = lexicon_create(tokenizer, tokenizer_size(tokenizer));
    print_line(json_real(clock_seconds() - start));

    uint32_t *mask = memory_alloc(mask_words(tokenizer_size(tokenizer)), sizeof *mask);
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        print_line(request ? time_schema(lexicon, request, mask) : json_null());
        json_decref(request);
    }
    free(line);
    free(mask);
    lexicon_free(lexicon);
    tokenizer_free(tokenizer);
    return 0;
}
