/* Loads everything that requests need. */
#include "api/api.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "api/emit.h"
#include "api/errors.h"
#include "api/lora/lora.h"
#include "api/media/media.h"
#include "api/request/constraint.h"
#include "api/request/grammars.h"
#include "api/request/replies.h"
#include "api/template_option.h"
#include "api/transfer/prefill.h"
#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/modules.h"

/* The tokenizer and the template load on a thread of their own, while the weights do. */
struct text_loader {
    struct api *api;
    const char *folder;
    struct error error;
};

static struct chat_template *load_template(const char *folder, const struct api_settings *settings,
                                           struct error *error)
{
    struct chat_template *template = chat_template_load(folder, error);
    if (!template)
        return NULL;
    chat_template_limit_steps(template, settings->limits.max_template_steps);
    if (!settings->chat_template)
        return template;

    struct chat_template *given = template_option_load(settings->chat_template, template, error);
    chat_template_free(template);
    return given;
}

static void *load_text(void *argument)
{
    struct text_loader *loader = argument;
    struct api *api = loader->api;
    errno = 0;
    api->tokenizer = tokenizer_load(loader->folder, &loader->error);
    if (api->tokenizer)
        api->template = load_template(loader->folder, &api->settings, &loader->error);
    error_suspect_shortage(&loader->error);
    return NULL;
}

struct folders {
    struct buffer model, tokenizer, draft;
};

/* transformers would apply it. */
static bool check_for_adapter(const char *folder, struct error *error)
{
    struct arena arena = {0};
    const bool has_adapter = file_exists(arena_format(&arena, "%s/adapter_config.json", folder));
    const bool has_model = file_exists(arena_format(&arena, "%s/config.json", folder));
    arena_free(&arena);
    if (has_adapter && has_model)
        log_warning("%s holds an adapter too, which only --lora-modules would apply", folder);
    return has_model || !has_adapter ||
           error_fail(error, ERROR_INVALID,
                      "%s: is an adapter; give its base model, and this to --lora-modules", folder);
}

/* What is the same for the model, its tokenizer and its draft model. */
static struct hub_request hub_request_of(const struct api_options *options)
{
    const char *format = options->engine.load_format;
    return (struct hub_request){
        .cache_folder = options->download_folder,
        .token = options->hub_token,
        .cancelled = options->engine.cancelled,
        .load_format = format,
        .skip_weights = checkpoint_source(format) == WEIGHTS_INVENTED,
    };
}

static bool find_folders(struct folders *folders, const struct api_options *options,
                         struct error *error)
{
    struct hub_request wanted = hub_request_of(options);
    wanted.model = options->model;
    wanted.revision = options->revision;
    wanted.skip_tokenizer =
        options->skip_tokenizer || options->tokenizer || options->tokenizer_revision;
    if (!hub_resolve(wanted, &folders->model, error) ||
        !check_for_adapter(folders->model.data, error))
        return false;
    if (options->skip_tokenizer || !wanted.skip_tokenizer)
        return modules_find_transformer(folders->model.data, &folders->tokenizer, error);

    wanted.skip_tokenizer = false;
    wanted.tokenizer_only = true;
    if (options->tokenizer && strcmp(options->tokenizer, options->model) != 0) {
        wanted.model = options->tokenizer;
        wanted.revision = NULL;
    }
    if (options->tokenizer_revision)
        wanted.revision = options->tokenizer_revision;
    return hub_resolve(wanted, &folders->tokenizer, error);
}

static bool find_draft(struct folders *folders, struct api_options *options, struct error *error)
{
    struct speculation_options *speculation = &options->engine.speculation;
    struct hub_request wanted = hub_request_of(options);
    wanted.skip_tokenizer = true;
    if (!speculative_config_read(&options->speculative, speculation, &wanted.revision, error))
        return false;
    wanted.model = speculation->folder;
    if (wanted.model && !hub_resolve(wanted, &folders->draft, error)) {
        error_prefix(error, "the draft model");
        return false;
    }
    speculation->folder = folders->draft.data;
    return true;
}

static bool load_parts(struct api *api, const struct api_options *options,
                       const struct folders *folders, struct error *error)
{
    struct engine_options engine = options->engine;
    engine.folder = folders->model.data;
    if (options->skip_tokenizer) {
        api->engine = engine_create(&engine, error);
        return api->engine != NULL;
    }

    pthread_t thread;
    struct text_loader loader = {.api = api, .folder = folders->tokenizer.data};
    if (!thread_start(&thread, load_text, &loader, error))
        return false;
    api->engine = engine_create(&engine, error);
    pthread_join(thread, NULL);

    if (api->engine && !api->template)
        *error = loader.error;
    return api->engine && api->template;
}

int32_t api_find_eos_token(const struct api *api)
{
    if (!api->tokenizer)
        return -1;
    const struct str eos = chat_template_special_token(api->template, "eos_token");
    return eos.size > 0 ? tokenizer_find(api->tokenizer, eos) : -1;
}

static bool set_up_transfers(struct api *api, const struct api_options *options,
                             struct error *error)
{
    const struct transfer_options *transfer = &options->engine.transfer;
    api->transfer.lends = transfer->lends;
    api->transfer.borrows = transfer->borrows;
    api->transfer.engine_id = options->engine_id;
    api->transfer.tensor_parallel_size = MAX_OF(options->engine.tensor_parallel_size, 1);
    if (options->prefill.url_count == 0)
        return true;
    api->transfer.prefill =
        prefill_create(api->engine, &options->prefill, transfer->timeout_seconds, error);
    return api->transfer.prefill != NULL;
}

static bool complete(struct api *api, const struct api_options *options,
                     const struct folders *folders, struct error *error)
{
    api->vocab_size = engine_vocab_size(api->engine);
    const bool generates = engine_task(api->engine).pooler->task == TASK_GENERATE;
    const struct defaults_source source = {
        .folder = generates ? folders->model.data : NULL,
        .settings = &api->settings,
        .hf_overrides = options->engine.hf_overrides,
        .vocab_size = api->vocab_size,
        .tokenizer_eos = api_find_eos_token(api),
    };
    if (!defaults_load(&api->defaults, source, error) || !set_up_transfers(api, options, error))
        return false;

    api->grammars = grammars_create(api->vocab_size);
    api->statistics = statistics_create(engine_max_model_len(api->engine));
    engine_log_sizes(api->engine);
    if (!options->engine.enable_lora)
        return true;
    api->lora = lora_create(api, options, folders->tokenizer.data, error);
    return api->lora != NULL;
}

static bool set_up_media(struct api *api, const int limits[MEDIA_KINDS], struct error *error)
{
    if (engine_senses(api->engine))
        api->media = media_create(api->engine, &api->settings.media, limits, error);
    return !error->kind;
}

struct api *api_create(const struct api_options *options, struct error *error)
{
    struct api *api = memory_alloc(1, sizeof *api);
    api->model = options->model;
    api->names = options->names.count > 0 ? options->names.items : &api->model;
    api->name_count = MAX_OF(options->names.count, 1);
    api->settings = options->settings;
    api->counters = memory_alloc(1, sizeof *api->counters);

    struct folders folders = {0};
    struct api_options settled = *options;
    int limits[MEDIA_KINDS];
    errno = 0;
    const bool ok = constraint_read_config(&api->settings, error) &&
                    replies_check_names(&api->settings, error) &&
                    media_options_settle(&api->settings.media, limits, &settled.engine, error) &&
                    find_draft(&folders, &settled, error) &&
                    find_folders(&folders, options, error) &&
                    load_parts(api, &settled, &folders, error) &&
                    set_up_media(api, limits, error) && complete(api, options, &folders, error);
    buffer_free(&folders.model);
    buffer_free(&folders.tokenizer);
    buffer_free(&folders.draft);
    if (!ok) {
        error_suspect_shortage(error);
        api_free(api);
        return NULL;
    }

    /* Parsing tokenizer.json leaves tens of megabytes of freed heap behind. */
    malloc_trim(0);
    return api;
}

bool api_follow(const struct api_options *options, struct error *error)
{
    struct api_options wanted = *options;
    wanted.skip_tokenizer = true;
    struct folders folders = {0};
    const bool ok =
        find_folders(&folders, &wanted, error) && engine_follow(folders.model.data, error);
    buffer_free(&folders.model);
    buffer_free(&folders.tokenizer);
    return ok;
}

void api_free(struct api *api)
{
    if (api->transfer.prefill)
        prefill_free(api->transfer.prefill);
    if (api->lora)
        lora_free(api->lora);
    if (api->engine)
        engine_free(api->engine);
    if (api->grammars)
        grammars_free(api->grammars);
    if (api->media)
        media_free(api->media);
    if (api->template)
        chat_template_free(api->template);
    if (api->tokenizer)
        tokenizer_free(api->tokenizer);
    if (api->statistics)
        statistics_free(api->statistics);
    free(api->counters);
    defaults_free(&api->defaults);
    free(api);
}

bool api_need_tokenizer(const struct api *api, const char *field, struct error *error)
{
    return api->tokenizer ||
           field_fail(error, ERROR_INVALID, field,
                      "needs the tokenizer, which --skip-tokenizer-init has left out");
}

bool api_take_room(const struct api *api, int choices, struct error *error)
{
    const int limit = api->settings.max_open_choices;
    if (limit > 0 && choices > limit)
        return error_fail(error, ERROR_INVALID,
                          "The request has %d choices, and the server holds at most %d "
                          "(--max-num-queued-reqs).",
                          choices, limit);
    const int before = atomic_fetch_add(&api->counters->open_choices, choices);
    if (limit == 0 || before + choices <= limit)
        return true;

    api->counters->open_choices -= choices;
    return error_fail(error, ERROR_OVERLOADED,
                      "The server holds at most %d choices (--max-num-queued-reqs), and has no "
                      "room for %d more. Try again later.",
                      limit, choices);
}

const char *api_find_name(const struct api *api, struct str name)
{
    for (int i = 0; i < api->name_count; i++) {
        if (str_equal(name, str_from(api->names[i])))
            return api->names[i];
    }
    return NULL;
}

void api_write_model(const struct api *api, const struct lora_module *entry, struct buffer *out)
{
    emit_object(out, NULL);
    emit_string(out, "id", entry->name);
    emit_string(out, "object", "model");
    emit_int(out, "created", time(NULL));
    emit_string(out, "owned_by", "vllm"); /* clients tell the dialect by this */
    emit_string(out, "root", entry->path);
    emit_string(out, "parent", entry->parent);
    emit_int(out, "max_model_len", engine_max_model_len(api->engine));
    emit_object_end(out);
}

void api_write_models(const struct api *api, struct buffer *out)
{
    emit_object(out, NULL);
    emit_string(out, "object", "list");
    emit_array(out, "data");
    for (int i = 0; i < api->name_count; i++)
        api_write_model(api, &(struct lora_module){api->names[i], api->model}, out);
    if (api->lora)
        lora_write_models(api->lora, out);
    emit_array_end(out);
    emit_object_end(out);
}

void api_reset_prefix_cache(const struct api *api, struct buffer *out)
{
    engine_reset_prefix_cache(api->engine);
    buffer_append(out, STR("{\"success\":true}"));
}
