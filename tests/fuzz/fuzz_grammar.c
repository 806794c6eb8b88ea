/* Compiles a regular expression or an EBNF grammar, and walks it. The first byte says which. */
#include "fuzz/fuzz.h"
#include "fuzz/walk.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/regex.h"

typedef phrase reader(struct phrasebook *book, struct str source);

/* phrase_matches works on characters, and shares no code with the masks, which work on bytes. */
static void check_match(reader *read, struct str pattern, struct str text)
{
    struct error error = {0};
    struct phrasebook *book = walk_open_book(&error);
    const bool matches = phrase_matches(book, read(book, pattern), text);
    assert(matches || error.kind);
    phrasebook_free(book);
}

void fuzz_one(struct str input)
{
    static reader *const readers[] = {regex_whole, regex_within, regex_maybe_within, ebnf_read};
    if (input.size == 0)
        return;
    reader *read = readers[(uint8_t)input.data[0] % COUNT_OF(readers)];
    const struct str source = str_slice(input, 1, input.size);

    struct error error = {0};
    struct phrasebook *book = walk_open_book(&error);
    struct buffer text = {0};
    if (walk(book, read(book, source), fuzz_random(input), &text)) {
        assert(fuzz_is_utf8(buffer_str(&text)));
        if (read != ebnf_read)
            check_match(read, source, buffer_str(&text));
    }
    buffer_free(&text);
}
