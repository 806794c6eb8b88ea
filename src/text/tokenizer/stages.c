/* Writes the stages in the terms of tokenizer.json, and derives BPE's merges from the pieces. */
#include "text/tokenizer/stages.h"

#include <ctype.h>
#include <openssl/evp.h>

#include "text/tokenizer/component.h"
#include "text/tokenizer/unicode.h"

enum {
    MAX_MERGES_MIB = 128
};

/* A piece, and what it is sorted by. */
struct ranked_piece {
    float weight;
    int32_t id;
};

typedef ARRAY(struct ranked_piece) ranking;

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked_piece *a = left, *b = right;
    return a->weight != b->weight ? (a->weight > b->weight ? -1 : 1) : a->id - b->id;
}

/* The heaviest first, and equals by id. */
static void sort_ranking(ranking *pieces)
{
    if (pieces->count > 0)
        qsort(pieces->items, pieces->count, sizeof *pieces->items, compare_ranked);
}

enum merge_rule {
    ALL_PIECES_BY_ID,
    NORMAL_PIECES_BY_SCORE,
};

static bool may_merge(const struct document *document, int32_t id, enum merge_rule rule)
{
    return id >= 0 &&
           (rule == ALL_PIECES_BY_ID || document->proto.pieces.items[id].type == PIECE_NORMAL);
}

/* Adds each way to make the piece of two others. */
static void add_merges_of(struct document *document, int32_t id, enum merge_rule rule)
{
    const struct vocabulary *vocabulary = &document->vocabulary;
    const struct str piece = vocabulary_spelling(vocabulary, id);
    for (size_t cut = unicode_width(piece.data[0]); cut < piece.size;
         cut += unicode_width(piece.data[cut])) {
        const struct str left = str_slice(piece, 0, cut), right = str_slice(piece, cut, piece.size);
        if (!may_merge(document, vocabulary_find(vocabulary, left), rule) ||
            !may_merge(document, vocabulary_find(vocabulary, right), rule))
            continue;
        array_push(&document->merge_ends, document->merge_text.size + cut);
        buffer_append(&document->merge_text, piece);
        array_push(&document->merge_ends, document->merge_text.size);
    }
}

/* Adds the merges, and returns the model. Takes over `unknown`, the unknown token or null. */
static json_t *bpe_model(struct document *document, enum merge_rule rule, json_t *unknown,
                         struct error *error)
{
    const struct model_proto *proto = &document->proto;
    if (!proto->is_bpe)
        error_set(error, ERROR_UNSUPPORTED, "a Unigram model does not fit this tokenizer_class");

    ranking order = {0};
    for (int32_t id = 0; (size_t)id < proto->pieces.count; id++) {
        if (may_merge(document, id, rule))
            array_push(&order, (struct ranked_piece){proto->pieces.items[id].score, id});
    }
    if (rule == NORMAL_PIECES_BY_SCORE)
        sort_ranking(&order);
    for (size_t i = 0; i < order.count && !error->kind; i++) {
        add_merges_of(document, order.items[i].id, rule);
        if (document->merge_text.size > (size_t)MAX_MERGES_MIB << 20)
            error_set(error, ERROR_TOO_LARGE, "its merges take more than %d MiB", MAX_MERGES_MIB);
    }
    array_free(&order);

    return json_pack("{ss s[] so? sb sb}", "type", "BPE", "merges", "unk_token", unknown,
                     "fuse_unk", true, "byte_fallback",
                     rule == ALL_PIECES_BY_ID || proto->byte_fallback);
}

/* transformers copies this model by way of JSON, and the scores' last bits decide ties. */
static json_t *unigram_model(struct document *document)
{
    const struct model_proto *proto = &document->proto;
    for (size_t id = 0; id < proto->pieces.count; id++)
        array_push(&document->scores, document_reread_score(proto->pieces.items[id].score));
    return json_pack("{ss si sb}", "type", "Unigram", "unk_id", proto->unk.id, "byte_fallback",
                     proto->byte_fallback);
}

/* `kind` is "String" or "Regex". */
static json_t *replace(const char *kind, const char *pattern, const char *content)
{
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", kind, pattern, "content",
                     content);
}

static json_t *metaspace(const char *scheme)
{
    return json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", SPACE_MARKER,
                     "prepend_scheme", scheme, "split", false);
}

static json_t *sequence(const char *key, json_t *members)
{
    return json_pack("{ss so}", "type", "Sequence", key, members);
}

struct decoding {
    bool reads_bytes, strips_space;
};

static json_t *decoder(struct decoding decoding)
{
    json_t *steps = json_pack("[o]", replace("String", SPACE_MARKER, " "));
    if (decoding.reads_bytes)
        json_array_append_new(steps, json_pack("{ss}", "type", "ByteFallback"));
    json_array_append_new(steps, json_pack("{ss}", "type", "Fuse"));
    if (decoding.strips_space)
        json_array_append_new(steps, json_pack("{ss ss si si}", "type", "Strip", "content", " ",
                                               "start", 1, "stop", 0));
    return sequence("decoders", steps);
}

void stages_of_library(struct document *document, const json_t *settings, struct error *error)
{
    if (json_object_size(json_object_get(settings, "sp_model_kwargs")) > 0)
        error_set(error, ERROR_UNSUPPORTED, "sp_model_kwargs are not supported");
    document->runs_library = true;
    document->root =
        json_pack("{so}", "decoder",
                  decoder((struct decoding){.reads_bytes = document->proto.byte_fallback}));
}

void stages_of_llama(struct document *document, const json_t *settings, struct error *error)
{
    const struct component options = {settings, error};
    const bool prefix = component_flag(options, "add_prefix_space", true);
    const bool legacy = component_flag(options, "legacy", false);
    json_t *model = bpe_model(document, ALL_PIECES_BY_ID, NULL, error);
    json_t *words = metaspace(prefix && legacy ? "always" : prefix ? "first" : "never");
    document->root =
        json_pack("{so so so}", "model", model, "pre_tokenizer", words, "decoder",
                  decoder((struct decoding){.reads_bytes = true, .strips_space = prefix}));
}

void stages_of_gemma(struct document *document, const json_t *settings, struct error *error)
{
    json_t *unknown = json_object_get(settings, "unk_token");
    if (json_is_object(unknown))
        unknown = json_object_get(unknown, "content");
    json_t *model = bpe_model(document, ALL_PIECES_BY_ID, json_incref(unknown), error);
    document->root =
        json_pack("{so so so}", "model", model, "normalizer", replace("String", " ", SPACE_MARKER),
                  "decoder", decoder((struct decoding){.reads_bytes = true}));
}

static json_t *precompiled(struct str map)
{
    char *base64 = memory_alloc(DIVIDE_UP(map.size, 3) + 1, 4);
    EVP_EncodeBlock((uint8_t *)base64, (const uint8_t *)map.data, (int)map.size);
    json_t *step = json_pack("{ss ss}", "type", "Precompiled", "precompiled_charsmap", base64);
    free(base64);
    return step;
}

static json_t *backend_normalizer(const struct model_proto *proto, bool legacy)
{
    json_t *steps = json_array();
    if (proto->character_map.size > 0)
        json_array_append_new(steps, precompiled(proto->character_map));
    if (proto->remove_extra_whitespaces) {
        /* Only the first space of a run may start a match, which keeps the search linear. */
        json_array_append_new(steps, replace("Regex", "\\A +|(?<! ) ++\\z", ""));
        json_array_append_new(steps, replace("Regex", " {2,}", " "));
    }
    if (proto->escape_whitespaces)
        json_array_append_new(steps, replace("String", " ", SPACE_MARKER));
    if (proto->add_dummy_prefix && legacy)
        json_array_append_new(steps,
                              replace("Regex", "\\A" SPACE_MARKER, SPACE_MARKER SPACE_MARKER));
    return sequence("normalizers", steps);
}

/* A Split that makes a word of each user-defined piece, or NULL if there are none. */
static json_t *split_user_defined(const struct document *document)
{
    ranking pieces = {0};
    for (int32_t id = 0; (size_t)id < document->proto.pieces.count; id++) {
        const float size = (float)vocabulary_spelling(&document->vocabulary, id).size;
        if (document->proto.pieces.items[id].type == PIECE_USER_DEFINED)
            array_push(&pieces, (struct ranked_piece){size, id});
    }
    if (pieces.count == 0)
        return NULL;
    sort_ranking(&pieces);

    struct buffer regex = {0};
    for (size_t i = 0; i < pieces.count; i++) {
        const struct str piece = vocabulary_spelling(&document->vocabulary, pieces.items[i].id);
        buffer_append(&regex, i > 0 ? STR("|") : STR(""));
        for (size_t at = 0; at < piece.size; at++) {
            if (unicode_is_ascii(piece.data[at]) && !isalnum((uint8_t)piece.data[at]))
                buffer_format(&regex, "\\x%02X", piece.data[at]);
            else
                buffer_append_byte(&regex, piece.data[at]);
        }
    }
    json_t *split = json_pack("{ss s{ss} ss}", "type", "Split", "pattern", "Regex", regex.data,
                              "behavior", "Isolated");
    buffer_free(&regex);
    array_free(&pieces);
    return split;
}

void stages_of_backend(struct document *document, const json_t *settings, struct error *error)
{
    const struct model_proto *proto = &document->proto;
    const bool legacy = component_flag((struct component){settings, error}, "legacy",
                                       !json_object_get(settings, "legacy"));
    const struct str unknown = proto->unk.spelling;
    json_t *model = proto->is_bpe ? bpe_model(document, NORMAL_PIECES_BY_SCORE,
                                              json_stringn(unknown.data, unknown.size), error)
                                  : unigram_model(document);

    json_t *words = json_array(), *split = split_user_defined(document);
    if (proto->add_dummy_prefix)
        json_array_append_new(words, metaspace(legacy ? "always" : "first"));
    if (split) {
        json_array_append_new(words, split);
        json_object_set_new(model, "ignore_merges", json_true());
    }

    const struct decoding decoding = {proto->byte_fallback, proto->add_dummy_prefix};
    document->root =
        json_pack("{so so so so}", "model", model, "normalizer", backend_normalizer(proto, legacy),
                  "pre_tokenizer", sequence("pretokenizers", words), "decoder", decoder(decoding));
}
