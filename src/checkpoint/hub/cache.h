/* One model's part of the Hugging Face cache, laid out and locked as huggingface_hub does it.
 *
 * Nothing here checks a name: ids, revisions, hashes and file names must be safe in a path. */
#pragma once

#include "base/arena.h"

struct hub_cache {
    struct arena *arena; /* owns every string that these calls return */
    const char *folder;  /* CACHE/models--OWNER--NAME */
    const char *locks;   /* CACHE/.locks/models--OWNER--NAME */
};

struct hub_cache hub_cache_at(const char *root, const char *id, struct arena *arena);

/* The text of refs/REVISION, or NULL. */
const char *hub_cache_read_ref(const struct hub_cache *cache, const char *revision);
bool hub_cache_write_ref(const struct hub_cache *cache, const char *revision, const char *commit,
                         struct error *error);

const char *hub_cache_snapshot(const struct hub_cache *cache, const char *commit);
const char *hub_cache_file(const struct hub_cache *cache, const char *commit, const char *name);
const char *hub_cache_blob(const struct hub_cache *cache, const char *hash);

/* Whether the commit is on record as having no such file. */
bool hub_cache_knows_absent(const struct hub_cache *cache, const char *commit, const char *name);
bool hub_cache_mark_absent(const struct hub_cache *cache, const char *commit, const char *name,
                           struct error *error);

/* Waits for the right to write a blob, until `cancelled` is true. Returns a descriptor whose
 * closing gives it up, or -1. */
int hub_cache_lock(const struct hub_cache *cache, const char *hash, const _Atomic bool *cancelled,
                   struct error *error);

/* Makes a blob appear in a snapshot. */
bool hub_cache_link(const struct hub_cache *cache, const char *commit, const char *name,
                    const char *hash, struct error *error);

/* Opens a file to read and write, making it and its folders if need be. -1 on failure. */
int hub_cache_open(const char *path, struct error *error);

/* Reports errno for a path in the cache. Always false. */
bool hub_cache_fail(const char *path, struct error *error);
