/* The two shapes of logprobs. */
#include "api/logprobs.h"

#include <math.h>

#include "api/emit.h"

static const float LOWEST_LOGPROB = -9999; /* JSON has no infinity */

static void write_logprob(struct buffer *out, const char *key, float logprob)
{
    emit_float(out, key, fmaxf(logprob, LOWEST_LOGPROB));
}

/* Valid until the next token is looked up. */
static struct str token_bytes(struct logprobs_writer *writer, int32_t token)
{
    buffer_truncate(&writer->bytes, 0);
    if (writer->tokenizer)
        tokenizer_token_bytes(writer->tokenizer, token, &writer->bytes);
    return buffer_str(&writer->bytes);
}

/* Likewise. A token that the tokenizer lacks goes by its id. */
static struct str token_name(struct logprobs_writer *writer, int32_t token)
{
    const struct str bytes = token_bytes(writer, token);
    if (bytes.size > 0 && !writer->task->return_tokens_as_token_ids)
        return bytes;
    buffer_truncate(&writer->name, 0);
    buffer_format(&writer->name, "token_id:%d", token);
    return buffer_str(&writer->name);
}

static struct token_logprob chosen_of(const struct scored_token *score)
{
    return (struct token_logprob){score->token, score->logprob};
}

static void write_chat_members(struct logprobs_writer *writer, struct token_logprob entry,
                               struct buffer *out)
{
    emit_text(out, "token", token_name(writer, entry.token));
    write_logprob(out, "logprob", entry.logprob);

    const struct str bytes = token_bytes(writer, entry.token);
    emit_array(out, "bytes");
    for (size_t i = 0; i < bytes.size; i++)
        emit_int(out, NULL, (uint8_t)bytes.data[i]);
    emit_array_end(out);
}

/* As in vLLM, the chosen token comes first, and counts as one of those asked for. */
static void write_chat_top(struct logprobs_writer *writer, const struct scored_token *score,
                           struct buffer *out)
{
    struct token_logprob entries[1 + MAX_TOP_LOGPROBS] = {chosen_of(score)};
    int count = 1;
    for (int i = 0; i < score->top_count; i++) {
        if (score->top[i].token != score->token)
            entries[count++] = score->top[i];
    }

    emit_array(out, "top_logprobs");
    for (int i = 0; i < MIN_OF(count, writer->task->logprobs); i++) {
        emit_object(out, NULL);
        write_chat_members(writer, entries[i], out);
        emit_object_end(out);
    }
    emit_array_end(out);
}

static void write_chat(struct logprobs_writer *writer, const struct progress *progress,
                       struct buffer *out)
{
    emit_array(out, "content");
    for (size_t i = 0; i < progress->scores.count; i++) {
        emit_object(out, NULL);
        write_chat_members(writer, chosen_of(&progress->scores.items[i]), out);
        write_chat_top(writer, &progress->scores.items[i], out);
        emit_object_end(out);
    }
    emit_array_end(out);
}

/* The most likely tokens, and then the chosen one. Different tokens can read the same, as all parts
 * of characters do; the most likely of them gets the key. */
static void write_completion_top(struct logprobs_writer *writer, const struct scored_token *score,
                                 struct buffer *out)
{
    struct {
        size_t start, end;
    } keys[MAX_TOP_LOGPROBS + 1];
    int key_count = 0;

    emit_object(out, NULL);
    for (int i = 0; i <= score->top_count; i++) {
        const struct token_logprob entry = i < score->top_count ? score->top[i] : chosen_of(score);
        const size_t before = out->size;
        emit_key(out, token_name(writer, entry.token));

        const struct str written = buffer_str(out);
        const size_t start = before + (key_count > 0); /* past the comma */
        bool taken = false;
        for (int k = 0; k < key_count && !taken; k++)
            taken = str_equal(str_slice(written, keys[k].start, keys[k].end),
                              str_slice(written, start, written.size));
        if (taken) {
            buffer_truncate(out, before);
            continue;
        }
        keys[key_count].start = start;
        keys[key_count++].end = written.size;
        write_logprob(out, NULL, entry.logprob);
    }
    emit_object_end(out);
}

static void write_text_offset(struct logprobs_writer *writer, int32_t token, struct buffer *out)
{
    emit_int(out, NULL, writer->text_offset);
    const struct str bytes = token_bytes(writer, token);
    for (size_t i = 0; i < bytes.size; i++)
        writer->text_offset += (bytes.data[i] & 0xC0) != 0x80;
}

/* Four parallel lists. An echo begins with the prompt's first token, which nothing predicts. */
static void write_completion(struct logprobs_writer *writer, const struct progress *progress,
                             struct buffer *out)
{
    const bool has_first = writer->task->echo && !writer->started;
    const int32_t first = writer->task->prompt.items[0];
    const struct scored_token *scores = progress->scores.items;
    const size_t count = progress->scores.count;

    emit_array(out, "text_offset");
    if (has_first)
        write_text_offset(writer, first, out);
    for (size_t i = 0; i < count; i++)
        write_text_offset(writer, scores[i].token, out);
    emit_array_end(out);

    emit_array(out, "token_logprobs");
    if (has_first)
        emit_null(out, NULL);
    for (size_t i = 0; i < count; i++)
        write_logprob(out, NULL, scores[i].logprob);
    emit_array_end(out);

    emit_array(out, "tokens");
    if (has_first)
        emit_text(out, NULL, token_name(writer, first));
    for (size_t i = 0; i < count; i++)
        emit_text(out, NULL, token_name(writer, scores[i].token));
    emit_array_end(out);

    emit_array(out, "top_logprobs");
    if (has_first)
        emit_null(out, NULL);
    for (size_t i = 0; i < count; i++)
        write_completion_top(writer, &scores[i], out);
    emit_array_end(out);
}

void logprobs_write(struct logprobs_writer *writer, const struct progress *progress,
                    struct buffer *out)
{
    if (writer->task->logprobs == NO_LOGPROBS) {
        emit_null(out, "logprobs");
        return;
    }

    emit_object(out, "logprobs");
    if (writer->task->is_chat)
        write_chat(writer, progress, out);
    else
        write_completion(writer, progress, out);
    emit_object_end(out);
    writer->started = true;
}

void logprobs_writer_free(struct logprobs_writer *writer)
{
    buffer_free(&writer->bytes);
    buffer_free(&writer->name);
}
