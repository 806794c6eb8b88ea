/* The bodies and chunks of /v1/chat/completions and /v1/completions. A body is a chunk that holds
 * every choice, whole. What was not asked for is null in a body, and left out of a chunk. */
#include "api/answer/response.h"

#include <time.h>

#include "api/emit.h"

struct usage {
    int64_t prompt_tokens, completion_tokens, cached_tokens;
};

struct written_choice {
    bool started;
    struct usage usage;
    struct logprobs_cursor logprobs;
};

static const char *const finish_names[FINISH_REASONS] = {
    [FINISH_STOP] = "stop", [FINISH_LENGTH] = "length", [FINISH_ABORT] = "abort"};

void response_init(struct response *response, const struct api *api, const struct task *task,
                   struct str id)
{
    *response = (struct response){
        .task = task,
        .api = api,
        .reports_cached_tokens = api->settings.report_cached_tokens,
        .logprobs = {.tokenizer = api->tokenizer, .task = task},
        .replies = reply_writer_create(task),
        .choices = memory_alloc(task_choices(task), sizeof *response->choices),
    };

    struct buffer *head = &response->head;
    const char *chat_object = task->stream ? "chat.completion.chunk" : "chat.completion";
    buffer_append(head, task->stream ? STR("data: ") : STR(""));
    emit_object(head, NULL);
    emit_id(head, task->is_chat ? "chatcmpl-" : "cmpl-", id);
    emit_string(head, "object", task->is_chat ? chat_object : "text_completion");
    emit_int(head, "created", time(NULL));
    emit_string(head, "model", api->names[0]);
    emit_array(head, "choices");
}

void response_free(struct response *response)
{
    buffer_free(&response->head);
    logprobs_writer_free(&response->logprobs);
    reply_writer_free(response->replies);
    free(response->choices);
}

/* Members of vLLM's bodies that clients may index, and that nothing here fills. */
static void write_absent(const struct task *task, const char **keys, struct buffer *out)
{
    for (; !task->stream && *keys; keys++)
        emit_null(out, *keys);
}

static void write_ids(const struct task *task, const char *key, const int_array *ids,
                      struct buffer *out)
{
    if (task->return_token_ids)
        emit_ints(out, key, ids);
    else if (!task->stream)
        emit_null(out, key);
}

static void write_usage(const struct response *response, struct usage usage, struct buffer *out)
{
    emit_object(out, "usage");
    emit_int(out, "prompt_tokens", usage.prompt_tokens);
    emit_int(out, "completion_tokens", usage.completion_tokens);
    emit_int(out, "total_tokens", usage.prompt_tokens + usage.completion_tokens);
    if (response->reports_cached_tokens) {
        emit_object(out, "prompt_tokens_details");
        emit_int(out, "cached_tokens", usage.cached_tokens);
        emit_object_end(out);
    } else if (!response->task->stream) {
        emit_null(out, "prompt_tokens_details");
    }
    emit_object_end(out);
}

/* A prompt counts once, however many samples it has. */
static struct usage total_usage(const struct response *response)
{
    struct usage total = {0};
    for (int i = 0; i < task_choices(response->task); i++) {
        const struct usage *usage = &response->choices[i].usage;
        total.completion_tokens += usage->completion_tokens;
        if (i % response->task->samples == 0) {
            total.prompt_tokens += usage->prompt_tokens;
            total.cached_tokens += usage->cached_tokens;
        }
    }
    return total;
}

static void write_finish(const struct progress *progress, const char *reason, struct buffer *out)
{
    emit_string(out, "finish_reason", reason);
    if (progress->stop_string)
        emit_text(out, "stop_reason", *progress->stop_string);
    else if (progress->has_stop_token)
        emit_int(out, "stop_reason", array_last(&progress->tokens));
    else if (progress->finish != FINISH_NONE)
        emit_null(out, "stop_reason");
}

static void write_text(const struct task *task, struct str echo, struct str text,
                       struct buffer *out)
{
    struct buffer joined = {0};
    if (echo.size > 0) {
        buffer_append(&joined, echo);
        buffer_append(&joined, text);
        text = buffer_str(&joined);
    }

    emit_text(out, task->is_chat ? "content" : "text", text);
    buffer_free(&joined);
}

/* True if the choice ends with calls. */
static bool write_message(struct response *response, struct str echo,
                          const struct progress *progress, struct buffer *out)
{
    const struct task *task = response->task;
    emit_object(out, task->stream ? "delta" : "message");
    if (!task->stream)
        emit_text(out, "role", buffer_str(&task->role));

    bool ends_with_calls = false;
    if (response->replies) {
        ends_with_calls = reply_writer_write(response->replies, progress, echo, out);
    } else {
        write_text(task, echo, buffer_str(&progress->text), out);
        write_absent(task, (const char *[]){"reasoning", NULL}, out);
    }
    write_absent(task, (const char *[]){"refusal", "annotations", "audio", "function_call", NULL},
                 out);
    emit_object_end(out);
    return ends_with_calls;
}

/* What concerns the prompt stands in each choice for completions, and beside them for chat. */
static void write_prompt(struct response *response, const struct prompt *prompt, struct buffer *out)
{
    write_ids(response->task, "prompt_token_ids", &prompt->ids, out);
    if (!response->task->stream)
        logprobs_write_prompt(&response->logprobs, prompt, response->prompt_scores, out);
}

static void write_choice(struct response *response, const struct progress *progress,
                         struct buffer *out)
{
    const struct task *task = response->task;
    const struct prompt *prompt = task_prompt(task, progress->choice);
    struct written_choice *choice = &response->choices[progress->choice];

    emit_object(out, NULL);
    emit_int(out, "index", progress->choice);
    const struct str echo = choice->started ? STR("") : buffer_str(&prompt->echo);
    const char *reason = finish_names[progress->finish];
    if (!task->is_chat)
        write_text(task, echo, buffer_str(&progress->text), out);
    else if (write_message(response, echo, progress, out))
        reason = "tool_calls";
    logprobs_write(&response->logprobs, &choice->logprobs, progress, out);
    write_finish(progress, reason, out);
    write_ids(task, "token_ids", &progress->tokens, out);
    if (!task->is_chat && !choice->started)
        write_prompt(response, prompt, out);
    emit_object_end(out);

    choice->started = true;
    choice->usage.completion_tokens += (int64_t)progress->tokens.count;
}

static void end_chunk(const struct response *response, int choice, struct buffer *out)
{
    if (response->task->continuous_usage)
        write_usage(response, response->choices[choice].usage, out);
    buffer_append(out, STR("}\n\n"));
}

static void write_role_chunk(struct response *response, int choice, struct buffer *out)
{
    buffer_append(out, buffer_str(&response->head));
    emit_object(out, NULL);
    emit_int(out, "index", choice);
    emit_object(out, "delta");
    emit_text(out, "role", buffer_str(&response->task->role));
    emit_string(out, "content", "");
    emit_object_end(out);
    emit_null(out, "logprobs");
    emit_null(out, "finish_reason");
    emit_object_end(out);
    emit_array_end(out);
    if (choice == 0)
        write_prompt(response, task_prompt(response->task, choice), out);
    end_chunk(response, choice, out);
}

/* The first line has the prompt too. */
static void write_offline(struct response *response, const struct progress *progress,
                          struct buffer *out)
{
    struct logprobs_writer *logprobs = &response->logprobs;
    emit_object(out, NULL);
    emit_int(out, "index", progress->choice);
    emit_text(out, "text", buffer_str(&progress->text));
    emit_ints(out, "token_ids", &progress->tokens);
    logprobs_write(logprobs, &response->choices[progress->choice].logprobs, progress, out);
    write_finish(progress, finish_names[progress->finish], out);
    if (!response->has_begun) {
        const struct prompt *prompt = task_prompt(response->task, 0);
        emit_text(out, "prompt", buffer_str(&prompt->echo));
        emit_ints(out, "prompt_token_ids", &prompt->ids);
        emit_int(out, "cached_tokens", progress->cached_tokens);
        logprobs_write_prompt(logprobs, prompt, progress->prompt_scores, out);
    }
    response->has_begun = true;
    buffer_append(out, STR("}\n"));
}

void response_write(struct response *response, const struct progress *progress, struct buffer *out)
{
    const struct task *task = response->task;
    if (task->is_offline) {
        write_offline(response, progress, out);
        return;
    }

    struct written_choice *choice = &response->choices[progress->choice];
    choice->usage.prompt_tokens = (int64_t)task_prompt(task, progress->choice)->ids.count;
    choice->usage.cached_tokens = progress->cached_tokens;
    response->prompt_scores = progress->prompt_scores;

    if (task->stream && task->is_chat && !choice->started)
        write_role_chunk(response, progress->choice, out);
    if (task->stream || progress->choice == 0)
        buffer_append(out, buffer_str(&response->head));
    write_choice(response, progress, out);
    if (task->stream) {
        emit_array_end(out);
        end_chunk(response, progress->choice, out);
    }
}

void response_finish(struct response *response, struct buffer *out)
{
    const struct task *task = response->task;
    if (task->is_offline)
        return;
    if (!task->stream) {
        emit_array_end(out);
        if (task->is_chat)
            write_prompt(response, task_prompt(task, 0), out);
        write_usage(response, total_usage(response), out);
        write_absent(task, (const char *[]){"service_tier", "system_fingerprint", NULL}, out);
        if (task->transfer.lends)
            transfer_params_write(&task->transfer, response->api, task_prompt(task, 0)->ids.count,
                                  out);
        else
            emit_null(out, "kv_transfer_params");
        emit_object_end(out);
        return;
    }

    if (task->include_usage) {
        buffer_append(out, buffer_str(&response->head));
        emit_array_end(out);
        write_usage(response, total_usage(response), out);
        buffer_append(out, STR("}\n\n"));
    }
    buffer_append(out, STR("data: [DONE]\n\n"));
}
