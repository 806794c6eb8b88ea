/* Reads and writes the cache's references, links, records of absence and locks. */
#include "checkpoint/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/memory.h"

static const struct timespec pause_between_locks = {.tv_nsec = 50000000};

struct hub_cache hub_cache_at(const char *root, const char *id, struct arena *arena)
{
    const char *slash = strchr(id, '/');
    const char *name =
        slash ? arena_format(arena, "%.*s--%s", (int)(slash - id), id, slash + 1) : id;
    return (struct hub_cache){
        .arena = arena,
        .folder = arena_format(arena, "%s/models--%s", root, name),
        .locks = arena_format(arena, "%s/.locks/models--%s", root, name),
    };
}

bool hub_cache_fail(const char *path, struct error *error)
{
    const bool full = errno == ENOSPC || errno == EDQUOT;
    return error_fail(error, ERROR_SYSTEM,
                      "cannot write %s: %s; --download-dir or HF_HOME moves the cache", path,
                      full ? "the disk is full" : strerror(errno));
}

/* A folder that cannot be made is reported, and not the file that was to go in it. */
static bool make_parents(const char *path, struct error *error)
{
    char *folder = memory_copy(path, strlen(path));
    bool ok = true;
    for (char *slash = strchr(folder + 1, '/'); ok && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        ok = file_exists(folder) || mkdir(folder, 0777) == 0 || errno == EEXIST ||
             hub_cache_fail(folder, error);
        *slash = '/';
    }
    free(folder);
    return ok;
}

int hub_cache_open(const char *path, struct error *error)
{
    if (!make_parents(path, error))
        return -1;
    const int descriptor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor < 0)
        hub_cache_fail(path, error);
    return descriptor;
}

const char *hub_cache_snapshot(const struct hub_cache *cache, const char *commit)
{
    return arena_format(cache->arena, "%s/snapshots/%s", cache->folder, commit);
}

const char *hub_cache_file(const struct hub_cache *cache, const char *commit, const char *name)
{
    return arena_format(cache->arena, "%s/%s", hub_cache_snapshot(cache, commit), name);
}

const char *hub_cache_blob(const struct hub_cache *cache, const char *hash)
{
    return arena_format(cache->arena, "%s/blobs/%s", cache->folder, hash);
}

static const char *ref_path(const struct hub_cache *cache, const char *revision)
{
    return arena_format(cache->arena, "%s/refs/%s", cache->folder, revision);
}

const char *hub_cache_read_ref(const struct hub_cache *cache, const char *revision)
{
    struct buffer text = {0};
    const char *commit = NULL;
    if (file_read_text(ref_path(cache, revision), &text, &(struct error){0})) {
        const char *line = buffer_str(&text).data;
        commit = arena_copy(cache->arena, (struct str){line, strcspn(line, " \r\n")}).data;
    }
    buffer_free(&text);
    return commit;
}

bool hub_cache_write_ref(const struct hub_cache *cache, const char *revision, const char *commit,
                         struct error *error)
{
    /* Process ids repeat among containers that share a cache. */
    unsigned long unique = 0;
    machine_random(&unique, sizeof unique);
    const char *path = ref_path(cache, revision);
    const char *draft = arena_format(cache->arena, "%s/ref.%lx.tmp", cache->folder, unique);
    const int descriptor = make_parents(path, error) ? hub_cache_open(draft, error) : -1;
    if (descriptor < 0)
        return false;

    const bool ok = (dprintf(descriptor, "%s", commit) > 0 && rename(draft, path) == 0) ||
                    hub_cache_fail(path, error);
    close(descriptor);
    if (!ok)
        unlink(draft);
    return ok;
}

static const char *absence_path(const struct hub_cache *cache, const char *commit, const char *name)
{
    return arena_format(cache->arena, "%s/.no_exist/%s/%s", cache->folder, commit, name);
}

bool hub_cache_knows_absent(const struct hub_cache *cache, const char *commit, const char *name)
{
    if (file_exists(absence_path(cache, commit, name)))
        return true;

    /* snapshot_download leaves the commit's whole listing in place of such records. */
    const char *path = arena_format(cache->arena, "%s/trees/%s.json", cache->folder, commit);
    json_t *tree = file_read_json(path, &(struct error){0});
    json_t *files = json_object_get(tree, "files");
    const bool absent = json_number_value(json_object_get(tree, "format_version")) == 1 &&
                        json_is_object(files) && !json_object_get(files, name);
    json_decref(tree);
    return absent;
}

bool hub_cache_mark_absent(const struct hub_cache *cache, const char *commit, const char *name,
                           struct error *error)
{
    const char *path = absence_path(cache, commit, name);
    if (file_exists(path))
        return true;
    const int descriptor = hub_cache_open(path, error);
    return descriptor >= 0 && close(descriptor) == 0;
}

int hub_cache_lock(const struct hub_cache *cache, const char *hash, const _Atomic bool *cancelled,
                   struct error *error)
{
    const char *path = arena_format(cache->arena, "%s/%s.lock", cache->locks, hash);
    const int descriptor = hub_cache_open(path, error);
    if (descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        return descriptor;

    if (errno == EWOULDBLOCK)
        log_info("waiting for another download, which holds %s", path);
    while (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
        if (errno == EWOULDBLOCK && !*cancelled) {
            nanosleep(&pause_between_locks, NULL);
            continue;
        }
        if (*cancelled)
            error_set(error, ERROR_UNAVAILABLE, "the download was cancelled");
        else
            error_set(error, ERROR_SYSTEM, "cannot lock %s: %s", path, strerror(errno));
        close(descriptor);
        return -1;
    }
    return descriptor;
}

bool hub_cache_link(const struct hub_cache *cache, const char *commit, const char *name,
                    const char *hash, struct error *error)
{
    const char *path = hub_cache_file(cache, commit, name);
    if (file_exists(path))
        return true;

    /* Relative, so that the cache can be moved or mounted elsewhere. */
    const char *target = arena_format(cache->arena, "../../blobs/%s", hash);
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        target = arena_format(cache->arena, "../%s", target);

    unlink(path); /* a link whose blob was deleted */
    return make_parents(path, error) && (symlink(target, path) == 0 || hub_cache_fail(path, error));
}
