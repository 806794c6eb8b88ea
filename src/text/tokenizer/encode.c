/* Passes text through the stages of a tokenizer, then cuts and lays out the ids. */
#include "text/tokenizer/tokenizer.h"

#include "base/machine.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/python_split.h"
#include "text/tokenizer/unicode.h"

enum {
    MAX_TEXT_MIB = 128,
    BYTES_PER_BYTE = 48, /* of working memory, for a text whose every byte is a word */
};

/* One call's working memory, which is why threads can share a tokenizer. */
struct encoder {
    const struct tokenizer *tokenizer;
    bool lower_case;
    struct passage passage;
    struct words words;
    struct search search;
    int_array *ids;
    struct error *error;
};

/* Encodes normalized text that holds no added token. */
static bool encode_plain(struct encoder *encoder, struct str text, bool at_start)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    struct words *words = &encoder->words;
    words_clear(words);
    buffer_append(&words->text, text);
    words_cut(words);
    words->at_start = at_start;

    return pre_tokenizer_apply(&tokenizer->pre_tokenizer, words, &encoder->search,
                               encoder->error) &&
           tokenizer->model_kind->encode(tokenizer->model, words, encoder->ids, encoder->error);
}

typedef bool plain_encoder(struct encoder *encoder, struct str text, bool at_start);

/* Takes a set's tokens out of the text, and hands on what lies between them. */
static bool encode_around(struct encoder *encoder, struct added_scan scan, bool at_start,
                          plain_encoder *encode)
{
    struct str plain;
    int32_t id;
    for (; added_scan_next(&scan, &plain, &id); at_start = false) {
        if (plain.size > 0 && !encode(encoder, plain, at_start))
            return false;
        if (id >= 0)
            array_push(encoder->ids, id);
    }
    return true;
}

static bool encode_passage(struct encoder *encoder, struct str text, bool at_start)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    struct passage *passage = &encoder->passage;
    buffer_truncate(&passage->text, 0);
    buffer_append(&passage->text, text);
    passage->at_start = at_start;
    if (encoder->lower_case)
        normalizer_lower_case(&tokenizer->normalizer, passage);
    if (!normalizer_apply(&tokenizer->normalizer, passage, &encoder->search, encoder->error))
        return false;

    const struct added_set *set =
        encoder->lower_case ? &tokenizer->added.lowered : &tokenizer->added.normalized;
    const struct added_scan scan = {set, buffer_str(&passage->text)};
    return encode_around(encoder, scan, passage->at_start, encode_plain);
}

static bool encode_as_python(struct encoder *encoder, struct str text)
{
    struct python_split split = {&encoder->tokenizer->added, text};
    struct str part;
    bool ok = true, at_start = true;
    for (int32_t id; ok && python_split_next(&split, &part, &id); at_start = false) {
        if (id >= 0)
            array_push(encoder->ids, id);
        else
            ok = encode_passage(encoder, part, at_start);
    }
    python_split_free(&split);
    return ok;
}

/* Appends the text's own ids to `encoder.ids`. */
static bool encode_text(struct encoder encoder, struct str text)
{
    struct error *error = encoder.error;
    if (text.size > (size_t)MAX_TEXT_MIB << 20)
        return error_fail(error, ERROR_TOO_LARGE, "the text is larger than %d MiB", MAX_TEXT_MIB);
    const size_t valid = unicode_valid_prefix(text);
    if (valid < text.size)
        return error_fail(error, ERROR_MALFORMED, "the text is not UTF-8 at byte %zu", valid);
    if (!machine_check_room(BYTES_PER_BYTE * text.size, error))
        return false;

    const struct added_scan scan = {&encoder.tokenizer->added.raw, text};
    const bool at_start = true;
    const bool in_python = encoder.tokenizer->model_kind == &sentencepiece_kind;
    const bool ok =
        text.size == 0 || (in_python ? encode_as_python(&encoder, text)
                                     : encode_around(&encoder, scan, at_start, encode_passage));
    buffer_free(&encoder.passage.text);
    words_free(&encoder.words);
    search_free(&encoder.search);
    return ok;
}

bool tokenizer_encode(const struct tokenizer *tokenizer, struct str text,
                      struct encode_options options, int_array *ids, struct error *error)
{
    const struct encoder encoder = {.tokenizer = tokenizer, .ids = ids, .error = error};
    const piece_array *layout = &tokenizer->post_processor.single;
    const size_t count_before = ids->count;
    for (size_t i = 0; i < layout->count; i++) {
        const int32_t id = layout->items[i].id;
        if (id >= 0 && options.add_special_tokens)
            array_push(ids, id);
        if (id == PIECE_FIRST && !encode_text(encoder, text)) {
            ids->count = count_before;
            return false;
        }
    }
    return true;
}

/* One text of an input, and how many of its ids stay. */
struct side {
    int_array ids;
    size_t kept;
};

static bool encode_side(struct encoder encoder, struct str text, size_t limit, struct side *side)
{
    encoder.ids = &side->ids;
    if (!encode_text(encoder, text))
        return false;
    if (limit > 0)
        side->ids.count = MIN_OF(side->ids.count, limit);
    side->kept = side->ids.count;
    return true;
}

/* The shorter text keeps up to half of the room. In a tie, the first counts as shorter. */
static void cut_longest_first(struct side *first, struct side *second, size_t room)
{
    if (first->kept + second->kept <= room)
        return;
    struct side *shorter = first->kept <= second->kept ? first : second;
    struct side *longer = shorter == first ? second : first;
    shorter->kept = MIN_OF(shorter->kept, room / 2);
    longer->kept = room - shorter->kept;
}

static void append_part(struct encoding *encoding, const int32_t *ids, size_t count, int32_t type)
{
    for (size_t i = 0; i < count; i++) {
        array_push(&encoding->ids, ids[i]);
        array_push(&encoding->types, type);
    }
}

static void lay_out(const piece_array *layout, const struct tokenizer_input *input,
                    const struct side sides[2], struct encoding *encoding)
{
    for (size_t i = 0; i < layout->count; i++) {
        const struct piece *piece = &layout->items[i];
        const struct side *side = &sides[piece->id == PIECE_SECOND];
        const size_t start = input->cut_left ? side->ids.count - side->kept : 0;
        if (piece->id >= 0 && input->add_special_tokens)
            append_part(encoding, &piece->id, 1, piece->type);
        else if (piece->id < 0 && side->kept > 0)
            append_part(encoding, side->ids.items + start, side->kept, piece->type);
    }
}

bool tokenizer_encode_input(const struct tokenizer *tokenizer, const struct tokenizer_input *input,
                            struct encoding *encoding, struct error *error)
{
    const struct post_processor *layouts = &tokenizer->post_processor;
    const piece_array *layout = input->is_pair ? &layouts->pair : &layouts->single;
    if (layout->count == 0)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "the tokenizer has no usable template for a pair of texts");
    const size_t texts = input->is_pair ? 2 : 1;
    const size_t special = input->add_special_tokens ? layout->count - texts : 0;
    if (input->limit > 0 && input->limit < special)
        return error_fail(error, ERROR_INVALID, "a limit of %zu cannot hold the %zu special tokens",
                          input->limit, special);

    const struct encoder encoder = {tokenizer, input->lower_case, .error = error};
    struct side sides[2] = {0};
    const bool ok =
        encode_side(encoder, input->first, input->first_limit, &sides[0]) &&
        (!input->is_pair || encode_side(encoder, input->second, input->second_limit, &sides[1]));
    if (ok) {
        encoding->uncut = special + sides[0].kept + sides[1].kept;
        if (input->limit > 0)
            cut_longest_first(&sides[0], &sides[1], input->limit - special);
        lay_out(layout, input, sides, encoding);
    }
    array_free(&sides[0].ids);
    array_free(&sides[1].ids);
    return ok;
}

void encoding_free(struct encoding *encoding)
{
    array_free(&encoding->ids);
    array_free(&encoding->types);
    encoding->uncut = 0;
}
