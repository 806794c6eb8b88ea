/* Opens and closes a model. It loads on a thread of ours, so that the caller can give up. */
#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "api/errors.h"
#include "base/thread.h"
#include "flags/engine_flags.h"
#include "flags/environment.h"
#include "library/library.h"

static const struct flag name_flags[] = {
    {"served-model-name", FLAG_FIELD(struct api_options, names)},
    {0},
};

const char *samewise_version(void)
{
    return SAMEWISE_VERSION;
}

bool library_report(const struct error *error, struct samewise_error *out)
{
    out->status = error->kind ? errors_status(error) : 0;
    snprintf(out->message, sizeof out->message, "%s", error->message);
    return !error->kind;
}

/* Ranks are processes of the program that was installed with the library. */
static const char *find_program(struct arena *arena)
{
    Dl_info library;
    if (!dladdr(name_flags, &library))
        return "samewise";
    return arena_format(arena, "%s/" PROGRAM_FROM_LIBRARY,
                        dirname(arena_format(arena, "%s", library.dli_fname)));
}

static bool read_flags(struct samewise *model, const char *const *arguments, struct error *error)
{
    struct api_options *options = &model->options;
    options->settings = api_default_settings;
    options->settings.trust_request_template = true; /* the requests are the operator's own */
    options->engine.rank_program = find_program(&model->storage.arena);
    options->engine.cancelled = &model->is_closing;

    int count = 0;
    while (arguments[count])
        count++;
    char **copies = arena_alloc(&model->storage.arena, count + 1, sizeof *copies);
    for (int i = 0; i < count; i++)
        copies[i] = arena_format(&model->storage.arena, "%s", arguments[i]);

    const struct flag_group groups[] = {
        {"Names", name_flags, options},
        ENGINE_FLAG_GROUPS(options),
        {"Adapters", lora_flags, &model->lora},
        {0},
    };
    const struct command_line command = {.groups = groups, .model = &options->model};
    if (!flags_parse(&command, count, copies, &model->storage, error))
        return false;
    if (engine_should_follow(&options->engine))
        return error_fail(error, ERROR_UNSUPPORTED,
                          "under mpirun, only the samewise program can be one of several ranks");
    return lora_flags_apply(&model->lora, options, error) && environment_apply(options, error);
}

static void *load(void *context)
{
    struct samewise *model = context;
    model->api = api_create(&model->options, &model->failure);
    eventfd_write(model->loaded, 1);
    return NULL;
}

static void destroy(struct samewise *model)
{
    if (model->loaded >= 0)
        close(model->loaded);
    lora_flags_free(&model->lora);
    flags_free_storage(&model->storage);
    free(model);
}

struct samewise *samewise_open(const char *const *arguments, struct samewise_error *error)
{
    const locale_t callers = thread_use_c_locale();
    struct error cause = {0};
    memory_serve_jansson();
    struct samewise *model = memory_alloc(1, sizeof *model);
    model->loaded = eventfd(0, EFD_CLOEXEC);
    if (model->loaded < 0)
        error_set(&cause, ERROR_SYSTEM, "cannot make an eventfd: %s", strerror(errno));
    else if (read_flags(model, arguments, &cause))
        thread_start(&model->loader, load, model, &cause);
    uselocale(callers);

    if (library_report(&cause, error))
        return model;
    destroy(model);
    return NULL;
}

bool samewise_wait(struct samewise *model, int milliseconds, struct samewise_error *error)
{
    struct pollfd loaded = {model->loaded, POLLIN};
    while (poll(&loaded, 1, milliseconds) <= 0 && milliseconds < 0)
        continue;
    const bool is_ready = loaded.revents && model->api;
    library_report(loaded.revents && !is_ready ? &model->failure : &(struct error){0}, error);
    return is_ready;
}

void samewise_close(struct samewise *model)
{
    if (!model)
        return;
    model->is_closing = true;
    pthread_join(model->loader, NULL);
    const locale_t callers = thread_use_c_locale();
    if (model->api)
        api_free(model->api);
    uselocale(callers);
    destroy(model);
}
