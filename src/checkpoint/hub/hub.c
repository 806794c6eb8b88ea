/* Decides which files are needed, and whether the cache has them all. */
#include "checkpoint/hub/hub.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/layout.h"

enum {
    MAX_ID_PART = 96,
    MAX_REVISION = 255,
};

struct lookup {
    struct hub_request request;
    struct layout layout;
    struct arena arena;
    struct hub_settings settings;
    struct hub_cache cache;
};

static bool is_id_part(struct str part)
{
    for (size_t i = 0; i < part.size; i++) {
        const unsigned char byte = part.data[i];
        const bool inside = i > 0 && i + 1 < part.size;
        if (!isalnum(byte) && byte != '_' && !(inside && (byte == '-' || byte == '.')))
            return false;
    }
    return part.size > 0 && part.size <= MAX_ID_PART;
}

/* NAME or OWNER/NAME, by the Hub's rules. */
static bool is_id(const char *text)
{
    const char *slash = strchr(text, '/');
    return (!slash || is_id_part((struct str){text, (size_t)(slash - text)})) &&
           is_id_part(str_from(slash ? slash + 1 : text)) && !strstr(text, "--") &&
           !strstr(text, "..");
}

/* By git's rules for the names of branches and tags, which also keep it inside the cache's refs/
 * and on one line of the log. */
static bool is_revision(const char *text)
{
    const size_t size = strlen(text);
    for (size_t i = 0; i < size; i++) {
        const unsigned char byte = text[i];
        const bool starts_part = i == 0 || text[i - 1] == '/';
        if (byte <= ' ' || strchr("~^:?*[\\\x7f", byte) || (starts_part && strchr("./", byte)))
            return false;
    }
    return size <= MAX_REVISION && !strchr("./", text[size - 1]) && !strstr(text, "..");
}

static bool wants(const struct lookup *lookup, struct small_file file)
{
    return file.of_tokenizer ? !lookup->request.skip_tokenizer : !lookup->request.tokenizer_only;
}

static bool needs(const struct lookup *lookup, struct small_file file)
{
    return file.required && wants(lookup, file);
}

/* The shards that a cached index names, as the keys of an object that the caller releases. They
 * are the only names that a server chooses, so none may lead out of the snapshot. */
static json_t *read_shards(struct lookup *lookup, const char *commit,
                           const struct weight_files *weights, struct error *error)
{
    json_t *index = file_read_json(hub_cache_file(&lookup->cache, commit, weights->index), error);
    json_t *weight_map = json_object_get(index, "weight_map");
    bool ok = json_object_size(weight_map) > 0 ||
              error_fail(error, ERROR_MALFORMED, "%s: weight_map is missing", weights->index);

    json_t *shards = json_object();
    const char *tensor;
    json_t *shard;
    json_object_foreach (weight_map, tensor, shard) {
        const char *name = json_string_value(shard);
        if (name && !strchr(name, '/') && str_ends_with(str_from(name), str_from(weights->suffix)))
            json_object_set(shards, name, shard);
        else
            ok = error_fail(error, ERROR_MALFORMED,
                            "%s: the shard of %s is not the plain name of a %s file",
                            weights->index, tensor, weights->suffix);
    }
    json_decref(index);
    if (!ok)
        json_decref(shards);
    return ok ? shards : NULL;
}

static bool is_cached(struct lookup *lookup, const char *commit, const char *name)
{
    return name && file_exists(hub_cache_file(&lookup->cache, commit, name));
}

static bool any_is_cached(struct lookup *lookup, const char *commit,
                          const char *const names[MAX_STAND_INS])
{
    for (size_t i = 0; i < MAX_STAND_INS; i++) {
        if (is_cached(lookup, commit, names[i]))
            return true;
    }
    return false;
}

/* Names a required file, and those that would do instead. */
static const char *name_choices(struct lookup *lookup, struct small_file file)
{
    const char *names = file.name;
    for (size_t i = 0; i < MAX_STAND_INS && file.or_else[i]; i++)
        names = arena_format(&lookup->arena, "%s or %s", names, file.or_else[i]);
    return names;
}

static const char *find_missing_shard(struct lookup *lookup, const char *commit,
                                      const struct weight_files *weights)
{
    json_t *shards = read_shards(lookup, commit, weights, &(struct error){0});
    const char *missing = shards ? NULL : weights->single;
    const char *name;
    json_t *unused;
    json_object_foreach (shards, name, unused)
        if (!missing && !is_cached(lookup, commit, name))
            missing = arena_format(&lookup->arena, "%s", name);
    json_decref(shards);
    return missing;
}

/* A file that loading cannot do without and the snapshot lacks, or NULL. */
static const char *find_missing(struct lookup *lookup, const char *commit)
{
    const struct layout *layout = &lookup->layout;
    for (size_t i = 0; i < layout->small_file_count; i++) {
        const struct small_file file = layout->small_files[i];
        if (needs(lookup, file) && !is_cached(lookup, commit, file.name) &&
            !any_is_cached(lookup, commit, file.or_else))
            return name_choices(lookup, file);
    }
    if (lookup->request.skip_weights)
        return NULL;

    for (size_t i = 0; i < layout->weights_count; i++) {
        if (is_cached(lookup, commit, layout->weights[i].single))
            return NULL;
        if (is_cached(lookup, commit, layout->weights[i].index))
            return find_missing_shard(lookup, commit, &layout->weights[i]);
    }
    return layout->weights[0].single;
}

/* Which files a model has depends on its list of modules, once that is cached. */
static bool settle_layout(struct lookup *lookup, const char *commit, struct error *error)
{
    const struct hub_request *request = &lookup->request;
    lookup->layout = layout_of(*request);
    struct modules modules = {0};
    if (!request->adapter && !request->tokenizer_only &&
        !modules_read(&modules, hub_cache_file(&lookup->cache, commit, MODULES_FILE),
                      &lookup->arena, error))
        return false;
    if (modules.count > 0)
        layout_add_modules(&lookup->layout, &modules, !request->skip_weights, &lookup->arena);
    return true;
}

/* An optional file that the snapshot lacks although the Hub may have it, or NULL. Other programs
 * cache only what they need, and a chat template left behind would change every answer. */
static const char *find_doubtful(struct lookup *lookup, const char *commit)
{
    if (!settle_layout(lookup, commit, &(struct error){0}))
        return NULL; /* loading will name the fault */
    for (size_t i = 0; i < lookup->layout.small_file_count; i++) {
        const struct small_file file = lookup->layout.small_files[i];
        if (wants(lookup, file) && !is_cached(lookup, commit, file.name) &&
            !any_is_cached(lookup, commit, file.unless) &&
            !hub_cache_knows_absent(&lookup->cache, commit, file.name))
            return file.name;
    }
    return NULL;
}

static bool is_listed(const struct remote *remote, const char *name)
{
    return name && remote_has(remote, name);
}

static bool any_is_listed(const struct remote *remote, const char *const names[MAX_STAND_INS])
{
    for (size_t i = 0; i < MAX_STAND_INS; i++) {
        if (is_listed(remote, names[i]))
            return true;
    }
    return false;
}

/* The best weights that the Hub has, or NULL. */
static const struct weight_files *choose_weights(struct lookup *lookup, const struct remote *remote,
                                                 struct error *error)
{
    const char *names = NULL;
    for (size_t i = 0; i < lookup->layout.weights_count; i++) {
        const struct weight_files *weights = &lookup->layout.weights[i];
        if (is_listed(remote, weights->single) || is_listed(remote, weights->index))
            return weights;
        names = names ? arena_format(&lookup->arena, "%s or %s", names, weights->single)
                      : weights->single;
    }
    error_set(error, ERROR_UNSUPPORTED, "the %s has no weights: no %s", lookup->layout.noun, names);
    return NULL;
}

/* Refuses what cannot be served before any of it is downloaded. */
static bool check_listing(struct lookup *lookup, const struct remote *remote, struct error *error)
{
    for (size_t i = 0; i < lookup->layout.small_file_count; i++) {
        const struct small_file file = lookup->layout.small_files[i];
        if (needs(lookup, file) && !remote_has(remote, file.name) &&
            !any_is_listed(remote, file.or_else))
            return error_fail(error, ERROR_UNSUPPORTED, "the %s has no %s", lookup->layout.noun,
                              name_choices(lookup, file));
    }
    return lookup->request.skip_weights || choose_weights(lookup, remote, error);
}

static bool fetch_settings(struct lookup *lookup, struct remote *remote, struct error *error)
{
    const struct hub_cache *cache = &lookup->cache;
    bool ok = true;
    for (size_t i = 0; ok && i < lookup->layout.small_file_count; i++) {
        const struct small_file file = lookup->layout.small_files[i];
        if (wants(lookup, file) && !any_is_listed(remote, file.unless))
            ok = remote_has(remote, file.name)
                     ? download_file(remote, cache, file.name, error)
                     : hub_cache_mark_absent(cache, remote->commit, file.name, error);
        if (ok && strcmp(file.name, MODULES_FILE) == 0)
            ok = settle_layout(lookup, remote->commit, error);
    }
    return ok;
}

static bool fetch_weights(struct lookup *lookup, struct remote *remote, struct error *error)
{
    const struct hub_cache *cache = &lookup->cache;
    const struct weight_files *weights = choose_weights(lookup, remote, error);
    if (!weights)
        return false;
    if (remote_has(remote, weights->single))
        return download_file(remote, cache, weights->single, error);
    if (!download_file(remote, cache, weights->index, error))
        return false;

    json_t *shards = read_shards(lookup, remote->commit, weights, error);
    bool ok = shards != NULL;
    const char *name;
    json_t *unused;
    json_object_foreach (shards, name, unused)
        if (!remote_has(remote, name))
            ok = error_fail(error, ERROR_NOT_FOUND, "%s names %s, which the model does not have",
                            weights->index, name);
    json_object_foreach (shards, name, unused)
        ok = ok && download_file(remote, cache, name, error);
    json_decref(shards);
    return ok;
}

/* Completes the snapshot of a branch or a commit. Returns the commit, or NULL. */
static const char *fetch(struct lookup *lookup, const char *revision, struct error *error)
{
    if (lookup->settings.offline) {
        error_set(error, ERROR_NOT_FOUND, "HF_HUB_OFFLINE is set");
        return NULL;
    }
    if (!hub_settings_load_token(&lookup->settings, &lookup->arena, error))
        return NULL;
    struct hub_http *http = hub_http_create(&lookup->settings, error);
    if (!http)
        return NULL;

    struct remote remote = {&lookup->settings, http, &lookup->arena, lookup->request.model};
    const bool ok = remote_list(&remote, revision, error) &&
                    check_listing(lookup, &remote, error) &&
                    fetch_settings(lookup, &remote, error) &&
                    (lookup->request.skip_weights || fetch_weights(lookup, &remote, error));
    json_decref(remote.names);
    hub_http_free(http);
    return ok ? remote.commit : NULL;
}

/* The commit whose snapshot is ready to load, or NULL. */
static const char *find_commit(struct lookup *lookup, struct error *error)
{
    const char *revision = lookup->request.revision;
    const bool is_commit = remote_is_hash(revision, SHA1_DIGITS);
    const char *commit = is_commit ? revision : hub_cache_read_ref(&lookup->cache, revision);
    const char *missing = arena_format(&lookup->arena, "the %s", lookup->layout.noun);
    const bool is_stale = lookup->request.refresh && !lookup->settings.offline;
    if (commit && !is_stale && remote_is_hash(commit, SHA1_DIGITS))
        missing = find_missing(lookup, commit);

    if (!missing) {
        struct error why = {0};
        const bool settled = !find_doubtful(lookup, commit) || fetch(lookup, commit, &why);
        if (why.kind == ERROR_UNAVAILABLE) {
            error_set(error, why.kind, "%s", why.message);
            return NULL;
        }
        const char *doubtful = settled ? NULL : find_doubtful(lookup, commit);
        if (doubtful)
            log_warning("%s: starting without %s, which the %s may have: %s", lookup->request.model,
                        doubtful, lookup->layout.noun, why.message);
        return commit;
    }

    if (lookup->settings.offline) {
        error_set(error, ERROR_NOT_FOUND, "%s is not cached in %s, and HF_HUB_OFFLINE is set",
                  missing, lookup->settings.cache);
        return NULL;
    }
    commit = fetch(lookup, revision, error);
    if (commit && !is_commit && !hub_cache_write_ref(&lookup->cache, revision, commit, error))
        return NULL;
    return commit;
}

static bool resolve_id(struct hub_request request, struct buffer *folder, struct error *error)
{
    const bool has_revision = request.revision && *request.revision;
    if (has_revision && !is_revision(request.revision))
        return error_fail(error, ERROR_INVALID,
                          "the revision is not the name of a branch, a tag or a commit");
    request.revision = has_revision ? request.revision : "main";
    request.skip_weights |= request.tokenizer_only;

    struct lookup lookup = {request, layout_of(request)};
    const char *commit = NULL;
    if (hub_settings_read(&lookup.settings, request, &lookup.arena, error)) {
        lookup.cache = hub_cache_at(lookup.settings.cache, request.model, &lookup.arena);
        commit = find_commit(&lookup, error);
    }
    if (commit)
        buffer_append(folder, str_from(hub_cache_snapshot(&lookup.cache, commit)));
    else if (has_revision)
        error_prefix(error, "revision %s", request.revision);
    arena_free(&lookup.arena);
    return commit != NULL;
}

bool hub_resolve(struct hub_request request, struct buffer *folder, struct error *error)
{
    struct stat status;
    const int failure = stat(request.model, &status) == 0 ? 0 : errno;
    if (!failure && S_ISDIR(status.st_mode)) {
        buffer_append(folder, str_from(request.model));
        return true;
    }

    if (!failure)
        error_set(error, ERROR_INVALID, "is a file; name the folder that holds %s",
                  layout_of(request).small_files[0].name);
    else if (!is_id(request.model))
        error_set(error, ERROR_NOT_FOUND, "%s, and it is not a Hub id of the form OWNER/NAME",
                  failure == ENOENT ? "no such folder" : strerror(failure));
    else if (resolve_id(request, folder, error))
        return true;
    error_prefix(error, "%s", request.model);
    return false;
}
