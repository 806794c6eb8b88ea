/* The contents of SentencePiece's tokenizer.model: a ModelProto of sentencepiece_model.proto. */
#pragma once

#include "text/tokenizer/vocabulary.h"

/* What SentencePiece writes for a space. */
#define SPACE_MARKER "▁"

enum piece_type {
    PIECE_NORMAL = 1,
    PIECE_UNKNOWN = 2,
    PIECE_CONTROL = 3,      /* such as "<s>": never made from text */
    PIECE_USER_DEFINED = 4, /* such as "<reserved_106>": found in text as it is */
    PIECE_UNUSED = 5,
    PIECE_BYTE = 6,
};

struct proto_piece {
    float score; /* finite */
    enum piece_type type;
};

/* A special token as the trainer was told of it. */
struct proto_special {
    int32_t id; /* negative for none */
    struct str spelling;
};

/* Its strings point into the file. All but `character_map` are valid UTF-8. */
struct model_proto {
    ARRAY(struct proto_piece) pieces; /* by id */
    int32_t unknown_id;               /* may be -1 with byte fallback */

    bool is_bpe;        /* or else Unigram */
    bool byte_fallback; /* then all 256 byte pieces are there, and otherwise none */
    struct str unknown_text;
    struct proto_special unk, bos, eos;

    struct str character_map; /* may be empty */
    bool add_dummy_prefix, remove_extra_whitespaces, escape_whitespaces;
};

/* Fills `proto`, which must be freed even after a failure, and puts the pieces' spellings in an
 * empty `vocabulary`. An option that we lack is refused by name. */
bool model_proto_parse(struct model_proto *proto, struct vocabulary *vocabulary, struct str file,
                       struct error *error);
void model_proto_free(struct model_proto *proto);
