/* Reads a version's files, and makes sure that they are still that version's. */
#include "api/lora/contents.h"

#include <errno.h>

#include "base/log.h"

/* What has loaded once and is refused now must have changed. */
static void explain(const struct lora_source *source, struct error *error)
{
    if (source->was_loaded && !error_is_passing(error))
        error_prefix(error,
                     "its files have changed since it was first loaded, and need load_inplace");
}

/* This takes the place of any other error, which may tell of a file that is half written, or that a
 * link has since put outside --lora-dir. */
static bool check_signature(const struct lora_source *source, const struct lora_digest *expected,
                            struct error *error)
{
    struct lora_digest now;
    struct error why = {0};
    if (lora_files_sign(source->folder, source->within, &now, &why) &&
        lora_digest_equal(&now, expected))
        return true;
    *error = why.kind == ERROR_SYSTEM ? why : (struct error){0};
    return error_fail(error, source->within ? ERROR_UNAVAILABLE : ERROR_INVALID,
                      "its files changed while it was being loaded");
}

static void add_eos_token(struct api *api, int32_t id)
{
    if (id >= 0 && id < api->vocab_size)
        array_push(&api->defaults.eos_tokens, id);
}

static void derive_api(struct lora_contents *contents, const struct api *model)
{
    struct api *api = &contents->api;
    api->names = &contents->name;
    api->name_count = 1;
    api->vocab_size = api->adapter->vocab_size;
    api->tokenizer = contents->text->tokenizer;
    api->template = contents->text->template;

    const int32_t own_eos = api_find_eos_token(api);
    add_eos_token(api, own_eos);
    for (size_t i = 0; i < model->defaults.eos_tokens.count; i++) {
        if (model->defaults.eos_tokens.items[i] != own_eos)
            add_eos_token(api, model->defaults.eos_tokens.items[i]);
    }
}

static void warn_of_unknown_eos(const struct api *api)
{
    const struct str eos =
        api->template ? chat_template_special_token(api->template, "eos_token") : (struct str){0};
    if (eos.size > 0 && api_find_eos_token(api) < 0)
        log_warning("the eos_token of adapter '%s' is not in its tokenizer, and ends no answer",
                    api->names[0]);
}

/* Some models' own tokenizers have such tokens too, and do no harm until a prompt holds one. */
static void warn_of_surplus_tokens(const struct api *api, const struct api *model)
{
    if (api->tokenizer == model->tokenizer ||
        tokenizer_size(api->tokenizer) <= MAX_OF(api->vocab_size, tokenizer_size(model->tokenizer)))
        return;
    log_warning("the tokenizer of adapter '%s' has %d tokens, and its embeddings have %d: prompts "
                "that hold the others are refused",
                api->names[0], tokenizer_size(api->tokenizer), api->vocab_size);
}

_Static_assert(sizeof(struct lora_digest) == ADAPTER_DIGEST_SIZE, "both are SHA-256");

static bool check_weights(const struct adapter *adapter, const struct lora_source *source,
                          struct error *error)
{
    return !source->was_loaded ||
           memcmp(&source->weights, adapter->digest, ADAPTER_DIGEST_SIZE) == 0 ||
           error_fail(error, ERROR_INVALID, "they hold other weights or options");
}

static bool open_parts(struct lora_contents *contents, const struct lora_source *source,
                       struct lora_texts *texts, struct error *error)
{
    errno = 0;
    contents->api.adapter = adapter_open(contents->api.engine, source->folder, error);
    if (contents->api.adapter && adapter_check(contents->api.adapter, error))
        contents->text = lora_texts_hold(texts, source->folder, &contents->text_files, error);
    error_suspect_shortage(error);
    if (!check_signature(source, &contents->signature, error) || !contents->api.adapter ||
        !contents->text || !check_weights(contents->api.adapter, source, error))
        return false;
    return !source->was_loaded || lora_digest_equal(&source->text, &contents->text_files.all) ||
           error_fail(error, ERROR_INVALID, "they hold another tokenizer or chat template");
}

struct lora_contents *lora_contents_open(const struct lora_source *source, const struct api *model,
                                         struct lora_texts *texts, struct error *error)
{
    struct lora_contents *contents = memory_alloc(1, sizeof *contents);
    *contents = (struct lora_contents){*model, source->name, .signature = source->signature};
    contents->api.defaults.eos_tokens = (int_array){0};

    const bool is_signed = source->within
                               ? check_signature(source, &source->signature, error)
                               : lora_files_sign(source->folder, NULL, &contents->signature, error);
    if (!is_signed || !open_parts(contents, source, texts, error)) {
        explain(source, error);
        lora_contents_free(contents);
        return NULL;
    }

    derive_api(contents, model);
    if (!source->was_loaded) {
        warn_of_surplus_tokens(&contents->api, model);
        warn_of_unknown_eos(&contents->api);
    }
    return contents;
}

bool lora_contents_load(struct lora_contents *contents, struct lora_source *source,
                        struct error *error)
{
    struct adapter *adapter = contents->api.adapter;
    const bool loaded = adapter_load(adapter, error);
    if (!check_signature(source, &contents->signature, error) || !loaded) {
        explain(source, error);
        return false;
    }

    memcpy(&source->weights, adapter->digest, ADAPTER_DIGEST_SIZE);
    source->text = contents->text_files.all;
    source->was_loaded = true;
    return true;
}

void lora_contents_free(struct lora_contents *contents)
{
    if (contents->api.adapter)
        adapter_release(contents->api.adapter);
    if (contents->text)
        lora_text_release(contents->text);
    defaults_free(&contents->api.defaults);
    free(contents);
}
