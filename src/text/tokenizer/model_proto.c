/* Reads the fields that bear on ids and text, and checks them. The others concern training. */
#include "text/tokenizer/model_proto.h"

#include <math.h>

#include "text/tokenizer/component.h"
#include "text/tokenizer/protobuf.h"
#include "text/tokenizer/unicode.h"

enum {
    MAX_PIECE_SIZE = 1024, /* bounds the work at each position of a text */
    BYTE_COUNT = 256,
};

enum field_number {
    FILE_PIECES = 1,
    FILE_TRAINER_SPEC = 2,
    FILE_NORMALIZER_SPEC = 3,
    FILE_DENORMALIZER_SPEC = 5,

    ENTRY_PIECE = 1,
    ENTRY_SCORE = 2,
    ENTRY_TYPE = 3,

    TRAINER_MODEL_TYPE = 3,
    TRAINER_WHITESPACE_AS_SUFFIX = 24,
    TRAINER_BYTE_FALLBACK = 35,
    TRAINER_UNK_ID = 40,
    TRAINER_BOS_ID = 41,
    TRAINER_EOS_ID = 42,
    TRAINER_UNK_SURFACE = 44,
    TRAINER_UNK_PIECE = 45,
    TRAINER_BOS_PIECE = 46,
    TRAINER_EOS_PIECE = 47,

    NORMALIZER_CHARSMAP = 2,
    NORMALIZER_ADD_DUMMY_PREFIX = 3,
    NORMALIZER_REMOVE_EXTRA_WHITESPACES = 4,
    NORMALIZER_ESCAPE_WHITESPACES = 5,
};

enum model_type {
    MODEL_UNIGRAM = 1,
    MODEL_BPE = 2,
    MODEL_WORD = 3,
    MODEL_CHAR = 4,
};

static struct str read_text(const struct protobuf_field *field, struct error *error)
{
    const struct str text = protobuf_bytes(field, error);
    if (text.size > MAX_PIECE_SIZE)
        error_set(error, ERROR_TOO_LARGE, "a piece is longer than %d bytes", MAX_PIECE_SIZE);
    if (unicode_valid_prefix(text) < text.size)
        error_set(error, ERROR_MALFORMED, "a piece is not UTF-8");
    return text;
}

static void read_piece(struct model_proto *proto, struct vocabulary *vocabulary, struct str message,
                       struct error *error)
{
    struct str spelling = STR("");
    float score = 0;
    uint64_t type = PIECE_NORMAL;
    for (struct protobuf_field field; protobuf_next(&message, &field, error);) {
        if (field.number == ENTRY_PIECE)
            spelling = read_text(&field, error);
        else if (field.number == ENTRY_SCORE)
            score = protobuf_float(&field, error);
        else if (field.number == ENTRY_TYPE)
            type = protobuf_integer(&field, error);
    }

    const int32_t id = (int32_t)proto->pieces.count;
    if (id > MAX_TOKEN_ID)
        error_set(error, ERROR_TOO_LARGE, "more than %d pieces", MAX_TOKEN_ID + 1);
    if (spelling.size == 0)
        error_set(error, ERROR_MALFORMED, "piece %d is empty", id);
    if (!isfinite(score))
        error_set(error, ERROR_MALFORMED, "the score of piece %d is not finite", id);
    if (type < PIECE_NORMAL || type > PIECE_BYTE)
        error_set(error, ERROR_MALFORMED, "piece %d has an unknown type", id);
    if (type == PIECE_UNKNOWN && proto->unknown_id >= 0)
        error_set(error, ERROR_MALFORMED, "piece %d is a second unknown piece", id);
    if (error->kind)
        return;

    vocabulary_add(vocabulary, spelling, id);
    array_push(&proto->pieces, (struct proto_piece){score, type});
    if (type == PIECE_UNKNOWN)
        proto->unknown_id = id;
    if (vocabulary->entries.count < proto->pieces.count)
        error_set(error, ERROR_MALFORMED, "piece %d repeats \"%.*s\"", id, STR_ARGS(spelling));
}

static bool is_bpe(uint64_t type, struct error *error)
{
    const char *name = type == MODEL_WORD ? "word" : type == MODEL_CHAR ? "char" : "unknown";
    if (type != MODEL_BPE && type != MODEL_UNIGRAM)
        error_set(error, ERROR_UNSUPPORTED, "the %s model_type is not supported", name);
    return type == MODEL_BPE;
}

static void read_trainer_spec(struct model_proto *proto, struct str message, struct error *error)
{
    struct proto_special *specials[] = {&proto->unk, &proto->bos, &proto->eos};
    for (struct protobuf_field field; protobuf_next(&message, &field, error);) {
        const uint64_t number = field.number;
        if (number == TRAINER_MODEL_TYPE)
            proto->is_bpe = is_bpe(protobuf_integer(&field, error), error);
        else if (number == TRAINER_WHITESPACE_AS_SUFFIX && protobuf_integer(&field, error))
            error_set(error, ERROR_UNSUPPORTED, "treat_whitespace_as_suffix is not supported");
        else if (number == TRAINER_BYTE_FALLBACK)
            proto->byte_fallback = protobuf_integer(&field, error);
        else if (number == TRAINER_UNK_SURFACE)
            proto->unknown_text = read_text(&field, error);
        else if (number >= TRAINER_UNK_ID && number <= TRAINER_EOS_ID)
            specials[number - TRAINER_UNK_ID]->id = (int32_t)protobuf_integer(&field, error);
        else if (number >= TRAINER_UNK_PIECE && number <= TRAINER_EOS_PIECE && field.bytes.size > 0)
            specials[number - TRAINER_UNK_PIECE]->spelling = read_text(&field, error);
    }
}

static void read_normalizer_spec(struct model_proto *proto, struct str message, struct error *error)
{
    for (struct protobuf_field field; protobuf_next(&message, &field, error);) {
        if (field.number == NORMALIZER_CHARSMAP)
            proto->character_map = protobuf_bytes(&field, error);
        else if (field.number == NORMALIZER_ADD_DUMMY_PREFIX)
            proto->add_dummy_prefix = protobuf_integer(&field, error);
        else if (field.number == NORMALIZER_REMOVE_EXTRA_WHITESPACES)
            proto->remove_extra_whitespaces = protobuf_integer(&field, error);
        else if (field.number == NORMALIZER_ESCAPE_WHITESPACES)
            proto->escape_whitespaces = protobuf_integer(&field, error);
    }
}

/* Without a character map the library does not run it. */
static void check_denormalizer_spec(struct str message, struct error *error)
{
    struct model_proto denormalizer = {0};
    read_normalizer_spec(&denormalizer, message, error);
    if (denormalizer.character_map.size > 0)
        error_set(error, ERROR_UNSUPPORTED, "a denormalizer is not supported");
}

static void read_file(struct model_proto *proto, struct vocabulary *vocabulary, struct str file,
                      struct error *error)
{
    if (file.size == 0)
        error_set(error, ERROR_MALFORMED, "it is empty");
    if (str_starts_with(file, STR("version https://git-lfs")))
        error_set(error, ERROR_MALFORMED, "it is a Git LFS pointer; run `git lfs pull`");

    bool has_trainer = false, has_normalizer = false;
    for (struct protobuf_field field; protobuf_next(&file, &field, error);) {
        if (field.number == FILE_PIECES)
            read_piece(proto, vocabulary, protobuf_bytes(&field, error), error);
        else if (field.number == FILE_TRAINER_SPEC)
            read_trainer_spec(proto, protobuf_bytes(&field, error), error);
        else if (field.number == FILE_NORMALIZER_SPEC)
            read_normalizer_spec(proto, protobuf_bytes(&field, error), error);
        else if (field.number == FILE_DENORMALIZER_SPEC)
            check_denormalizer_spec(protobuf_bytes(&field, error), error);
        has_trainer |= field.number == FILE_TRAINER_SPEC;
        has_normalizer |= field.number == FILE_NORMALIZER_SPEC;
    }

    /* The trainer writes both, after the pieces. A file cut between two fields lacks them. */
    if (!has_trainer || !has_normalizer)
        error_set(error, ERROR_MALFORMED, "it ends before its %s",
                  has_trainer ? "normalizer_spec" : "trainer_spec");
}

static void check_pieces(const struct model_proto *proto, const struct vocabulary *vocabulary,
                         struct error *error)
{
    size_t count = 0;
    for (size_t id = 0; id < proto->pieces.count; id++)
        count += proto->pieces.items[id].type == PIECE_BYTE;
    if (count != (proto->byte_fallback ? BYTE_COUNT : 0))
        error_set(error, ERROR_MALFORMED, "it has %zu byte pieces, and byte_fallback is %s", count,
                  proto->byte_fallback ? "on" : "off");

    for (int byte = 0; proto->byte_fallback && byte < BYTE_COUNT; byte++) {
        const int32_t id = vocabulary_find_byte(vocabulary, byte);
        if (id < 0 || proto->pieces.items[id].type != PIECE_BYTE)
            error_set(error, ERROR_MALFORMED, "it has no byte piece <0x%02X>", byte);
    }
    if (proto->unknown_id < 0 && !proto->byte_fallback)
        error_set(error, ERROR_MALFORMED, "it has no unknown piece");
}

bool model_proto_parse(struct model_proto *proto, struct vocabulary *vocabulary, struct str file,
                       struct error *error)
{
    *proto = (struct model_proto){
        .unknown_id = -1,
        .unknown_text = STR(" ⁇ "),
        .unk = {0, STR("<unk>")},
        .bos = {1, STR("<s>")},
        .eos = {2, STR("</s>")},
        .add_dummy_prefix = true,
        .remove_extra_whitespaces = true,
        .escape_whitespaces = true,
    };
    read_file(proto, vocabulary, file, error);
    if (!error->kind)
        check_pieces(proto, vocabulary, error);
    if (error->kind == ERROR_MALFORMED)
        error_prefix(error, "not a whole SentencePiece model");
    return !error->kind;
}

void model_proto_free(struct model_proto *proto)
{
    array_free(&proto->pieces);
}
