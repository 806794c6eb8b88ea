/* Loads the stages of a tokenizer, and answers questions about its tokens. */
#include "text/tokenizer/tokenizer.h"

#include "base/file.h"
#include "text/tokenizer/classes.h"
#include "text/tokenizer/conversion.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/settings.h"

enum format {
    FORMAT_JSON,
    FORMAT_LINES,
    FORMAT_SENTENCEPIECE,
};

static const char *const file_names[] = {"tokenizer.json", "vocab.txt", "tokenizer.model"};

/* What a tokenizer is made from. */
struct source {
    const char *folder, *settings_folder;
    enum format format;
    struct document document;
    json_t *settings;
    const struct tokenizer_class *class; /* NULL if tokenizer.json is taken as it is */
};

static const struct model_kind *find_model_kind(const struct document *document,
                                                struct error *error)
{
    static const struct model_kind *const kinds[] = {&bpe_kind, &wordpiece_kind, &unigram_kind};
    const struct component model = {json_object_get(document->root, "model"), error};
    if (document->runs_library)
        return &sentencepiece_kind;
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

static void declare_tokens(json_t *root, json_t *settings, struct error *error)
{
    json_t *declared = settings_tokens(settings);
    if (!component_has((struct component){root, error}, "added_tokens"))
        json_object_set_new(root, "added_tokens", json_array());
    json_array_extend(json_object_get(root, "added_tokens"), declared);
    json_decref(declared);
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
    const bool converted = source->format == FORMAT_SENTENCEPIECE;
    const bool rebuilt =
        class && !converted && strcmp(class->model, tokenizer->model_kind->name) == 0;
    if (rebuilt)
        class_build_stages(class, source->settings, root);
    if (!converted)
        declare_tokens(root, source->settings, error);
    if (!load_model(tokenizer, &source->document, error) ||
        !normalizer_load(&tokenizer->normalizer, root, error) ||
        !pre_tokenizer_load(&tokenizer->pre_tokenizer, root, error) ||
        !decoder_load(&tokenizer->decoder, root, error) ||
        !added_tokens_load(&tokenizer->added, root, &tokenizer->vocabulary, &tokenizer->normalizer,
                           error))
        return false;

    if (converted && !conversion_finish(root, source->settings, &tokenizer->added, error))
        return false;
    if (rebuilt)
        class_build_post_processor(class, source->settings, &tokenizer->added, root);
    return post_processor_load(&tokenizer->post_processor, root, tokenizer_size(tokenizer), error);
}

static bool has_file(const struct source *source, enum format format)
{
    struct buffer path = {0};
    buffer_format(&path, "%s/%s", source->folder, file_names[format]);
    const bool found = file_may_exist(path.data);
    buffer_free(&path);
    return found;
}

static bool choose_format(struct source *source, struct error *error)
{
    if (has_file(source, FORMAT_JSON))
        source->format = FORMAT_JSON;
    else if (source->class && strcmp(source->class->model, wordpiece_kind.name) == 0)
        source->format = FORMAT_LINES;
    else if (has_file(source, FORMAT_SENTENCEPIECE))
        source->format = FORMAT_SENTENCEPIECE;
    else
        return error_fail(
            error, ERROR_NOT_FOUND,
            "%s/tokenizer.json: No such file or directory, and no tokenizer.model either",
            source->folder);
    return source->format != FORMAT_SENTENCEPIECE ||
           settings_add_model_type(source->settings, source->settings_folder, error);
}

/* Frees the text early where the document does not point into it. */
static bool parse(struct source *source, struct buffer *text, struct error *error)
{
    struct document *document = &source->document;
    if (source->format == FORMAT_SENTENCEPIECE)
        return conversion_parse(document, buffer_str(text), source->settings, error);
    const bool ok = source->format == FORMAT_LINES
                        ? document_parse_lines(document, buffer_str(text), error)
                        : document_parse(document, buffer_str(text), error);
    buffer_free(text);
    return ok;
}

static bool load_file(struct tokenizer *tokenizer, struct source *source, struct error *error)
{
    struct buffer path = {0}, text = {0};
    buffer_format(&path, "%s/%s", source->folder, file_names[source->format]);
    const bool found = file_read_text(path.data, &text, error);
    const bool ok = found && parse(source, &text, error) && load_stages(tokenizer, source, error);
    if (found && !ok)
        error_prefix(error, "%s", path.data);
    buffer_free(&text);
    buffer_free(&path);
    return ok;
}

struct tokenizer *tokenizer_load(const char *folder, struct error *error)
{
    return tokenizer_load_with(folder, folder, error);
}

struct tokenizer *tokenizer_load_with(const char *folder, const char *settings_folder,
                                      struct error *error)
{
    struct source source = {folder, settings_folder,
                            .settings = settings_read(settings_folder, error)};
    if (!source.settings)
        return NULL;
    source.class = class_find(source.settings);
    source.document.exact_scores = source.class != NULL;

    struct tokenizer *tokenizer = memory_alloc(1, sizeof *tokenizer);
    tokenizer->cuts_left = settings_cut_left(source.settings);
    tokenizer->gives_types =
        settings_give_types(source.settings, source.class && source.class->gives_types);
    if (!choose_format(&source, error) || !load_file(tokenizer, &source, error)) {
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

int tokenizer_base_size(const struct tokenizer *tokenizer)
{
    return (int)tokenizer->vocabulary.by_id.count;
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

/* A vocabulary may list a special token's spelling under a second id. */
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id)
{
    const struct str listed = vocabulary_spelling(&tokenizer->vocabulary, id);
    if (tokenizer->vocabulary.repeats > 0 && listed.size > 0)
        id = vocabulary_find(&tokenizer->vocabulary, listed);
    return added_tokens_is_special(&tokenizer->added, id);
}

void tokenizer_token_bytes(const struct tokenizer *tokenizer, int32_t id, struct buffer *bytes)
{
    const struct str spelling = tokenizer_spelling(tokenizer, id);
    if (spelling.size > 0)
        decoder_token_bytes(&tokenizer->decoder, spelling, TOKEN_LATER, bytes);
}
