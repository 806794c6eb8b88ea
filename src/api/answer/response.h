/* Writes a generation's answer: one JSON body or, for a stream, server-sent events. */
#pragma once

#include "api/answer/logprobs.h"
#include "api/answer/reply_writer.h"

struct response {
    const struct task *task;
    const struct api *api;
    bool reports_cached_tokens;
    struct buffer head; /* how every body and chunk begins: id, object, created, model */
    struct logprobs_writer logprobs;
    struct reply_writer *replies; /* NULL for plain text */
    struct written_choice *choices;
    const struct scores *prompt_scores; /* of the last choice written */
    bool has_begun;                     /* offline */
};

/* The task must outlive the response. `id` ends the response's own; an empty one is random. */
void response_init(struct response *response, const struct api *api, const struct task *task,
                   struct str id);
void response_free(struct response *response);

/* Appends the events that `progress` makes, or the next choice of the body. */
void response_write(struct response *response, const struct progress *progress, struct buffer *out);

/* Appends the closing events, or the rest of the body. */
void response_finish(struct response *response, struct buffer *out);
