/* A tokenizer.model, run as the sentencepiece library runs it. The library normalizes, cuts and
 * breaks ties in other ways than `tokenizers`, so it has stages of its own. */
#pragma once

#include "text/tokenizer/character_map.h"
#include "text/tokenizer/model_proto.h"
#include "text/tokenizer/trie.h"

/* The model of `sentencepiece_kind`. Never changes, so threads may share it. */
struct sentencepiece {
    const struct vocabulary *vocabulary;
    struct proto_piece *pieces; /* by id */
    int32_t unknown_id;
    struct buffer unknown_text;
    bool is_bpe, byte_fallback;
    int32_t byte_ids[256];

    struct character_map *map; /* or NULL */
    bool add_dummy_prefix, remove_extra_whitespaces;
    struct str space; /* as normalized text spells it */

    struct trie user_defined; /* has no nodes if there are none */

    /* BPE: a set, with some false members, of the pairs of characters that pieces hold. */
    uint64_t *pair_bits;
    size_t pair_mask;

    /* Unigram */
    struct trie all;
    float unknown_score;
};

/* The size of the longest user-defined piece that `text` begins with, or 0. */
size_t sentencepiece_user_defined(const struct sentencepiece *model, struct str text);

/* The ids of one text, as they are found. */
struct piece_output {
    int_array *ids;
    bool after_unknown;
};

/* Appends `id`. If that is -1, `text` is unknown: it gives its bytes, or joins a run of unknown
 * text that gives one id. */
void sentencepiece_output(const struct sentencepiece *model, int32_t id, struct str text,
                          struct piece_output *output);

/* Each fills its own members of a model that has its pieces. */
void sentencepiece_prepare_bpe(struct sentencepiece *model);
bool sentencepiece_prepare_unigram(struct sentencepiece *model, struct error *error);

/* Each cuts normalized text, of 1 byte to 2 GiB, into pieces. */
void sentencepiece_cut_bpe(const struct sentencepiece *model, struct str text,
                           struct piece_output *output);
void sentencepiece_cut_unigram(const struct sentencepiece *model, struct str text,
                               struct piece_output *output);

/* Appends what an id of the model's own decodes to; for a byte piece, that byte. `at_start` is true
 * while nothing has been decoded, and turns false once no leading space is left to drop. */
void sentencepiece_decode(const struct sentencepiece *model, int32_t id, bool *at_start,
                          struct buffer *bytes);
