/* Splits a model's text into reasoning, content and calls while it arrives. However the text is cut
 * into pieces, what comes out joins to the same. Time is linear in the text.
 *
 * A call counts once its name is known and its arguments begin. Text that fails before that, or
 * ends there, is content. After that the arguments are passed on as the model wrote them, and
 * missing markers are forgiven. White space beside a thought or a call is dropped. */
#pragma once

#include "base/array.h"
#include "text/reply/style.h"

struct reply_call {
    int index;
    struct buffer name; /* empty if the call began in an earlier part */
    struct buffer arguments;
};

/* A reply, or a part of one. Starts as `{0}`. */
struct reply {
    struct buffer reasoning, content;
    ARRAY(struct reply_call) calls;
};

/* Empties it, for the next part. */
void reply_clear(struct reply *reply);
void reply_free(struct reply *reply);

/* One thread at a time. */
struct reply_parser;

/* The style must outlive it. */
struct reply_parser *reply_parser_create(const struct reply_style *style);
void reply_parser_free(struct reply_parser *parser);

/* Appends what the text settles. If the text is whole UTF-8, so is all that comes out. */
void reply_parser_push(struct reply_parser *parser, struct str text, struct reply *reply);

/* Appends what was held back. True if the reply has calls, and the last was not cut off. */
bool reply_parser_finish(struct reply_parser *parser, struct reply *reply);
