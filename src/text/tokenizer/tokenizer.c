/* Loads the stages of a tokenizer, and answers questions about its tokens. */
#include "text/tokenizer/tokenizer.h"

#include "base/file.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/settings.h"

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

static bool load_stages(struct tokenizer *tokenizer, struct document *document, struct error *error)
{
    const json_t *root = tokenizer->json = json_incref(document->root);
    static const char *const versions[] = {"1.0", NULL};
    if (json_object_get(root, "version"))
        component_choice((struct component){root, error}, "version", versions);

    return !error->kind && load_model(tokenizer, document, error) &&
           normalizer_load(&tokenizer->normalizer, root, error) &&
           pre_tokenizer_load(&tokenizer->pre_tokenizer, root, error) &&
           decoder_load(&tokenizer->decoder, root, error) &&
           added_tokens_load(&tokenizer->added, root, &tokenizer->vocabulary,
                             &tokenizer->normalizer, error) &&
           post_processor_load(&tokenizer->post_processor, root, tokenizer_size(tokenizer), error);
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
    json_t *settings = settings_read(folder, error);
    json_t *more_tokens = settings ? settings_tokens(settings) : NULL;
    tokenizer->max_length = settings_max_length(settings);
    tokenizer->gives_types = settings_give_types(settings, false);
    if (!more_tokens || !load_file(tokenizer, path.data, more_tokens, error)) {
        tokenizer_free(tokenizer);
        tokenizer = NULL;
    }
    json_decref(more_tokens);
    json_decref(settings);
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
    size_t count = 0;
    while (tokenizer->post_processor.single.items[count].id != PIECE_FIRST)
        count++;
    return count;
}

int tokenizer_max_length(const struct tokenizer *tokenizer)
{
    return tokenizer->max_length;
}

bool tokenizer_gives_types(const struct tokenizer *tokenizer)
{
    return tokenizer->gives_types;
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
