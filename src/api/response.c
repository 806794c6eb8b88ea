/* The bodies and chunks of /v1/chat/completions and /v1/completions. */
#include "api/response.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#include "api/emit.h"

static const char *const finish_names[] = {
    [FINISH_NONE] = NULL,     [FINISH_STOP] = "stop",   [FINISH_LENGTH] = "length",
    [FINISH_ABORT] = "abort", [FINISH_ERROR] = "error",
};

static void write_id(const struct task *task, struct buffer *out)
{
    uint64_t bits[2];
    if (getentropy(bits, sizeof bits) != 0)
        abort();
    char id[48];
    snprintf(id, sizeof id, "%s-%016" PRIx64 "%016" PRIx64, task->is_chat ? "chatcmpl" : "cmpl",
             bits[0], bits[1]);
    emit_string(out, "id", id);
}

void response_init(struct response *response, const struct api *api, const struct task *task)
{
    *response = (struct response){
        .task = task,
        .logprobs = {.tokenizer = api->tokenizer, .task = task},
    };

    struct buffer *head = &response->head;
    const char *chat_object = task->stream ? "chat.completion.chunk" : "chat.completion";
    buffer_append(head, task->stream ? STR("data: ") : STR(""));
    emit_object(head, NULL);
    write_id(task, head);
    emit_string(head, "object", task->is_chat ? chat_object : "text_completion");
    emit_int(head, "created", time(NULL));
    emit_string(head, "model", api->names[0]);
}

void response_free(struct response *response)
{
    buffer_free(&response->head);
    logprobs_writer_free(&response->logprobs);
}

static void begin_body(const struct response *response, struct buffer *out)
{
    buffer_append(out, buffer_str(&response->head));
}

static void end_body(const struct response *response, struct buffer *out)
{
    emit_object_end(out);
    if (response->task->stream)
        buffer_append(out, STR("\n\n"));
}

static void begin_choice(struct buffer *out)
{
    emit_array(out, "choices");
    emit_object(out, NULL);
    emit_int(out, "index", 0);
}

static void end_choice(struct buffer *out)
{
    emit_object_end(out);
    emit_array_end(out);
}

/* Ids that were not asked for are null in a body, and left out of a chunk. */
static void write_ids(const struct task *task, const char *key, const int_array *ids,
                      struct buffer *out)
{
    if (task->return_token_ids)
        emit_ints(out, key, ids);
    else if (!task->stream)
        emit_null(out, key);
}

static void write_usage(const struct response *response, const struct progress *progress,
                        struct buffer *out)
{
    const int64_t prompt_tokens = (int64_t)response->task->prompt.count;
    const int64_t completion_tokens = (int64_t)response->completion_tokens;
    emit_object(out, "usage");
    emit_int(out, "prompt_tokens", prompt_tokens);
    emit_int(out, "completion_tokens", completion_tokens);
    emit_int(out, "total_tokens", prompt_tokens + completion_tokens);
    emit_object(out, "prompt_tokens_details");
    emit_int(out, "cached_tokens", progress->cached_tokens);
    emit_object_end(out);
    emit_object_end(out);
}

static void write_finish(const struct progress *progress, struct buffer *out)
{
    emit_string(out, "finish_reason", finish_names[progress->finish]);
    if (progress->stop_string)
        emit_text(out, "stop_reason", *progress->stop_string);
    else if (progress->has_stop_token)
        emit_int(out, "stop_reason", array_last(&progress->tokens));
    else if (progress->finish != FINISH_NONE)
        emit_null(out, "stop_reason");
}

static void write_message(const struct task *task, struct str text, struct buffer *out)
{
    emit_object(out, task->stream ? "delta" : "message");
    if (!task->stream)
        emit_string(out, "role", "assistant");
    emit_text(out, "content", text);
    emit_object_end(out);
}

static void write_completion_text(const struct response *response, struct str text,
                                  struct buffer *out)
{
    if (response->started || !response->task->echo) {
        emit_text(out, "text", text);
        return;
    }
    struct buffer joined = {0};
    buffer_append(&joined, buffer_str(&response->task->echo_text));
    buffer_append(&joined, text);
    emit_text(out, "text", buffer_str(&joined));
    buffer_free(&joined);
}

/* A whole body has the shape of a chunk that holds everything. The prompt's ids stand in the
 * choice for completions, and beside it for chat. */
static void write_progress(struct response *response, const struct progress *progress,
                           struct buffer *out)
{
    const struct task *task = response->task;
    begin_body(response, out);
    begin_choice(out);
    if (task->is_chat)
        write_message(task, buffer_str(&progress->text), out);
    else
        write_completion_text(response, buffer_str(&progress->text), out);
    logprobs_write(&response->logprobs, progress, out);
    write_finish(progress, out);
    if (!task->is_chat && !response->started)
        write_ids(task, "prompt_token_ids", &task->prompt, out);
    write_ids(task, "token_ids", &progress->tokens, out);
    end_choice(out);

    if (task->is_chat && !task->stream)
        write_ids(task, "prompt_token_ids", &task->prompt, out);
    if (!task->stream)
        write_usage(response, progress, out);
    end_body(response, out);
}

static void write_role_chunk(const struct response *response, struct buffer *out)
{
    begin_body(response, out);
    begin_choice(out);
    emit_object(out, "delta");
    emit_string(out, "role", "assistant");
    emit_string(out, "content", "");
    emit_object_end(out);
    emit_null(out, "logprobs");
    emit_null(out, "finish_reason");
    end_choice(out);
    write_ids(response->task, "prompt_token_ids", &response->task->prompt, out);
    end_body(response, out);
}

static void write_closing_events(const struct response *response, const struct progress *progress,
                                 struct buffer *out)
{
    if (response->task->include_usage) {
        begin_body(response, out);
        emit_array(out, "choices");
        emit_array_end(out);
        write_usage(response, progress, out);
        end_body(response, out);
    }
    buffer_append(out, STR("data: [DONE]\n\n"));
}

void response_write(struct response *response, const struct progress *progress, struct buffer *out)
{
    const struct task *task = response->task;
    response->completion_tokens += progress->tokens.count;

    if (task->stream && task->is_chat && !response->started)
        write_role_chunk(response, out);
    write_progress(response, progress, out);
    if (task->stream && progress->finish != FINISH_NONE)
        write_closing_events(response, progress, out);
    response->started = true;
}
