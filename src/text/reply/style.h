/* What one request expects of its replies. The parser and the phrases both go by it, so whatever a
 * constrained model writes is read as it was meant. */
#pragma once

#include <jansson.h>

#include "text/reply/format.h"

/* Where the prompt leaves the model. */
enum thought_state {
    THOUGHT_NONE,
    THOUGHT_POSSIBLE, /* the reply may begin with one */
    THOUGHT_OPEN,
    THOUGHT_JUST_CLOSED, /* the line breaks that follow a thought are still to come */
};

enum call_rule {
    CALLS_NONE,
    CALLS_FREE,       /* anywhere in the text, and not constrained */
    CALLS_AFTER_TEXT, /* free text, which may end with constrained calls */
    CALLS_OR_CONTENT, /* constrained calls, or constrained content */
    CALLS_ONLY,
};

/* `{0}` is plain text. */
struct reply_style {
    const struct thought_format *thought_format;
    enum thought_state thought;

    const struct call_format *call_format;
    enum call_rule calls;
    bool is_single; /* calls after the first are not wanted */
    json_t *tools; /* by name, as OpenAI's `function`: with `parameters` and `strict`, or without */
};

static inline bool reply_is_plain(const struct reply_style *style)
{
    return style->thought == THOUGHT_NONE && style->calls == CALLS_NONE;
}
