/* Loads the model, normalizes text for it, and decodes its pieces. */
#include "text/tokenizer/sentencepiece.h"

#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/unicode.h"

static bool load_user_defined(struct sentencepiece *model, struct error *error)
{
    struct vocabulary chosen = {0};
    for (int32_t id = 0; (size_t)id < model->vocabulary->by_id.count; id++) {
        if (model->pieces[id].type == PIECE_USER_DEFINED)
            vocabulary_add(&chosen, vocabulary_spelling(model->vocabulary, id), id);
    }
    const bool ok = chosen.entries.count == 0 || trie_build(&model->user_defined, &chosen, error);
    vocabulary_free(&chosen);
    return ok;
}

static void sentencepiece_free(void *target)
{
    struct sentencepiece *model = target;
    free(model->pieces);
    buffer_free(&model->unknown_text);
    character_map_free(model->map);
    trie_free(&model->user_defined);
    free(model->pair_bits);
    trie_free(&model->all);
    free(model);
}

static void *sentencepiece_load(const struct document *document,
                                const struct vocabulary *vocabulary, struct error *error)
{
    const struct model_proto *proto = &document->proto;
    struct sentencepiece *model = memory_alloc(1, sizeof *model);
    *model = (struct sentencepiece){
        .vocabulary = vocabulary,
        .pieces = memory_copy(proto->pieces.items, proto->pieces.count * sizeof *model->pieces),
        .unknown_id = proto->unknown_id,
        .is_bpe = proto->is_bpe,
        .byte_fallback = proto->byte_fallback,
        .add_dummy_prefix = proto->add_dummy_prefix,
        .remove_extra_whitespaces = proto->remove_extra_whitespaces,
        .space = proto->escape_whitespaces ? STR(SPACE_MARKER) : STR(" "),
    };
    buffer_append(&model->unknown_text, proto->unknown_text);
    for (size_t byte = 0; byte < COUNT_OF(model->byte_ids); byte++)
        model->byte_ids[byte] = vocabulary_find_byte(vocabulary, byte);
    if (proto->character_map.size > 0)
        model->map = character_map_from_bytes(proto->character_map, error);
    if (model->is_bpe)
        sentencepiece_prepare_bpe(model);

    if (!error->kind && load_user_defined(model, error) &&
        (model->is_bpe || sentencepiece_prepare_unigram(model, error)))
        return model;
    sentencepiece_free(model);
    return NULL;
}

size_t sentencepiece_user_defined(const struct sentencepiece *model, struct str text)
{
    const struct trie *trie = &model->user_defined;
    size_t longest = 0;
    int32_t node = TRIE_ROOT;
    for (size_t i = 0; trie->nodes.count > 0 && i < text.size; i++) {
        node = trie_step(trie, node, text.data[i]);
        if (node == TRIE_NONE)
            break;
        if (trie->nodes.items[node].id >= 0)
            longest = i + 1;
    }
    return longest;
}

/* Takes a user-defined piece, the map's longest key or one character off `text`, and returns what
 * that becomes. */
static struct str take_normalized(const struct sentencepiece *model, struct str *text)
{
    size_t size = sentencepiece_user_defined(model, *text);
    struct str result = str_slice(*text, 0, size);
    if (size == 0 && model->map)
        size = character_map_longest(model->map, *text, &result);
    if (size == 0) {
        size = unicode_width(text->data[0]);
        result = str_slice(*text, 0, size);
    }
    *text = str_slice(*text, size, text->size);
    return result;
}

static void normalize(const struct sentencepiece *model, struct str text, struct buffer *output)
{
    const bool trims = model->remove_extra_whitespaces;
    if (model->add_dummy_prefix)
        buffer_append(output, model->space);

    for (bool after_space = true; text.size > 0;) {
        struct str part = take_normalized(model, &text);
        while (trims && after_space && part.size > 0 && part.data[0] == ' ')
            part = str_slice(part, 1, part.size);
        for (size_t i = 0; i < part.size; i++) {
            after_space = part.data[i] == ' ';
            if (after_space)
                buffer_append(output, model->space);
            else
                buffer_append_byte(output, part.data[i]);
        }
    }
    while (trims && str_ends_with(buffer_str(output), model->space))
        buffer_truncate(output, output->size - model->space.size);
}

void sentencepiece_output(const struct sentencepiece *model, int32_t id, struct str text,
                          struct piece_output *output)
{
    if (id >= 0) {
        array_push(output->ids, id);
    } else if (model->byte_fallback) {
        for (size_t i = 0; i < text.size; i++)
            array_push(output->ids, model->byte_ids[(uint8_t)text.data[i]]);
    } else if (!output->after_unknown) {
        array_push(output->ids, model->unknown_id);
    }
    output->after_unknown = id < 0;
}

static bool sentencepiece_encode(const void *target, const struct words *words, int_array *ids,
                                 struct error *error)
{
    const struct sentencepiece *model = target;
    struct buffer text = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < words->ends.count; i++) {
        buffer_truncate(&text, 0);
        normalize(model, words_at(words, i), &text);
        ok = text.size < INT32_MAX ||
             error_fail(error, ERROR_TOO_LARGE, "the normalized text is larger than 2 GiB");
        if (ok && text.size > 0)
            (model->is_bpe ? sentencepiece_cut_bpe : sentencepiece_cut_unigram)(
                model, buffer_str(&text), &(struct piece_output){ids});
    }
    buffer_free(&text);
    return ok;
}

void sentencepiece_decode(const struct sentencepiece *model, int32_t id, bool *at_start,
                          struct buffer *bytes)
{
    const struct str marker = STR(SPACE_MARKER);
    const enum piece_type type = model->pieces[id].type;
    const size_t size_before = bytes->size;
    struct str spelling = vocabulary_spelling(model->vocabulary, id);
    if (type == PIECE_BYTE) {
        buffer_append_byte(bytes, (char)strtol(spelling.data + STR("<0x").size, NULL, 16));
    } else if (type == PIECE_UNKNOWN) {
        buffer_append(bytes, buffer_str(&model->unknown_text));
    } else if (type != PIECE_CONTROL) {
        /* The dummy prefix is one space. Extra whitespace is one from each piece, until text. */
        if (*at_start && (model->add_dummy_prefix || model->remove_extra_whitespaces) &&
            str_starts_with(spelling, marker)) {
            spelling = str_slice(spelling, marker.size, spelling.size);
            *at_start = model->remove_extra_whitespaces;
        }
        metaspace_replace(spelling, marker, STR(" "), bytes);
    }
    *at_start &= bytes->size == size_before;
}

const struct model_kind sentencepiece_kind = {"SentencePiece", sentencepiece_load,
                                              sentencepiece_free, sentencepiece_encode};
