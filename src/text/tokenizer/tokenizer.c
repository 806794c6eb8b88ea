/* Loads the stages of a tokenizer, and answers questions about its tokens. */
#include "text/tokenizer/tokenizer.h"

#include "base/file.h"
#include "text/tokenizer/classes.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/settings.h"

/* What a tokenizer is made from. */
struct source {
    struct document document;
    json_t *settings;
    const struct tokenizer_class *class; /* NULL if tokenizer.json is taken as it is */
};

static const struct model_kind *find_model_kind(const struct document *document,
                                                struct error *error)
{
    static const struct model_kind *const kinds[] = {&bpe_kind, &wordpiece_kind, &unigram_kind};
    const struct component model = {json_object_get(document->root, "model"), error};
    if (!model.json) {
        error_set(error, ERROR_MALFORMED, "\"model\" is missing");
        return NULL;
    }

    /* Older files give no type, and their fields tell. */
    const struct str type = component_has(model, "type")     ? component_string(model, "type")
                            : component_has(model, "merges") ? STR("BPE")
                            : document->scores.count > 0     ? STR("Unigram")
                                                             : STR("WordPiece");
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (str_equal(type, str_from(kinds[i]->name)))
            return kinds[i];
    }
    error_set(error, ERROR_UNSUPPORTED, "%.*s is not supported", STR_ARGS(type));
    error_prefix(error, "model");
    return NULL;
}

static bool load_model(struct tokenizer *tokenizer, struct document *document, struct error *error)
{
    tokenizer->vocabulary = document->vocabulary;
    document->vocabulary = (struct vocabulary){0};
    tokenizer->model = tokenizer->model_kind->load(document, &tokenizer->vocabulary, error);
    if (!tokenizer->model)
        error_prefix(error, "model");
    return tokenizer->model != NULL;
}

static bool load_added_tokens(struct tokenizer *tokenizer, json_t *settings, struct error *error)
{
    json_t *root = tokenizer->json, *declared = settings_tokens(settings);
    if (!component_has((struct component){root, error}, "added_tokens"))
        json_object_set_new(root, "added_tokens", json_array());
    json_array_extend(json_object_get(root, "added_tokens"), declared);
    json_decref(declared);
    return added_tokens_load(&tokenizer->added, root, &tokenizer->vocabulary,
                             &tokenizer->normalizer, error);
}

static bool load_stages(struct tokenizer *tokenizer, struct source *source, struct error *error)
{
    json_t *root = tokenizer->json = json_incref(source->document.root);
    static const char *const versions[] = {"1.0", NULL};
    if (json_object_get(root, "version"))
        component_choice((struct component){root, error}, "version", versions);
    if (error->kind || !(tokenizer->model_kind = find_model_kind(&source->document, error)))
        return false;

    /* Some folders name a class that cannot hold their vocabulary, and only the file makes sense.
     */
    const struct tokenizer_class *class = source->class;
    const bool rebuilt = class && strcmp(class->model, tokenizer->model_kind->name) == 0;
    if (rebuilt)
        class_build_stages(class, source->settings, root);
    if (!load_model(tokenizer, &source->document, error) ||
        !normalizer_load(&tokenizer->normalizer, root, error) ||
        !pre_tokenizer_load(&tokenizer->pre_tokenizer, root, error) ||
        !decoder_load(&tokenizer->decoder, root, error) ||
        !load_added_tokens(tokenizer, source->settings, error))
        return false;

    if (rebuilt)
        class_build_post_processor(class, source->settings, &tokenizer->added, root);
    return post_processor_load(&tokenizer->post_processor, root, tokenizer_size(tokenizer), error);
}

/* Gives the path of tokenizer.json or, where that is missing and the class can do with one, of
 * vocab.txt. Returns whether it is the latter. */
static bool choose_file(const char *folder, const struct tokenizer_class *class,
                        struct buffer *path)
{
    buffer_format(path, "%s/tokenizer.json", folder);
    if (file_exists(path->data) || !class || strcmp(class->model, wordpiece_kind.name) != 0)
        return false;
    buffer_truncate(path, 0);
    buffer_format(path, "%s/vocab.txt", folder);
    return true;
}

static bool load_file(struct tokenizer *tokenizer, const char *folder, struct source *source,
                      struct error *error)
{
    struct buffer path = {0}, text = {0};
    const bool in_lines = choose_file(folder, source->class, &path);
    const bool found = file_read_text(path.data, &text, error);
    bool ok = found && (in_lines ? document_parse_lines : document_parse)(&source->document,
                                                                          buffer_str(&text), error);
    buffer_free(&text);

    ok = ok && load_stages(tokenizer, source, error);
    if (found && !ok)
        error_prefix(error, "%s", path.data);
    buffer_free(&path);
    return ok;
}

struct tokenizer *tokenizer_load(const char *folder, struct error *error)
{
    struct source source = {.settings = settings_read(folder, error)};
    if (!source.settings)
        return NULL;
    source.class = class_find(source.settings);
    source.document.exact_scores = source.class != NULL;

    struct tokenizer *tokenizer = memory_alloc(1, sizeof *tokenizer);
    tokenizer->cuts_left = settings_cut_left(source.settings);
    tokenizer->gives_types =
        settings_give_types(source.settings, source.class && source.class->gives_types);
    if (!load_file(tokenizer, folder, &source, error)) {
        tokenizer_free(tokenizer);
        tokenizer = NULL;
    }
    document_free(&source.document);
    json_decref(source.settings);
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
    if (tokenizer->model)
        tokenizer->model_kind->free(tokenizer->model);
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

bool tokenizer_cuts_left(const struct tokenizer *tokenizer)
{
    return tokenizer->cuts_left;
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
