/* Loads a tokenizer, and encodes and decodes with it. The parts are a text, tokenizer.json or else
 * vocab.txt, and the files of settings. */
#include "fuzz/fuzz.h"
#include "fuzz/tokens.h"

/* With a byte-level tokenizer, any text comes back as it was. */
static void check_round_trip(struct str text)
{
    static struct tokenizer *tokenizer;
    struct error error = {0};
    if (!tokenizer)
        tokenizer = tokenizer_load(fuzz_fixture("."), &error);
    assert(tokenizer);

    int_array ids = {0};
    const bool ok = tokenizer_encode(tokenizer, text, (struct encode_options){0}, &ids, &error);
    assert(ok == fuzz_is_utf8(text));
    if (fuzz_outcome(ok, &error)) {
        struct buffer decoded = decode_ids(tokenizer, &ids, 0, (struct decode_options){0});
        assert(str_equal(buffer_str(&decoded), text));
        buffer_free(&decoded);
    }
    array_free(&ids);
}

void fuzz_one(struct str input)
{
    const struct str text = fuzz_next_part(&input);
    const struct str file = fuzz_next_part(&input);
    check_round_trip(text);

    const bool is_json = str_starts_with(file, STR("{"));
    fuzz_write("tokenizer.json", is_json ? file : STR(""));
    fuzz_write("vocab.txt", is_json ? STR("") : file);
    check_folder(text, input);
}
