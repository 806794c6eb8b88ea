/* The API keys. Only their hashes are kept, and no message quotes one. */
#pragma once

#include "base/error.h"
#include "server/options.h"

struct keys;

/* White space around a key is dropped, as it is around a header's value. */
struct keys *keys_create(struct text_list texts, struct error *error);
void keys_free(struct keys *keys);

/* Whether an Authorization header, which may be NULL, bears one of the keys. True if there are no
 * keys. The time taken says nothing about them. */
bool keys_accept(const struct keys *keys, const char *authorization);
