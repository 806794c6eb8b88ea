/* What must hold for any tokenizer that loads, from either kind of file. */
#pragma once

#include "fuzz/fuzz.h"
#include "text/tokenizer/tokenizer.h"

/* Every piece that a detokenizer gives out is whole UTF-8. */
static inline struct buffer decode_ids(const struct tokenizer *tokenizer, const int_array *ids,
                                       size_t prompt_size, struct decode_options options)
{
    struct buffer text = {0};
    struct detokenizer *detokenizer = detokenizer_create(tokenizer, options);
    if (prompt_size > 0)
        detokenizer_follow(detokenizer, ids->items, prompt_size);
    for (size_t i = prompt_size; i <= ids->count; i++) {
        const size_t start = text.size;
        if (i < ids->count)
            detokenizer_push(detokenizer, ids->items[i], &text);
        else
            detokenizer_finish(detokenizer, &text);
        assert(fuzz_is_utf8(str_slice(buffer_str(&text), start, text.size)));
    }
    detokenizer_free(detokenizer);
    return text;
}

static inline void check_decoding(const struct tokenizer *tokenizer, const int_array *ids,
                                  struct random *dice)
{
    const size_t prompt_size = (size_t)random_below(dice, (int)ids->count / 2 + 1);
    const struct decode_options options = {.skip_special_tokens = random_below(dice, 2)};
    struct buffer text = decode_ids(tokenizer, ids, prompt_size, options);
    for (size_t i = 0; i < ids->count; i++)
        tokenizer_token_bytes(tokenizer, ids->items[i], &text);
    buffer_free(&text);
}

static inline void check_pair(const struct tokenizer *tokenizer, struct str text,
                              struct random *dice)
{
    struct tokenizer_input input = {text, STR("a b"), .add_special_tokens = true};
    input.is_pair = random_below(dice, 2);
    input.lower_case = random_below(dice, 2);
    input.cut_left = random_below(dice, 2);
    input.limit = (size_t)random_below(dice, 12);
    struct encoding encoding = {0};
    struct error error = {0};
    if (fuzz_outcome(tokenizer_encode_input(tokenizer, &input, &encoding, &error), &error)) {
        assert(encoding.ids.count == encoding.types.count && encoding.ids.count <= encoding.uncut);
        assert(input.limit == 0 || encoding.ids.count <= input.limit);
    }
    encoding_free(&encoding);
}

static inline void check_tokenizer(const struct tokenizer *tokenizer, struct str text)
{
    struct random dice = fuzz_random(text);
    const struct encode_options options = {.add_special_tokens = random_below(&dice, 2)};
    const int size = tokenizer_size(tokenizer);
    int_array ids = {0};
    struct error error = {0};
    if (fuzz_outcome(tokenizer_encode(tokenizer, text, options, &ids, &error), &error)) {
        for (size_t i = 0; i < ids.count; i++)
            assert(ids.items[i] >= 0 && ids.items[i] < size);
        check_pair(tokenizer, text, &dice);
        tokenizer_leading_tokens(tokenizer);
    }

    /* A model may draw any token, also one of its padding. */
    for (int i = 0; i < 8; i++)
        array_push(&ids, random_below(&dice, size + 2));
    check_decoding(tokenizer, &ids, &dice);
    array_free(&ids);
}

/* Loads the folder, once the rest of the input has given it the files of settings. */
static inline void check_folder(struct str text, struct str rest)
{
    static const char *const names[] = {"tokenizer_config.json", "config.json",
                                        "special_tokens_map.json", "added_tokens.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        fuzz_write(names[i], fuzz_next_part(&rest));

    struct error error = {0};
    struct tokenizer *tokenizer = tokenizer_load(fuzz_folder(), &error);
    if (fuzz_outcome(tokenizer != NULL, &error))
        check_tokenizer(tokenizer, text);
    tokenizer_free(tokenizer);
}
