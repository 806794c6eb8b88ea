/* Decodes a stream of ids in constant time for each, holding at most three bytes of an unfinished
 * character. */
#include "text/tokenizer/tokenizer.h"

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/sentencepiece.h"
#include "text/tokenizer/unicode.h"

#define REPLACEMENT_CHARACTER STR("\xEF\xBF\xBD")

struct detokenizer {
    const struct tokenizer *tokenizer;
    struct decode_options options;
    enum token_place place; /* of the next token */
    int strips_left;
    bool run_is_broken;  /* the current run of fallback tokens is not UTF-8 */
    struct buffer token; /* scratch for one token's bytes */
    struct buffer held;
};

struct detokenizer *detokenizer_create(const struct tokenizer *tokenizer,
                                       struct decode_options options)
{
    const struct detokenizer detokenizer = {
        .tokenizer = tokenizer,
        .options = options,
        .place = TOKEN_FIRST,
        .strips_left = tokenizer->decoder.strip_count,
    };
    return memory_copy(&detokenizer, sizeof detokenizer);
}

void detokenizer_free(struct detokenizer *detokenizer)
{
    if (!detokenizer)
        return;
    buffer_free(&detokenizer->token);
    buffer_free(&detokenizer->held);
    free(detokenizer);
}

/* Gives out whole characters, less those that the decoder strips from the text's start. */
static void emit(struct detokenizer *detokenizer, struct str characters, struct buffer *text)
{
    const struct str strip = detokenizer->tokenizer->decoder.strip;
    for (; detokenizer->strips_left > 0 && str_starts_with(characters, strip);
         detokenizer->strips_left--)
        characters = str_slice(characters, strip.size, characters.size);
    if (characters.size > 0)
        detokenizer->strips_left = 0;
    buffer_append(text, characters);
}

/* Gives up on the held bytes. The reference writes one U+FFFD for a broken character of byte-level
 * tokens, but one for each fallback token. */
static void replace_held(struct detokenizer *detokenizer, struct buffer *text)
{
    const size_t size = detokenizer->held.size;
    const bool each = detokenizer->tokenizer->decoder.bytes == BYTES_FALLBACK;
    for (size_t i = 0; i < (each ? size : MIN_OF(size, 1)); i++)
        emit(detokenizer, REPLACEMENT_CHARACTER, text);
    buffer_truncate(&detokenizer->held, 0);
}

/* Whether some valid character begins with the held bytes and then `byte`. */
static bool can_follow(struct str held, uint8_t byte)
{
    if (held.size == 0)
        return byte < 0x80 || (byte >= 0xC2 && byte <= 0xF4);

    /* The second byte rules out overlong forms, surrogates and what lies past U+10FFFF. */
    const uint8_t lead = held.size == 1 ? (uint8_t)held.data[0] : 0;
    const uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= lowest && byte <= highest;
}

/* Takes the byte if it can be part of a character, and gives that out once it is whole. */
static bool take_byte(struct detokenizer *detokenizer, char byte, struct buffer *text)
{
    struct buffer *held = &detokenizer->held;
    if (!can_follow(buffer_str(held), (uint8_t)byte))
        return false;
    buffer_append_byte(held, byte);
    if (held->size == unicode_width(held->data[0])) {
        emit(detokenizer, buffer_str(held), text);
        buffer_truncate(held, 0);
    }
    return true;
}

static void push_byte_level(struct detokenizer *detokenizer, struct str bytes, struct buffer *text)
{
    if (detokenizer->held.size == 0) {
        const size_t whole = unicode_valid_prefix(bytes);
        emit(detokenizer, str_slice(bytes, 0, whole), text);
        bytes = str_slice(bytes, whole, bytes.size);
    }
    for (size_t i = 0; i < bytes.size; i++) {
        if (take_byte(detokenizer, bytes.data[i], text))
            continue;
        replace_held(detokenizer, text);
        if (!take_byte(detokenizer, bytes.data[i], text))
            emit(detokenizer, REPLACEMENT_CHARACTER, text);
    }
}

/* The reference replaces every byte of a run that is broken anywhere. We do so from the broken
 * character on, because to wait for the end of the run would hold back each of Llama 2's newlines,
 * and a stop string with it. */
static void push_fallback(struct detokenizer *detokenizer, char byte, struct buffer *text)
{
    if (!detokenizer->run_is_broken && take_byte(detokenizer, byte, text))
        return;
    detokenizer->run_is_broken = true;
    replace_held(detokenizer, text);
    emit(detokenizer, REPLACEMENT_CHARACTER, text);
}

static bool is_skipped(const struct detokenizer *detokenizer, int32_t id)
{
    const int_array *kept = detokenizer->options.kept;
    bool skips = detokenizer->options.skip_special_tokens &&
                 tokenizer_is_special(detokenizer->tokenizer, id);
    for (size_t i = 0; skips && kept && i < kept->count; i++)
        skips = kept->items[i] != id;
    return skips;
}

/* As Baichuan's class does, spells out special tokens and has the library decode the runs between
 * them. The library replaces only the bytes that are part of no character. */
static void push_piece(struct detokenizer *detokenizer, int32_t id, struct buffer *text)
{
    const struct tokenizer *tokenizer = detokenizer->tokenizer;
    const struct sentencepiece *model = tokenizer->model;
    const bool special = tokenizer_is_special(tokenizer, id);
    const bool of_model = !special && (size_t)id < tokenizer->vocabulary.by_id.count;

    struct buffer *token = &detokenizer->token;
    bool at_start = of_model ? detokenizer->place == TOKEN_FIRST : special;
    if (of_model)
        sentencepiece_decode(model, id, &at_start, token);
    else
        buffer_append(token, tokenizer_spelling(tokenizer, id));
    detokenizer->place = at_start ? TOKEN_FIRST : TOKEN_LATER;

    if (!of_model || model->pieces[id].type != PIECE_BYTE)
        replace_held(detokenizer, text);
    push_byte_level(detokenizer, buffer_str(token), text);
}

void detokenizer_push(struct detokenizer *detokenizer, int32_t id, struct buffer *text)
{
    const struct tokenizer *tokenizer = detokenizer->tokenizer;
    const struct str spelling = tokenizer_spelling(tokenizer, id);
    if (spelling.size == 0 || is_skipped(detokenizer, id))
        return;

    struct buffer *token = &detokenizer->token;
    buffer_truncate(token, 0);
    if (tokenizer->model_kind == &sentencepiece_kind) {
        push_piece(detokenizer, id, text);
        return;
    }

    const bool fallback =
        decoder_token_bytes(&tokenizer->decoder, spelling, detokenizer->place, token);
    detokenizer->place = TOKEN_LATER;

    if (fallback) {
        push_fallback(detokenizer, token->data[0], text);
    } else if (tokenizer->decoder.bytes == BYTES_LEVEL) {
        push_byte_level(detokenizer, buffer_str(token), text);
    } else {
        detokenizer_finish(detokenizer, text);
        emit(detokenizer, buffer_str(token), text);
    }
}

void detokenizer_follow(struct detokenizer *detokenizer, const int32_t *prompt, size_t count)
{
    struct buffer unwanted = {0};
    for (size_t i = 0; i < count; i++) {
        detokenizer_push(detokenizer, prompt[i], &unwanted);
        buffer_truncate(&unwanted, 0);
    }
    buffer_free(&unwanted);
    detokenizer->run_is_broken = false;
}

void detokenizer_finish(struct detokenizer *detokenizer, struct buffer *text)
{
    replace_held(detokenizer, text);
    detokenizer->run_is_broken = false;
}
