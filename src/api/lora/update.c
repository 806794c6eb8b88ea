/* Registers and unregisters adapters while the server runs. The texts are vLLM's. */
#include "api/lora/update.h"

#include <sys/stat.h>

#include "api/errors.h"
#include "api/lora/state.h"
#include "base/thread.h"

enum {
    MAX_DOWNLOADS = 16
};

struct lora_update {
    struct lora *lora;
    struct lora_module module; /* owns its texts */
    bool replace;
    struct waker waker;
    struct lora_claim *claim; /* once the folder is known */

    /* A download has a thread of its own, so that it holds up nothing else. */
    bool downloading;       /* under the lock */
    _Atomic bool abandoned; /* set under the lock; a download then frees the update */
    struct buffer folder;
    struct error failure;
};

bool lora_update_unload(struct lora *lora, const struct fields *fields, struct buffer *answer,
                        struct error *error)
{
    const struct str name = str_from_json(fields->lora_name);
    if (name.size == 0)
        return error_fail(error, ERROR_INVALID,
                          "'lora_name' needs to be provided to unload a LoRA adapter.");
    if (!lora_unregister(lora, name, error))
        return false;
    buffer_format(answer, "Success: LoRA adapter '%s' removed successfully.", name.data);
    return true;
}

static void destroy(struct lora_update *update)
{
    free((char *)update->module.name);
    free((char *)update->module.path);
    buffer_free(&update->folder);
    free(update);
}

static void *download(void *argument)
{
    struct lora_update *update = argument;
    struct lora *lora = update->lora;
    struct hub_request wanted = lora->hub;
    wanted.model = update->module.path;
    wanted.cancelled = &update->abandoned;
    wanted.refresh = update->replace;
    if (!hub_resolve(wanted, &update->folder, &update->failure))
        lora_blame_module(update->module.name, update->module.path, &update->failure);

    pthread_mutex_lock(&lora->lock);
    update->downloading = false;
    if (update->abandoned)
        destroy(update);
    else
        update->waker.wake(update->waker.context);
    lora->downloads--;
    pthread_cond_broadcast(&lora->changed);
    pthread_mutex_unlock(&lora->lock);
    return NULL;
}

/* The caller has the lock. */
static bool start_download(struct lora_update *update, struct error *error)
{
    if (update->lora->downloads == MAX_DOWNLOADS)
        return error_fail(error, ERROR_OVERLOADED,
                          "The server is already downloading %d adapters. Try again later.",
                          MAX_DOWNLOADS);
    pthread_t thread;
    if (!thread_start(&thread, download, update, error))
        return false;
    pthread_detach(thread);
    update->downloading = true;
    update->lora->downloads++;
    return true;
}

static bool check_fields(struct str name, struct str path, struct error *error)
{
    if (name.size == 0 || path.size == 0)
        return error_fail(error, ERROR_INVALID,
                          "Both 'lora_name' and 'lora_path' must be provided.");
    if (strlen(name.data) != name.size)
        return field_fail(error, ERROR_INVALID, "lora_name", "must not hold a NUL");
    return strlen(path.data) == path.size ||
           field_fail(error, ERROR_INVALID, "lora_path", "must not hold a NUL");
}

struct lora_update *lora_update_start(struct lora *lora, const struct fields *fields,
                                      struct waker waker, struct error *error)
{
    const struct str name = str_from_json(fields->lora_name),
                     path = str_from_json(fields->lora_path);
    if (!check_fields(name, path, error) ||
        !lora_check_name(lora, name.data, fields->load_inplace, error))
        return NULL;

    struct lora_update *update = memory_alloc(1, sizeof *update);
    *update = (struct lora_update){
        .lora = lora,
        .module = {memory_copy(name.data, name.size), memory_copy(path.data, path.size)},
        .replace = fields->load_inplace,
        .waker = waker,
    };
    struct stat status;
    if (stat(path.data, &status) == 0 && S_ISDIR(status.st_mode)) {
        update->claim = lora_claim_module(lora, &update->module, path.data, waker);
        return update;
    }

    pthread_mutex_lock(&lora->lock);
    const bool started = start_download(update, error);
    pthread_mutex_unlock(&lora->lock);
    if (started)
        return update;
    destroy(update);
    return NULL;
}

bool lora_update_is_due(const struct lora_update *update)
{
    if (update->claim)
        return lora_claim_is_settled(update->claim);
    pthread_mutex_lock(&update->lora->lock);
    const bool downloading = update->downloading;
    pthread_mutex_unlock(&update->lora->lock);
    return !downloading;
}

bool lora_update_advance(struct lora_update *update, struct buffer *answer, struct error *error)
{
    if (update->failure.kind != ERROR_NONE) {
        *error = update->failure;
        return false;
    }
    if (!update->claim) {
        update->claim =
            lora_claim_module(update->lora, &update->module, update->folder.data, update->waker);
        return true;
    }

    if (!lora_register(update->claim, update->replace, error))
        return false;
    buffer_format(answer, "Success: LoRA adapter '%s' added successfully.", update->module.name);
    return true;
}

void lora_update_free(struct lora_update *update)
{
    struct lora *lora = update->lora;
    if (update->claim)
        lora_claim_free(update->claim);

    pthread_mutex_lock(&lora->lock);
    update->abandoned = true;
    if (!update->downloading)
        destroy(update);
    pthread_mutex_unlock(&lora->lock);
}
