/* The replies that a style allows, as a phrase. */
#pragma once

#include "text/reply/style.h"
#include "text/schema/schema.h"

enum {
    MAX_CALLS = 32 /* in a constrained reply, since a small model may never stop by itself */
};

/* `content` is what the answer must be, unless it is calls; it is not used with CALLS_ONLY and
 * CALLS_AFTER_TEXT. Arguments keep to the tool's schema if the tool is strict or a call is
 * required, and are otherwise any object. A thought is free. Not for CALLS_FREE. */
phrase reply_phrase(struct phrasebook *book, const struct reply_style *style, phrase content,
                    struct schema_options options);

/* All of the style that shapes its phrase, for a cache in this process. The caller owns it. */
json_t *reply_phrase_key(const struct reply_style *style);
