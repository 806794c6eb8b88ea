/* Loads a SentencePiece model, and encodes and decodes with it. The parts are a text,
 * tokenizer.model, and the files of settings. */
#include "fuzz/fuzz.h"
#include "fuzz/tokens.h"

void fuzz_one(struct str input)
{
    const struct str text = fuzz_next_part(&input);
    fuzz_write("tokenizer.model", fuzz_next_part(&input));
    check_folder(text, input);
}
