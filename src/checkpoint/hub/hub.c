/* Decides which of a model's files are needed, and whether the cache has them all. */
#include "checkpoint/hub/hub.h"

#include <ctype.h>
#include <errno.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/hub/download.h"

enum {
    MAX_ID_PART = 96,
    MAX_REVISION = 255,
};

static const struct small_file {
    const char *name;
    bool required, of_tokenizer;
} small_files[] = {
    {"config.json", .required = true},
    {"generation_config.json"},
    {"tokenizer.json", .required = true, .of_tokenizer = true},
    {"tokenizer_config.json", .of_tokenizer = true},
    {"special_tokens_map.json", .of_tokenizer = true},
    {"chat_template.jinja", .of_tokenizer = true},
    {"chat_template.json", .of_tokenizer = true},
    {"additional_chat_templates/tool_use.jinja", .of_tokenizer = true},
};
static const char single_weights[] = "model.safetensors";
static const char weights_index[] = "model.safetensors.index.json";

struct lookup {
    struct hub_request request;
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
static json_t *read_shards(struct lookup *lookup, const char *commit, struct error *error)
{
    json_t *index = file_read_json(hub_cache_file(&lookup->cache, commit, weights_index), error);
    json_t *weight_map = json_object_get(index, "weight_map");
    bool ok = json_object_size(weight_map) > 0 ||
              error_fail(error, ERROR_MALFORMED, "%s: weight_map is missing", weights_index);

    json_t *shards = json_object();
    const char *tensor;
    json_t *shard;
    json_object_foreach (weight_map, tensor, shard) {
        const char *name = json_string_value(shard);
        if (name && !strchr(name, '/') && str_ends_with(str_from(name), STR(".safetensors")))
            json_object_set(shards, name, shard);
        else
            ok = error_fail(error, ERROR_MALFORMED,
                            "%s: the shard of %s is not the plain name of a safetensors file",
                            weights_index, tensor);
    }
    json_decref(index);
    if (!ok)
        json_decref(shards);
    return ok ? shards : NULL;
}

static bool is_cached(struct lookup *lookup, const char *commit, const char *name)
{
    return file_exists(hub_cache_file(&lookup->cache, commit, name));
}

/* A file that the model cannot start without and the snapshot lacks, or NULL. */
static const char *find_missing(struct lookup *lookup, const char *commit)
{
    for (size_t i = 0; i < COUNT_OF(small_files); i++)
        if (needs(lookup, small_files[i]) && !is_cached(lookup, commit, small_files[i].name))
            return small_files[i].name;
    if (lookup->request.skip_weights || is_cached(lookup, commit, single_weights))
        return NULL;

    json_t *shards = read_shards(lookup, commit, &(struct error){0});
    const char *missing = shards ? NULL : single_weights;
    const char *name;
    json_t *unused;
    json_object_foreach (shards, name, unused)
        if (!missing && !is_cached(lookup, commit, name))
            missing = arena_format(&lookup->arena, "%s", name);
    json_decref(shards);
    return missing;
}

/* An optional file that the snapshot lacks although the Hub may have it, or NULL. Other programs
 * cache only what they need, and a chat template left behind would change every answer. */
static const char *find_doubtful(struct lookup *lookup, const char *commit)
{
    for (size_t i = 0; i < COUNT_OF(small_files); i++)
        if (wants(lookup, small_files[i]) && !is_cached(lookup, commit, small_files[i].name) &&
            !hub_cache_knows_absent(&lookup->cache, commit, small_files[i].name))
            return small_files[i].name;
    return NULL;
}

/* Refuses a model that cannot be served before any of it is downloaded. */
static bool check_listing(const struct lookup *lookup, const struct remote *remote,
                          struct error *error)
{
    if (!lookup->request.skip_weights && !remote_has(remote, single_weights) &&
        !remote_has(remote, weights_index))
        return error_fail(error, ERROR_UNSUPPORTED,
                          "the model has no safetensors weights: neither %s nor %s", single_weights,
                          weights_index);
    for (size_t i = 0; i < COUNT_OF(small_files); i++)
        if (needs(lookup, small_files[i]) && !remote_has(remote, small_files[i].name))
            return error_fail(error, ERROR_UNSUPPORTED, "the model has no %s", small_files[i].name);
    return true;
}

static bool fetch_settings(struct lookup *lookup, struct remote *remote, struct error *error)
{
    const struct hub_cache *cache = &lookup->cache;
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(small_files); i++) {
        const char *name = small_files[i].name;
        if (wants(lookup, small_files[i]))
            ok = remote_has(remote, name)
                     ? download_file(remote, cache, name, error)
                     : hub_cache_mark_absent(cache, remote->commit, name, error);
    }
    return ok;
}

static bool fetch_weights(struct lookup *lookup, struct remote *remote, struct error *error)
{
    const struct hub_cache *cache = &lookup->cache;
    if (remote_has(remote, single_weights))
        return download_file(remote, cache, single_weights, error);
    if (!download_file(remote, cache, weights_index, error))
        return false;

    json_t *shards = read_shards(lookup, remote->commit, error);
    bool ok = shards != NULL;
    const char *name;
    json_t *unused;
    json_object_foreach (shards, name, unused)
        if (!remote_has(remote, name))
            ok = error_fail(error, ERROR_NOT_FOUND, "%s names %s, which the model does not have",
                            weights_index, name);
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
    const char *missing = "the model";
    if (commit && remote_is_hash(commit, SHA1_DIGITS))
        missing = find_missing(lookup, commit);

    if (!missing) {
        struct error why = {0};
        const bool settled = !find_doubtful(lookup, commit) || fetch(lookup, commit, &why);
        const char *doubtful = settled ? NULL : find_doubtful(lookup, commit);
        if (doubtful)
            log_warning("%s: starting without %s, which the model may have: %s",
                        lookup->request.model, doubtful, why.message);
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

    struct lookup lookup = {request};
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
        error_set(error, ERROR_INVALID, "is a file; name the folder that holds config.json");
    else if (!is_id(request.model))
        error_set(error, ERROR_NOT_FOUND, "%s, and it is not a Hub id of the form OWNER/NAME",
                  failure == ENOENT ? "no such folder" : strerror(failure));
    else if (resolve_id(request, folder, error))
        return true;
    error_prefix(error, "%s", request.model);
    return false;
}
