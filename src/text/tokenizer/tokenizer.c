/* Loads the stages of a tokenizer, and passes text through them. */
#include "text/tokenizer/tokenizer.h"

#include "base/file.h"
#include "text/tokenizer/declared_tokens.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/unicode.h"

enum {
    MAX_TEXT_MIB = 128
};

static bool load_model(struct tokenizer *tokenizer, struct document *document, struct error *error)
{
    const struct component model = {json_object_get(document->root, "model"), error};
    if (!model.json)
        return error_fail(error, ERROR_MALFORMED, "\"model\" is missing");

    tokenizer->vocabulary = document->vocabulary;
    document->vocabulary = (struct vocabulary){0};

    /* Older files give no type, and their fields tell. */
    const struct str type = component_has(model, "type")     ? component_string(model, "type")
                            : component_has(model, "merges") ? STR("BPE")
                            : json_is_array(json_object_get(model.json, "vocab"))
                                ? STR("Unigram")
                                : STR("WordPiece");
    if (str_equal(type, STR("BPE")))
        tokenizer->bpe = bpe_load(document, &tokenizer->vocabulary, error);
    else
        error_set(error, ERROR_UNSUPPORTED, "%.*s is not supported", STR_ARGS(type));

    if (error->kind)
        error_prefix(error, "model");
    return !error->kind;
}

static bool check_ids(const struct tokenizer *tokenizer, const int_array *ids, struct error *error)
{
    for (size_t i = 0; i < ids->count; i++) {
        if (ids->items[i] >= tokenizer_size(tokenizer))
            return error_fail(error, ERROR_INVALID,
                              "post_processor: the id %d is not in the vocabulary", ids->items[i]);
    }
    return true;
}

static bool load_stages(struct tokenizer *tokenizer, struct document *document, struct error *error)
{
    const json_t *root = tokenizer->json = json_incref(document->root);
    static const char *const versions[] = {"1.0", NULL};
    if (json_object_get(root, "version"))
        component_choice((struct component){root, error}, "version", versions);

    return !error->kind && load_model(tokenizer, document, error) &&
           normalizer_load(&tokenizer->normalizer, root, error) &&
           pre_tokenizer_load(&tokenizer->pre_tokenizer, root, error) &&
           post_processor_load(&tokenizer->post_processor, root, error) &&
           decoder_load(&tokenizer->decoder, root, error) &&
           added_tokens_load(&tokenizer->added, root, &tokenizer->vocabulary,
                             &tokenizer->normalizer, error) &&
           check_ids(tokenizer, &tokenizer->post_processor.before, error) &&
           check_ids(tokenizer, &tokenizer->post_processor.after, error);
}

static bool load_file(struct tokenizer *tokenizer, const char *path, json_t *more_tokens,
                      struct error *error)
{
    struct buffer text = {0};
    if (!file_read_text(path, &text, error)) {
        buffer_free(&text);
        return false;
    }

    struct document document = {0};
    bool ok = document_parse(&document, buffer_str(&text), error);
    buffer_free(&text);
    if (ok && !component_has((struct component){document.root, error}, "added_tokens"))
        json_object_set_new(document.root, "added_tokens", json_array());
    json_array_extend(json_object_get(document.root, "added_tokens"), more_tokens);
    ok = ok && load_stages(tokenizer, &document, error);
    document_free(&document);
    if (!ok)
        error_prefix(error, "%s", path);
    return ok;
}

struct tokenizer *tokenizer_load(const char *folder, struct error *error)
{
    struct buffer path = {0};
    buffer_format(&path, "%s/tokenizer.json", folder);
    struct tokenizer *tokenizer = memory_alloc(1, sizeof *tokenizer);
    json_t *more_tokens = declared_tokens_read(folder, error);
    if (!more_tokens || !load_file(tokenizer, path.data, more_tokens, error)) {
        tokenizer_free(tokenizer);
        tokenizer = NULL;
    }
    json_decref(more_tokens);
    buffer_free(&path);
    return tokenizer;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    added_tokens_free(&tokenizer->added);
    normalizer_free(&tokenizer->normalizer);
    pre_tokenizer_free(&tokenizer->pre_tokenizer);
    vocabulary_free(&tokenizer->vocabulary);
    bpe_free(tokenizer->bpe);
    post_processor_free(&tokenizer->post_processor);
    decoder_free(&tokenizer->decoder);
    json_decref(tokenizer->json);
    free(tokenizer);
}

int tokenizer_size(const struct tokenizer *tokenizer)
{
    return (int)MAX_OF(tokenizer->vocabulary.by_id.count, tokenizer->added.vocabulary.by_id.count);
}

size_t tokenizer_longest_token(const struct tokenizer *tokenizer)
{
    return MAX_OF(tokenizer->vocabulary.longest, tokenizer->added.vocabulary.longest);
}

size_t tokenizer_leading_tokens(const struct tokenizer *tokenizer)
{
    return tokenizer->post_processor.before.count;
}

int32_t tokenizer_find(const struct tokenizer *tokenizer, struct str spelling)
{
    const int32_t id = vocabulary_find(&tokenizer->added.vocabulary, spelling);
    return id >= 0 ? id : vocabulary_find(&tokenizer->vocabulary, spelling);
}

struct str tokenizer_spelling(const struct tokenizer *tokenizer, int32_t id)
{
    const struct str added = vocabulary_spelling(&tokenizer->added.decoded, id);
    return added.size > 0 ? added : vocabulary_spelling(&tokenizer->vocabulary, id);
}

void tokenizer_token_bytes(const struct tokenizer *tokenizer, int32_t id, struct buffer *bytes)
{
    const struct str spelling = tokenizer_spelling(tokenizer, id);
    if (spelling.size > 0)
        decoder_token_bytes(&tokenizer->decoder, spelling, TOKEN_LATER, bytes);
}

/* One call's working memory, which is why threads can share a tokenizer. */
struct encoding {
    const struct tokenizer *tokenizer;
    struct passage passage;
    struct words words;
    struct search search;
    int_array *ids;
    struct error *error;
};

/* Encodes normalized text that holds no added token. */
static bool encode_plain(struct encoding *encoding, struct str text, bool at_start)
{
    const struct tokenizer *tokenizer = encoding->tokenizer;
    struct words *words = &encoding->words;
    words_clear(words);
    buffer_append(&words->text, text);
    words_cut(words);
    words->at_start = at_start;

    return pre_tokenizer_apply(&tokenizer->pre_tokenizer, words, &encoding->search,
                               encoding->error) &&
           bpe_encode(tokenizer->bpe, words, encoding->ids, encoding->error);
}

typedef bool plain_encoder(struct encoding *encoding, struct str text, bool at_start);

/* Takes a set's tokens out of the text, and hands on what lies between them. */
static bool encode_around(struct encoding *encoding, struct added_scan scan, bool at_start,
                          plain_encoder *encode)
{
    struct str plain;
    int32_t id;
    for (; added_scan_next(&scan, &plain, &id); at_start = false) {
        if (plain.size > 0 && !encode(encoding, plain, at_start))
            return false;
        if (id >= 0)
            array_push(encoding->ids, id);
    }
    return true;
}

static bool encode_passage(struct encoding *encoding, struct str text, bool at_start)
{
    const struct tokenizer *tokenizer = encoding->tokenizer;
    struct passage *passage = &encoding->passage;
    buffer_truncate(&passage->text, 0);
    buffer_append(&passage->text, text);
    passage->at_start = at_start;
    if (!normalizer_apply(&tokenizer->normalizer, passage, &encoding->search, encoding->error))
        return false;

    const struct added_scan scan = {&tokenizer->added.normalized, buffer_str(&passage->text)};
    return encode_around(encoding, scan, passage->at_start, encode_plain);
}

static bool encode_text(const struct tokenizer *tokenizer, struct str text, int_array *ids,
                        struct error *error)
{
    struct encoding encoding = {.tokenizer = tokenizer, .ids = ids, .error = error};
    const struct added_scan scan = {&tokenizer->added.raw, text};
    const bool at_start = true;
    const bool ok = text.size == 0 || encode_around(&encoding, scan, at_start, encode_passage);
    buffer_free(&encoding.passage.text);
    words_free(&encoding.words);
    search_free(&encoding.search);
    return ok;
}

static void append_ids(int_array *ids, const int_array *more)
{
    for (size_t i = 0; i < more->count; i++)
        array_push(ids, more->items[i]);
}

bool tokenizer_encode(const struct tokenizer *tokenizer, struct str text,
                      struct encode_options options, int_array *ids, struct error *error)
{
    if (text.size > (size_t)MAX_TEXT_MIB << 20)
        return error_fail(error, ERROR_TOO_LARGE, "the text is larger than %d MiB", MAX_TEXT_MIB);
    const size_t valid = unicode_valid_prefix(text);
    if (valid < text.size)
        return error_fail(error, ERROR_MALFORMED, "the text is not UTF-8 at byte %zu", valid);

    const size_t count_before = ids->count;
    if (options.add_special_tokens)
        append_ids(ids, &tokenizer->post_processor.before);
    if (!encode_text(tokenizer, text, ids, error)) {
        ids->count = count_before;
        return false;
    }
    if (options.add_special_tokens)
        append_ids(ids, &tokenizer->post_processor.after);
    return true;
}
