/* Loads an adapter's tokenizer and template, unless equal ones are there. */
#include "api/lora/text.h"

#include <malloc.h>

#include "api/request/grammars.h"
#include "base/file.h"

/* Bytes in memory for each byte of a file. */
enum {
    TOKENIZER_GROWTH = 2,
    PIECES_GROWTH = 8,
    SETTINGS_GROWTH = 6,
};

struct lora_texts {
    const struct api *model;
    char *model_folder;
    struct lora_text of_model; /* never released */
    LIST_HEAD(, lora_text) held;
    _Atomic size_t bytes;
};

struct lora_texts *lora_texts_create(const struct api *model, const char *folder,
                                     struct error *error)
{
    struct lora_texts *texts = memory_alloc(1, sizeof *texts);
    texts->model = model;
    texts->of_model = (struct lora_text){model->tokenizer, model->template, .holders = 1};
    LIST_INSERT_HEAD(&texts->held, &texts->of_model, link);
    if (!model->tokenizer)
        return texts;
    texts->model_folder = memory_copy(folder, strlen(folder));
    if (lora_files_digest_text(folder, &texts->of_model.files, error))
        return texts;
    lora_texts_free(texts);
    return NULL;
}

void lora_texts_free(struct lora_texts *texts)
{
    if (texts)
        free(texts->model_folder);
    free(texts);
}

size_t lora_texts_bytes(const struct lora_texts *texts)
{
    return texts->bytes;
}

size_t lora_text_bytes(const struct lora_text *text)
{
    return text->bytes + (text->lender ? text->lender->bytes : 0);
}

size_t lora_text_share(const struct lora_text *text)
{
    const size_t lent = text->lender ? lora_text_share(text->lender) : 0;
    return DIVIDE_UP(text->bytes + lent, (size_t)text->holders);
}

static struct lora_text *hold(struct lora_text *text)
{
    text->holders++;
    return text;
}

void lora_text_release(struct lora_text *text)
{
    if (--text->holders > 0)
        return;
    LIST_REMOVE(text, link);
    text->all->bytes -= text->bytes;
    chat_template_free(text->template);
    if (text->lender) {
        lora_text_release(text->lender);
    } else {
        grammars_forget(text->all->model->grammars, text->tokenizer);
        tokenizer_free(text->tokenizer);
    }
    free(text);
}

static struct lora_text *find_lender(struct lora_texts *texts, const struct lora_text_files *files)
{
    if (!files->has_tokenizer)
        return &texts->of_model;
    struct lora_text *text;
    LIST_FOREACH (text, &texts->held, link) {
        if (!text->lender && lora_digest_equal(&text->files.tokenizer, &files->tokenizer))
            return text;
    }
    return NULL;
}

static bool load_tokenizer(struct lora_text *text, const char *folder, struct error *error)
{
    /* A tokenizer.model means nothing without a class and its special tokens. */
    const bool bare = text->files.has_pieces && !text->files.has_settings;
    const char *settings = bare ? text->all->model_folder : folder;
    text->tokenizer =
        text->lender ? text->lender->tokenizer : tokenizer_load_with(folder, settings, error);
    if (!text->lender)
        malloc_trim(0); /* parsing leaves tens of megabytes of freed heap behind */
    return text->tokenizer != NULL;
}

static bool load_template(struct lora_text *text, const char *folder, struct error *error)
{
    const struct api *model = text->all->model;
    const enum template_choice choice =
        model->settings.chat_template ? TEMPLATE_OF_MODEL : TEMPLATE_OF_FOLDER;
    text->template = chat_template_load_over(model->template, folder, choice, error);
    return text->template != NULL;
}

static bool check_token(const struct tokenizer *tokenizer, const char *token, double id,
                        const char *path, struct error *error)
{
    return !token || tokenizer_find(tokenizer, str_from(token)) == id ||
           error_fail(
               error, ERROR_UNSUPPORTED,
               "%s gives '%.60s' the id %.0f, and the tokenizer does not; save the adapter's "
               "whole tokenizer as tokenizer.json",
               path, token, id);
}

/* The file maps tokens to ids or, as tokenizer_config.json does, ids to tokens. */
static bool check_file(const struct tokenizer *tokenizer, const char *folder, const char *name,
                       struct error *error)
{
    struct buffer path = {0};
    buffer_format(&path, "%s/%s", folder, name);
    json_t *json = file_may_exist(path.data) ? file_read_json(path.data, error) : json_object();
    const bool by_id = strcmp(name, "tokenizer_config.json") == 0;
    json_t *entries = by_id ? json_object_get(json, "added_tokens_decoder") : json;

    bool ok = json != NULL;
    const char *key;
    json_t *value;
    json_object_foreach (entries, key, value) {
        const char *token = by_id ? json_string_value(json_object_get(value, "content")) : key;
        const double id = by_id ? strtod(key, NULL) : json_number_value(value);
        ok = ok && check_token(tokenizer, token, id, path.data, error);
    }
    json_decref(json);
    buffer_free(&path);
    return ok;
}

/* These files make no tokenizer by themselves, so they must agree with the one in use. */
static bool check_older_files(const struct lora_text *text, const char *folder, struct error *error)
{
    if (!check_file(text->tokenizer, folder, "added_tokens.json", error))
        return false;
    if (text->files.has_tokenizer)
        return true;
    return check_file(text->tokenizer, folder, "tokenizer_config.json", error) &&
           check_file(text->tokenizer, folder, "vocab.json", error);
}

static struct lora_text *load(struct lora_texts *texts, const char *folder,
                              const struct lora_text_files *files, struct error *error)
{
    struct lora_text *lender = find_lender(texts, files);
    const size_t growth = files->has_pieces ? PIECES_GROWTH : TOKENIZER_GROWTH;
    struct lora_text *text = memory_alloc(1, sizeof *text);
    *text = (struct lora_text){
        .files = *files,
        .all = texts,
        .lender = lender ? hold(lender) : NULL,
        .bytes =
            SETTINGS_GROWTH * files->settings_size + (lender ? 0 : growth * files->tokenizer_size),
        .holders = 1,
    };
    LIST_INSERT_HEAD(&texts->held, text, link);
    texts->bytes += text->bytes;

    if (load_tokenizer(text, folder, error) && check_older_files(text, folder, error) &&
        load_template(text, folder, error))
        return text;
    lora_text_release(text);
    return NULL;
}

struct lora_text *lora_texts_hold(struct lora_texts *texts, const char *folder,
                                  struct lora_text_files *files, struct error *error)
{
    *files = (struct lora_text_files){0};
    if (texts->model->tokenizer && !lora_files_digest_text(folder, files, error))
        return NULL;
    if (!files->any)
        return hold(&texts->of_model);

    struct lora_text *text;
    LIST_FOREACH (text, &texts->held, link) {
        if (lora_digest_equal(&text->files.all, &files->all))
            return hold(text);
    }
    return load(texts, folder, files, error);
}
