/* Compares hashes, so that neither a key's bytes nor its length show in the time taken. */
#include "server/keys.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <strings.h>

#include "base/memory.h"
#include "base/str.h"

struct keys {
    unsigned char (*hashes)[SHA256_DIGEST_LENGTH];
    int count;
};

static bool hash(struct str key, unsigned char *out)
{
    return SHA256((const unsigned char *)key.data, key.size, out) != NULL;
}

static bool add(struct keys *keys, struct str key, struct error *error)
{
    if (key.size == 0)
        return error_fail(error, ERROR_INVALID, "is empty; to serve without a key, set neither");
    if (strcspn(key.data, "\r\n") < key.size)
        return error_fail(error, ERROR_INVALID, "holds a line break, which no client can send");
    return hash(key, keys->hashes[keys->count++]) ||
           error_fail(error, ERROR_SYSTEM, "cannot be hashed");
}

struct keys *keys_create(struct text_list texts, struct error *error)
{
    struct keys *keys = memory_alloc(1, sizeof *keys);
    keys->hashes = memory_alloc(texts.count, sizeof *keys->hashes);
    for (int i = 0; i < texts.count; i++) {
        struct error fault = {0};
        if (!add(keys, str_trim(str_from(texts.items[i])), &fault)) {
            error_set(error, fault.kind, "a key of --api-key or VLLM_API_KEY %s", fault.message);
            keys_free(keys);
            return NULL;
        }
    }
    return keys;
}

void keys_free(struct keys *keys)
{
    free(keys->hashes);
    free(keys);
}

bool keys_accept(const struct keys *keys, const char *authorization)
{
    if (keys->count == 0)
        return true;

    const struct str scheme = STR("Bearer ");
    unsigned char offered[SHA256_DIGEST_LENGTH];
    if (!authorization || strncasecmp(authorization, scheme.data, scheme.size) != 0 ||
        !hash(str_trim(str_from(authorization + scheme.size)), offered))
        return false;

    bool found = false;
    for (int i = 0; i < keys->count; i++)
        found |= CRYPTO_memcmp(offered, keys->hashes[i], sizeof offered) == 0;
    return found;
}
