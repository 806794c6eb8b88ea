/* Writes a blob: resumes it, hashes it as it arrives, and renames it into place. */
#include "checkpoint/hub/download.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/meter.h"

static const int64_t MEGABYTE = 1000000;

/* blobs/HASH.incomplete */
struct partial {
    const struct remote_file *file;
    const char *path;
    int descriptor;
    int64_t size;
    EVP_MD_CTX *digest; /* of the `size` bytes so far */
    struct meter meter;
};

/* Large files are named by the SHA-256 of their content, and the others as git names a blob. */
static bool start_digest(struct partial *partial, struct error *error)
{
    const bool git = strlen(partial->file->hash) == SHA1_DIGITS;
    char header[32];
    const int size = snprintf(header, sizeof header, "blob %" PRId64, partial->file->size) + 1;
    partial->size = 0;
    return (EVP_DigestInit_ex(partial->digest, git ? EVP_sha1() : EVP_sha256(), NULL) &&
            EVP_DigestUpdate(partial->digest, header, git ? (size_t)size : 0)) ||
           error_fail(error, ERROR_SYSTEM, "OpenSSL cannot compute the file's hash");
}

static bool digest_matches(struct partial *partial)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal_ex(partial->digest, bytes, &size);

    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    str_write_hex(STR_OF_ITEMS(bytes, size), digits);
    return strcmp(digits, partial->file->hash) == 0;
}

static bool start_over(struct partial *partial, struct error *error)
{
    partial->meter.skipped = 0;
    return start_digest(partial, error) &&
           (ftruncate(partial->descriptor, 0) == 0 || hub_cache_fail(partial->path, error));
}

/* Hashes what an earlier run left. */
static bool take_over(struct partial *partial, struct error *error)
{
    if (!start_digest(partial, error))
        return false;

    char chunk[1 << 16];
    ssize_t size;
    while ((size = pread(partial->descriptor, chunk, sizeof chunk, partial->size)) > 0) {
        EVP_DigestUpdate(partial->digest, chunk, (size_t)size);
        partial->size += size;
    }
    return (size == 0 && partial->size <= partial->file->size) || start_over(partial, error);
}

static bool append(void *context, int64_t offset, struct str bytes, struct error *error)
{
    struct partial *partial = context;
    if (offset != partial->size && !start_over(partial, error))
        return false;

    EVP_DigestUpdate(partial->digest, bytes.data, bytes.size);
    while (bytes.size > 0) {
        const ssize_t written = pwrite(partial->descriptor, bytes.data, bytes.size, partial->size);
        if (written < 0)
            return hub_cache_fail(partial->path, error);
        bytes = str_slice(bytes, (size_t)written, bytes.size);
        partial->size += written;
    }
    partial->meter.done = partial->size;
    meter_update(&partial->meter);
    return true;
}

/* Some network file systems report no size at all; a write then finds out. */
static bool check_room(const struct partial *partial, struct error *error)
{
    struct statvfs disk;
    if (fstatvfs(partial->descriptor, &disk) != 0 || disk.f_blocks == 0)
        return true;
    const double needed = (double)(partial->file->size - partial->size);
    const double available = (double)disk.f_bavail * (double)disk.f_frsize;
    return needed <= available ||
           error_fail(error, ERROR_SYSTEM,
                      "the disk is full: %.0f MB are needed and %.0f MB are free for %s; "
                      "--download-dir or HF_HOME moves the cache",
                      needed / 1e6, available / 1e6, partial->path);
}

static bool receive_rest(struct partial *partial, struct remote *remote, struct error *error)
{
    if (!check_room(partial, error))
        return false;

    struct meter *meter = &partial->meter;
    *meter = meter_start("MB", partial->file->size);
    meter->unit_size = MEGABYTE;
    meter->done = meter->skipped = partial->size;
    meter->on_terminal &= !remote->settings->shares_log;
    meter->hidden = remote->settings->hide_progress || meter->total < MEGABYTE;
    if (!meter->hidden)
        log_info("downloading %s", partial->file->name);

    const struct remote_read read = {partial->file, partial->size, append, partial};
    const bool ok = remote_read(remote, read, error);
    meter_end(&partial->meter);
    return ok;
}

/* A first mismatch may lie in what an earlier run left, so the whole file gets a second chance. */
static bool complete(struct partial *partial, struct remote *remote, struct error *error)
{
    if (!take_over(partial, error))
        return false;
    for (int tries = 0; tries < 2; tries++) {
        if (!receive_rest(partial, remote, error))
            return false;
        if (digest_matches(partial))
            return true;
        if (!start_over(partial, error))
            return false;
    }
    return error_fail(error, ERROR_MALFORMED,
                      "the download is corrupt: twice its hash was not the Hub's %s",
                      partial->file->hash);
}

static bool write_blob(struct remote *remote, const struct remote_file *file, const char *blob,
                       struct error *error)
{
    struct stat status;
    if (stat(blob, &status) == 0 && status.st_size == file->size)
        return true;

    struct partial partial = {file, arena_format(remote->arena, "%s.incomplete", blob)};
    partial.descriptor = hub_cache_open(partial.path, error);
    if (partial.descriptor < 0)
        return false;

    partial.digest = EVP_MD_CTX_new();
    const bool ok = complete(&partial, remote, error) &&
                    ((fsync(partial.descriptor) == 0 && rename(partial.path, blob) == 0) ||
                     hub_cache_fail(blob, error));
    if (!ok && partial.size == 0)
        unlink(partial.path);
    EVP_MD_CTX_free(partial.digest);
    close(partial.descriptor);
    return ok;
}

bool download_file(struct remote *remote, const struct hub_cache *cache, const char *name,
                   struct error *error)
{
    if (file_exists(hub_cache_file(cache, remote->commit, name)))
        return true;

    struct remote_file file;
    const int lock = remote_describe(remote, name, &file, error)
                         ? hub_cache_lock(cache, file.hash, remote->settings->cancelled, error)
                         : -1;
    const bool ok = lock >= 0 &&
                    write_blob(remote, &file, hub_cache_blob(cache, file.hash), error) &&
                    hub_cache_link(cache, remote->commit, name, file.hash, error);
    if (lock >= 0)
        close(lock);
    if (!ok)
        error_prefix(error, "%s", name);
    return ok;
}
