/* The registry: which version a name leads to. */
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "api/lora/state.h"
#include "base/log.h"
#include "base/thread.h"

static char *copy_text(struct str text)
{
    return memory_copy(text.data, text.size);
}

static struct lora_version *create_version(struct lora *lora, struct str name, const char *root,
                                           const char *folder)
{
    struct lora_version *version = memory_alloc(1, sizeof *version);
    version->lora = lora;
    version->source.name = copy_text(name);
    version->source.folder = copy_text(str_from(folder));
    version->root = copy_text(str_from(root));
    version->parent = lora->model->names[0];
    TAILQ_INIT(&version->line);
    return version;
}

/* Those who hold the version keep it. */
static void unlist(struct lora *lora, struct lora_version *version)
{
    if (!version)
        return;
    lora_names_remove(&lora->names, version);
    lora_claims_tidy(version);
}

static bool is_registered(const struct lora_version *version)
{
    return version && !version->source.within;
}

static struct lora_claim *claim_registered(struct lora *lora, struct str name, struct waker waker)
{
    struct lora_version *version = lora_names_find(&lora->names, name);
    return is_registered(version) ? lora_claims_add(version, waker, CLAIM_OF_REQUEST) : NULL;
}

/* `folder` is NULL if the files are gone. Other files than last time make a new version. */
static struct lora_claim *claim_found(struct lora *lora, struct str name, const char *folder,
                                      const struct lora_digest *signature, struct waker waker)
{
    struct lora_version *version = lora_names_find(&lora->names, name);
    if (is_registered(version))
        return lora_claims_add(version, waker, CLAIM_OF_REQUEST);
    if (version && folder && lora_digest_equal(&version->source.signature, signature))
        return lora_claims_add(version, waker, CLAIM_OF_REQUEST);

    unlist(lora, version);
    if (!folder)
        return NULL;
    version = create_version(lora, name, folder, folder);
    version->source.within = lora->folder;
    version->source.signature = *signature;
    lora_names_add(&lora->names, version);
    return lora_claims_add(version, waker, CLAIM_OF_REQUEST);
}

struct lora_claim *lora_claim(struct lora *lora, struct str name, struct waker waker)
{
    if (name.size > MAX_LORA_NAME_SIZE)
        return NULL;
    pthread_mutex_lock(&lora->lock);
    struct lora_claim *claim = claim_registered(lora, name, waker);
    pthread_mutex_unlock(&lora->lock);
    if (claim || !lora->folder)
        return claim;

    struct buffer folder = {0};
    struct lora_digest signature;
    const bool found = lora_files_find(lora->folder, name, &folder, &signature);
    pthread_mutex_lock(&lora->lock);
    claim = claim_found(lora, name, found ? folder.data : NULL, &signature, waker);
    pthread_mutex_unlock(&lora->lock);
    buffer_free(&folder);
    return claim;
}

static bool check_vacancy(const struct lora *lora, const char *name, bool replace,
                          struct error *error)
{
    return replace || !is_registered(lora_names_find(&lora->names, str_from(name))) ||
           error_fail(error, ERROR_INVALID,
                      "The lora adapter '%.200s' has already been loaded. If you want to load the "
                      "adapter in place, set 'load_inplace' to True.",
                      name);
}

bool lora_check_name(struct lora *lora, const char *name, bool replace, struct error *error)
{
    if (strlen(name) > MAX_LORA_NAME_SIZE)
        return error_fail(error, ERROR_INVALID, "An adapter's name may have at most %d bytes.",
                          MAX_LORA_NAME_SIZE);
    if (api_find_name(lora->model, str_from(name)))
        return error_fail(error, ERROR_INVALID,
                          "The lora adapter '%.200s' conflicts with a served base model.", name);

    pthread_mutex_lock(&lora->lock);
    const bool vacant = check_vacancy(lora, name, replace, error);
    pthread_mutex_unlock(&lora->lock);
    return vacant;
}

struct lora_claim *lora_claim_module(struct lora *lora, const struct lora_module *module,
                                     const char *folder, struct waker waker)
{
    struct lora_version *version =
        create_version(lora, str_from(module->name), module->path, folder);
    const char *parent =
        module->parent ? api_find_name(lora->model, str_from(module->parent)) : NULL;
    if (parent)
        version->parent = parent;

    pthread_mutex_lock(&lora->lock);
    struct lora_claim *claim = lora_claims_add(version, waker, CLAIM_OF_REGISTRATION);
    pthread_mutex_unlock(&lora->lock);
    return claim;
}

bool lora_register(struct lora_claim *claim, bool replace, struct error *error)
{
    if (!lora_claim_api(claim, error))
        return false;

    struct lora_version *version = claim->version;
    struct lora *lora = version->lora;
    const char *name = version->source.name;
    pthread_mutex_lock(&lora->lock);
    const bool vacant = check_vacancy(lora, name, replace, error);
    if (vacant) {
        unlist(lora, lora_names_find(&lora->names, str_from(name)));
        lora_names_add(&lora->names, version);
    }
    pthread_mutex_unlock(&lora->lock);

    if (vacant)
        log_info("loaded the adapter '%s' from %s", name, version->root);
    return vacant;
}

bool lora_unregister(struct lora *lora, struct str name, struct error *error)
{
    pthread_mutex_lock(&lora->lock);
    struct lora_version *version = lora_names_find(&lora->names, name);
    const bool registered = is_registered(version);
    if (registered)
        unlist(lora, version);
    pthread_mutex_unlock(&lora->lock);

    if (!registered)
        return error_fail(error, ERROR_NOT_FOUND, "The lora adapter '%.200s' cannot be found.",
                          name.data);
    log_info("unloaded the adapter '%s'", name.data);
    return true;
}

void lora_blame_module(const char *name, const char *path, struct error *error)
{
    const enum error_kind kind = error->kind;
    if (kind == ERROR_NOT_FOUND && path)
        error_prefix(error, "No adapter found for %.200s", path);
    else if (!error_is_passing(error))
        error->kind = ERROR_INVALID; /* the others would blame the request's own size or key */
    error_prefix(error, "Loading lora %.200s failed", name);
}

static bool add_module(struct lora *lora, const struct lora_module *module, struct error *error)
{
    if (!lora_check_name(lora, module->name, /*replace=*/false, error))
        return false;

    struct buffer folder = {0};
    struct hub_request wanted = lora->hub;
    wanted.model = module->path;
    bool ok = hub_resolve(wanted, &folder, error);
    if (ok) {
        struct lora_claim *claim = lora_claim_module(lora, module, folder.data, (struct waker){0});
        ok = lora_register(claim, /*replace=*/false, error);
        lora_claim_free(claim);
    } else {
        lora_blame_module(module->name, module->path, error);
    }
    buffer_free(&folder);
    return ok;
}

static bool check_folder(const char *folder, struct error *error)
{
    struct stat status;
    const int failure = stat(folder, &status) != 0 ? errno : S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
    return !failure ||
           error_fail(error, ERROR_NOT_FOUND, "--lora-dir: %s: %s", folder, strerror(failure));
}

static struct lora *allocate(const struct api *model, const struct api_options *options)
{
    const struct lora_options *own = &options->lora;
    const int max_resident = own->max_resident ? own->max_resident : INT_MAX;

    struct lora *lora = memory_alloc(1, sizeof *lora);
    *lora = (struct lora){
        .model = model,
        .hub = {.cancelled = options->engine.cancelled,
                .cache_folder = options->download_folder,
                .token = options->hub_token,
                .skip_tokenizer = options->skip_tokenizer,
                .adapter = true},
        .folder = own->folder,
        .max_resident = max_resident,
        .most_in_step = MIN_OF(engine_max_loras(model->engine), max_resident),
        .max_bytes = own->max_bytes ? own->max_bytes : engine_spare_memory(model->engine) / 2,
    };
    pthread_mutex_init(&lora->lock, NULL);
    pthread_cond_init(&lora->changed, NULL);
    TAILQ_INIT(&lora->names.all);
    TAILQ_INIT(&lora->resident);
    TAILQ_INIT(&lora->wanted);
    return lora;
}

static void deallocate(struct lora *lora)
{
    if (lora->texts)
        lora_texts_free(lora->texts);
    pthread_cond_destroy(&lora->changed);
    pthread_mutex_destroy(&lora->lock);
    free(lora->names.buckets);
    free(lora);
}

struct lora *lora_create(const struct api *model, const struct api_options *options,
                         const char *tokenizer_folder, struct error *error)
{
    if (options->lora.folder && !check_folder(options->lora.folder, error))
        return NULL;
    struct lora *lora = allocate(model, options);
    lora->texts = lora_texts_create(model, tokenizer_folder, error);
    if (!lora->texts || !thread_start(&lora->loader, lora_pool_run, lora, error)) {
        deallocate(lora);
        return NULL;
    }
    log_info("adapters may take %.0f MiB of memory", (double)lora->max_bytes / 0x1p20);

    for (int i = 0; i < options->lora.module_count; i++) {
        if (!add_module(lora, &options->lora.modules[i], error)) {
            lora_free(lora);
            return NULL;
        }
    }
    return lora;
}

void lora_free(struct lora *lora)
{
    pthread_mutex_lock(&lora->lock);
    while (!TAILQ_EMPTY(&lora->names.all))
        unlist(lora, TAILQ_FIRST(&lora->names.all));
    lora->stopping = true;
    pthread_cond_broadcast(&lora->changed);
    pthread_mutex_unlock(&lora->lock);

    pthread_join(lora->loader, NULL);
    deallocate(lora);
}
