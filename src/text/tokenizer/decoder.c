/* Reads the decoder's chain, and applies the part of it that concerns a single token. */
#include "text/tokenizer/decoder.h"

#include <ctype.h>
#include <math.h>

#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/metaspace.h"

enum {
    MAX_GROWTH = 64
};

static void check_tokens_are_apart(const struct decoder *decoder, struct error *error)
{
    if (decoder->fused || decoder->bytes != BYTES_NONE)
        error_set(error, ERROR_UNSUPPORTED, "not supported after ByteLevel, ByteFallback or Fuse");
}

static void add_replacement(struct decoder *decoder, struct replacement replacement,
                            struct error *error)
{
    check_tokens_are_apart(decoder, error);
    array_push(&decoder->replacements, replacement);
}

static void read_replace(void *decoder, struct component component)
{
    const struct component pattern = {json_object_get(component.json, "pattern"), component.error};
    if (component_has(pattern, "Regex"))
        error_set(component.error, ERROR_UNSUPPORTED, "a \"Regex\" is not supported");

    const struct str old = component_string(pattern, "String");
    const struct str new = component_string(component, "content");
    if (old.size == 0)
        error_set(component.error, ERROR_UNSUPPORTED, "an empty \"String\" is not supported");
    add_replacement(decoder, (struct replacement){old, new, new}, component.error);
}

static void read_metaspace(void *decoder, struct component component)
{
    const struct metaspace metaspace = metaspace_read(component);
    const struct replacement replacement = {
        .old = metaspace.marker,
        .new = STR(" "),
        .new_in_first = metaspace.scheme == PREPEND_NEVER ? STR(" ") : STR(""),
    };
    add_replacement(decoder, replacement, component.error);
}

static void read_wordpiece(void *target, struct component component)
{
    static const char *const cleanups[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},     {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},   {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    struct decoder *decoder = target;
    check_tokens_are_apart(decoder, component.error);
    if (decoder->joins_pieces || decoder->replacements.count > 0)
        error_set(component.error, ERROR_UNSUPPORTED, "supported only as the first decoder");
    decoder->joins_pieces = true;
    decoder->inner_prefix = component_string(component, "prefix");

    if (!component_flag(component, "cleanup", true))
        return;
    for (size_t i = 0; i < COUNT_OF(cleanups); i++) {
        const struct str old = str_from(cleanups[i][0]), new = str_from(cleanups[i][1]);
        add_replacement(decoder, (struct replacement){old, new, new}, component.error);
    }
}

static void read_byte_level(void *target, struct component component)
{
    struct decoder *decoder = target;
    check_tokens_are_apart(decoder, component.error);
    decoder->bytes = BYTES_LEVEL;
    decoder->fused = true;
}

static void read_byte_fallback(void *target, struct component component)
{
    struct decoder *decoder = target;
    check_tokens_are_apart(decoder, component.error);
    decoder->bytes = BYTES_FALLBACK;
}

static void read_fuse(void *target, struct component component)
{
    (void)component;
    struct decoder *decoder = target;
    decoder->fused = true;
}

static void read_strip(void *target, struct component component)
{
    struct decoder *decoder = target;
    struct error *error = component.error;
    if (!decoder->fused || decoder->strip.size > 0)
        error_set(error, ERROR_UNSUPPORTED, "supported only once, after Fuse or ByteLevel");
    if (component_number(json_object_get(component.json, "stop"), "\"stop\"", error) != 0)
        error_set(error, ERROR_UNSUPPORTED, "a \"stop\" other than 0 is not supported");

    decoder->strip = component_character(component, "content");
    decoder->strip_count =
        component_number(json_object_get(component.json, "start"), "\"start\"", error);
}

static bool check_growth(const struct decoder *decoder, struct error *error)
{
    double growth = 1;
    for (size_t i = 0; i < decoder->replacements.count; i++) {
        const struct replacement *one = &decoder->replacements.items[i];
        growth *= fmax((double)one->new.size / (double)one->old.size, 1);
    }
    return growth <= MAX_GROWTH ||
           error_fail(error, ERROR_TOO_LARGE, "the decoder may make a token over %d times as long",
                      MAX_GROWTH);
}

bool decoder_load(struct decoder *decoder, const json_t *root, struct error *error)
{
    static const struct component_type types[] = {
        {"Replace", read_replace},
        {"Metaspace", read_metaspace},
        {"ByteLevel", read_byte_level},
        {"ByteFallback", read_byte_fallback},
        {"Fuse", read_fuse},
        {"Strip", read_strip},
        {"WordPiece", read_wordpiece},
        {0},
    };
    static const struct component_stage stage = {"decoder", "decoders", types};
    decoder->absent = !component_has((struct component){root, error}, stage.key);
    return component_read_stage(root, &stage, decoder, error) && check_growth(decoder, error);
}

void decoder_free(struct decoder *decoder)
{
    array_free(&decoder->replacements);
}

static bool is_fallback_token(struct str spelling)
{
    return spelling.size == STR("<0x0A>").size && str_starts_with(spelling, STR("<0x")) &&
           isxdigit((uint8_t)spelling.data[3]) && isxdigit((uint8_t)spelling.data[4]) &&
           spelling.data[5] == '>';
}

bool decoder_token_bytes(const struct decoder *decoder, struct str spelling, enum token_place place,
                         struct buffer *bytes)
{
    struct buffer replaced = {0};
    if (decoder->joins_pieces && place == TOKEN_LATER) {
        const bool inner = str_starts_with(spelling, decoder->inner_prefix);
        buffer_append(&replaced, inner ? STR("") : STR(" "));
        buffer_append(&replaced,
                      str_slice(spelling, inner ? decoder->inner_prefix.size : 0, spelling.size));
        spelling = buffer_str(&replaced);
    }
    for (size_t i = 0; i < decoder->replacements.count; i++) {
        const struct replacement *replacement = &decoder->replacements.items[i];
        const struct str new = place == TOKEN_FIRST ? replacement->new_in_first : replacement->new;
        struct buffer next = {0};
        metaspace_replace(spelling, replacement->old, new, &next);
        buffer_free(&replaced);
        replaced = next;
        spelling = buffer_str(&replaced);
    }

    if (decoder->absent && place == TOKEN_LATER)
        buffer_append_byte(bytes, ' ');

    const bool fallback = decoder->bytes == BYTES_FALLBACK && is_fallback_token(spelling);
    if (fallback)
        buffer_append_byte(bytes, (char)strtol(spelling.data + 3, NULL, 16));
    else if (decoder->bytes == BYTES_LEVEL)
        byte_level_read(spelling, bytes);
    else
        buffer_append(bytes, spelling);

    buffer_free(&replaced);
    return fallback;
}
