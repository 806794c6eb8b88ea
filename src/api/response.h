/* Writes a generation's answer: one JSON body or, for a stream, server-sent events. */
#pragma once

#include "api/logprobs.h"

struct response {
    const struct task *task;
    struct buffer head; /* how every body and chunk begins: id, object, created, model */
    struct logprobs_writer logprobs;
    size_t completion_tokens;
    bool started;
};

/* The task must outlive the response. */
void response_init(struct response *response, const struct api *api, const struct task *task);
void response_free(struct response *response);

/* Appends the whole body, or the events that `progress` makes, with the closing ones if it is the
 * last. */
void response_write(struct response *response, const struct progress *progress, struct buffer *out);
