/* Signs and digests an adapter's files, and keeps --lora-dir's names inside it. */
#include "api/lora/files.h"

#include <errno.h>
#include <limits.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/memory.h"

enum file_role {
    FILE_CONFIG,
    FILE_WEIGHTS,
    FILE_TOKENIZER,
    FILE_PIECES, /* the tokenizer, where there is no tokenizer.json */
    FILE_TOKENIZER_CONFIG,
    FILE_TOKENS, /* part of such a tokenizer */
    FILE_TEXT,
    FILE_OLD_TOKENIZER, /* either tokenizer takes its place */
};

static const struct {
    const char *name;
    enum file_role role;
} known_files[] = {
    {"adapter_config.json", FILE_CONFIG},
    {"adapter_model.safetensors", FILE_WEIGHTS},
    {"adapter_model.bin", FILE_WEIGHTS},
    {"new_embeddings.safetensors", FILE_WEIGHTS},
    {"new_embeddings.bin", FILE_WEIGHTS},
    {"tokenizer.json", FILE_TOKENIZER},
    {"tokenizer.model", FILE_PIECES},
    {"tokenizer_config.json", FILE_TOKENIZER_CONFIG},
    {"special_tokens_map.json", FILE_TOKENS},
    {"added_tokens.json", FILE_TOKENS},
    {"chat_template.jinja", FILE_TEXT},
    {"chat_template.json", FILE_TEXT},
    {"additional_chat_templates/tool_use.jinja", FILE_TEXT},
    {"vocab.json", FILE_OLD_TOKENIZER},
    {"vocab.txt", FILE_OLD_TOKENIZER},
};

static bool is_inside(const char *path, const char *real_top)
{
    char real[PATH_MAX];
    const size_t size = strcmp(real_top, "/") == 0 ? 0 : strlen(real_top);
    return realpath(path, real) && strncmp(real, real_top, size) == 0 && real[size] == '/';
}

struct stamp {
    uint64_t device, inode, size;
    struct timespec modified, changed;
};

/* For a failed look, by errno. */
static bool fail_on_file(const char *path, struct error *error)
{
    const bool is_of_path =
        errno == EACCES || errno == ELOOP || errno == ENAMETOOLONG || errno == ENOTDIR;
    const enum error_kind kind = errno == ENOENT ? ERROR_NOT_FOUND
                                 : is_of_path    ? ERROR_INVALID
                                                 : ERROR_SYSTEM;
    return error_fail(error, kind, "%s: %s", path, strerror(errno));
}

static bool stamp_file(const char *path, enum file_role role, const char *real_top,
                       struct stamp *stamp, struct error *error)
{
    struct stat status;
    if (lstat(path, &status) != 0)
        return (role != FILE_CONFIG && (errno == ENOENT || errno == ENOTDIR)) ||
               fail_on_file(path, error);
    if (stat(path, &status) != 0)
        return fail_on_file(path, error);
    if (real_top && !is_inside(path, real_top))
        return error_fail(error, ERROR_NOT_FOUND, "%s: leads outside --lora-dir", path);
    if (!S_ISREG(status.st_mode))
        return error_fail(error, ERROR_INVALID, "%s: not a regular file", path);

    *stamp = (struct stamp){status.st_dev, status.st_ino, status.st_size, status.st_mtim,
                            status.st_ctim};
    return true;
}

bool lora_files_sign(const char *folder, const char *within, struct lora_digest *signature,
                     struct error *error)
{
    char real_top[PATH_MAX];
    if (within && !(realpath(within, real_top) && is_inside(folder, real_top)))
        return error_fail(error, ERROR_NOT_FOUND, "%s: not a folder inside --lora-dir", folder);

    struct stamp stamps[COUNT_OF(known_files)] = {0};
    struct buffer path = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(known_files); i++) {
        buffer_truncate(&path, 0);
        buffer_format(&path, "%s/%s", folder, known_files[i].name);
        ok =
            stamp_file(path.data, known_files[i].role, within ? real_top : NULL, &stamps[i], error);
    }
    buffer_free(&path);
    memory_checked(SHA256((const unsigned char *)stamps, sizeof stamps, signature->bytes));
    return ok;
}

/* No part is empty, "." or "..". */
static bool is_plain_path(struct str name)
{
    size_t start = 0;
    for (size_t end = 0; end <= name.size; end++) {
        if (end < name.size && name.data[end] != '/')
            continue;
        if (str_starts_with(STR(".."), str_slice(name, start, end)))
            return false;
        start = end + 1;
    }
    return !memchr(name.data, '\0', name.size);
}

bool lora_files_find(const char *within, struct str name, struct buffer *folder,
                     struct lora_digest *signature)
{
    if (!is_plain_path(name))
        return false;
    buffer_format(folder, "%s/%.*s", within, STR_ARGS(name));
    struct error why = {0};
    if (lora_files_sign(folder->data, within, signature, &why))
        return true;
    *signature = (struct lora_digest){0};
    return why.kind == ERROR_SYSTEM;
}

bool lora_files_digest_text(const char *folder, struct lora_text_files *files, struct error *error)
{
    *files = (struct lora_text_files){0};
    struct lora_digest digests[COUNT_OF(known_files)] = {0};
    struct buffer path = {0}, text = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(known_files); i++) {
        const enum file_role role = known_files[i].role;
        buffer_truncate(&path, 0);
        buffer_truncate(&text, 0);
        buffer_format(&path, "%s/%s", folder, known_files[i].name);
        const bool is_tokenizer = role == FILE_TOKENIZER || role == FILE_PIECES;
        const bool counts = is_tokenizer || role == FILE_OLD_TOKENIZER ? !files->has_tokenizer
                                                                       : role > FILE_WEIGHTS;
        if (counts && file_may_exist(path.data)) {
            ok = file_read_text(path.data, &text, error);
            memory_checked(
                SHA256((const unsigned char *)buffer_str(&text).data, text.size, digests[i].bytes));
            files->any = true;
            files->has_tokenizer |= is_tokenizer;
            files->has_pieces |= role == FILE_PIECES;
            files->has_settings |= role == FILE_TOKENIZER_CONFIG;
            *(is_tokenizer ? &files->tokenizer_size : &files->settings_size) += text.size;
        }
        if (role == FILE_TOKENIZER_CONFIG || (role == FILE_TOKENS && files->has_pieces))
            memory_checked(
                SHA256((const unsigned char *)digests, sizeof digests, files->tokenizer.bytes));
    }
    memory_checked(SHA256((const unsigned char *)digests, sizeof digests, files->all.bytes));
    buffer_free(&path);
    buffer_free(&text);
    return ok;
}
