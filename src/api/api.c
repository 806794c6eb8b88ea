/* Loads everything that requests need. */
#include "api/api.h"

#include <malloc.h>
#include <pthread.h>
#include <time.h>

#include "api/emit.h"
#include "api/errors.h"
#include "checkpoint/hub/hub.h"

/* The tokenizer and the template load on a thread of their own, while the weights do. */
struct text_loader {
    struct api *api;
    const char *folder;
    struct error error;
};

static void *load_text(void *argument)
{
    struct text_loader *loader = argument;
    struct api *api = loader->api;
    api->tokenizer = tokenizer_load(loader->folder, &loader->error);
    if (api->tokenizer)
        api->template = chat_template_load(loader->folder, &loader->error);
    return NULL;
}

static bool load_parts(struct api *api, const struct api_options *options, const char *folder,
                       struct error *error)
{
    struct engine_options engine = options->engine;
    engine.folder = folder;
    if (options->skip_tokenizer) {
        api->engine = engine_create(&engine, error);
        return api->engine != NULL;
    }

    pthread_t thread;
    struct text_loader loader = {.api = api, .folder = folder};
    const int failure = pthread_create(&thread, NULL, load_text, &loader);
    if (failure)
        return error_fail(error, ERROR_SYSTEM, "cannot start a thread: %s", strerror(failure));
    api->engine = engine_create(&engine, error);
    pthread_join(thread, NULL);

    if (api->engine && !api->template)
        *error = loader.error;
    return api->engine && api->template;
}

static bool load_defaults(struct api *api, const char *folder, struct error *error)
{
    struct defaults_source source = {
        .folder = folder,
        .vocab_size = engine_vocab_size(api->engine),
        .tokenizer_eos = -1,
    };
    if (api->tokenizer) {
        const struct str eos = chat_template_special_token(api->template, "eos_token");
        if (eos.size > 0)
            source.tokenizer_eos = tokenizer_find(api->tokenizer, eos);
    }
    return defaults_load(&api->defaults, source, error);
}

struct api *api_create(const struct api_options *options, struct error *error)
{
    struct api *api = memory_alloc(1, sizeof *api);
    api->model = options->model;
    api->names = options->name_count > 0 ? options->names : &api->model;
    api->name_count = MAX_OF(options->name_count, 1);

    const char *format = options->engine.load_format;
    const struct hub_request wanted = {
        .model = options->model,
        .skip_weights = format && strcmp(format, "dummy") == 0,
    };
    struct buffer folder = {0};
    const bool ok = hub_resolve(wanted, &folder, error) &&
                    load_parts(api, options, folder.data, error) &&
                    load_defaults(api, folder.data, error);
    buffer_free(&folder);
    if (!ok) {
        api_free(api);
        return NULL;
    }

    engine_log_sizes(api->engine);

    /* Parsing tokenizer.json leaves tens of megabytes of freed heap behind. */
    malloc_trim(0);
    return api;
}

void api_free(struct api *api)
{
    if (api->engine)
        engine_free(api->engine);
    if (api->template)
        chat_template_free(api->template);
    if (api->tokenizer)
        tokenizer_free(api->tokenizer);
    defaults_free(&api->defaults);
    free(api);
}

bool api_need_tokenizer(const struct api *api, const char *field, struct error *error)
{
    return api->tokenizer ||
           field_fail(error, ERROR_INVALID, field,
                      "needs the tokenizer, which --skip-tokenizer-init has left out");
}

void api_write_models(const struct api *api, struct buffer *out)
{
    emit_object(out, NULL);
    emit_string(out, "object", "list");
    emit_array(out, "data");
    for (int i = 0; i < api->name_count; i++) {
        emit_object(out, NULL);
        emit_string(out, "id", api->names[i]);
        emit_string(out, "object", "model");
        emit_int(out, "created", time(NULL));
        emit_string(out, "owned_by", "vllm"); /* clients tell the dialect by this */
        emit_string(out, "root", api->model);
        emit_null(out, "parent");
        emit_int(out, "max_model_len", engine_max_model_len(api->engine));
        emit_object_end(out);
    }
    emit_array_end(out);
    emit_object_end(out);
}
