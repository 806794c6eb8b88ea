/* The three shapes of logprobs. */
#include "api/answer/logprobs.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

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

static bool ends_with_whole_character(struct str text)
{
    size_t start = text.size;
    while (start > 0 && (text.data[--start] & 0xC0) == 0x80)
        continue;
    const utf8proc_ssize_t size = (utf8proc_ssize_t)(text.size - start);
    return utf8proc_iterate((const uint8_t *)text.data + start, size, &(utf8proc_int32_t){0}) ==
           size;
}

/* Likewise. As in vLLM, tokens that end inside a character have no text, and the one that completes
 * it has theirs too. So the tokens of an answer join to its text. */
static struct str token_text(struct logprobs_writer *writer, int32_t token)
{
    buffer_truncate(&writer->text, 0);
    buffer_append(&writer->text, (struct str){writer->at.unfinished, writer->at.unfinished_size});
    buffer_append(&writer->text, token_bytes(writer, token));
    const struct str text = buffer_str(&writer->text);
    return text.size > MAX_UNFINISHED_SIZE || ends_with_whole_character(text) ? text : STR("");
}

/* Moves on to the position after `token`. */
static void pass_token(struct logprobs_writer *writer, int32_t token)
{
    const struct str text = token_text(writer, token);
    struct logprobs_cursor *at = &writer->at;
    for (size_t i = 0; i < text.size; i++)
        at->text_offset += (text.data[i] & 0xC0) != 0x80;
    at->unfinished_size = writer->text.size - text.size;
    memcpy(at->unfinished, buffer_str(&writer->text).data, at->unfinished_size);
}

/* Valid until the next token is looked up. A token that the tokenizer lacks goes by its id. */
static struct str token_name(struct logprobs_writer *writer, int32_t token)
{
    const struct str text = token_text(writer, token);
    if (writer->bytes.size > 0 && !writer->task->return_tokens_as_token_ids)
        return text;
    buffer_truncate(&writer->name, 0);
    buffer_format(&writer->name, "token_id:%d", token);
    return buffer_str(&writer->name);
}

static struct token_value chosen_of(const struct scored_token *score)
{
    return (struct token_value){score->token, score->logprob};
}

static void write_chat_members(struct logprobs_writer *writer, struct token_value entry,
                               struct buffer *out)
{
    emit_text(out, "token", token_name(writer, entry.token));
    write_logprob(out, "logprob", entry.value);

    const struct str bytes = token_bytes(writer, entry.token);
    emit_array(out, "bytes");
    for (size_t i = 0; i < bytes.size; i++)
        emit_int(out, NULL, (uint8_t)bytes.data[i]);
    emit_array_end(out);
}

static void write_chat_entry(struct logprobs_writer *writer, struct token_value entry,
                             struct buffer *out)
{
    emit_object(out, NULL);
    write_chat_members(writer, entry, out);
    emit_object_end(out);
}

/* As in vLLM, the chosen token comes first, and counts as one of those asked for. */
static void write_chat_top(struct logprobs_writer *writer, const struct scored_token *score,
                           struct buffer *out)
{
    emit_array(out, "top_logprobs");
    int room = writer->task->logprobs;
    if (room-- > 0)
        write_chat_entry(writer, chosen_of(score), out);
    for (int i = 0; i < score->top_count; i++) {
        if (score->top[i].token != score->token && room-- > 0)
            write_chat_entry(writer, score->top[i], out);
    }
    emit_array_end(out);
}

static void write_chat(struct logprobs_writer *writer, const struct scores *scores,
                       struct buffer *out)
{
    emit_array(out, "content");
    for (size_t i = 0; i < scores->tokens.count; i++) {
        const struct scored_token score = scores_at(scores, i);
        emit_object(out, NULL);
        write_chat_members(writer, chosen_of(&score), out);
        write_chat_top(writer, &score, out);
        emit_object_end(out);
        pass_token(writer, score.token);
    }
    emit_array_end(out);
}

/* The most likely tokens, and then the chosen one. Different tokens can read the same, as the
 * starts of characters do; the most likely of them gets the key. */
static void write_completion_top(struct logprobs_writer *writer, const struct scored_token *score,
                                 struct buffer *out)
{
    const int count = MIN_OF(score->top_count, writer->task->logprobs);
    json_t *keys = json_object();

    emit_object(out, NULL);
    for (int i = 0; i <= count; i++) {
        const struct token_value entry = i < count ? score->top[i] : chosen_of(score);
        const size_t before = out->size;
        emit_key(out, token_name(writer, entry.token));

        const char *key = out->data + before + (i > 0); /* past the comma */
        if (json_object_get(keys, key)) {
            buffer_truncate(out, before);
        } else {
            json_object_set_new_nocheck(keys, key, json_null());
            write_logprob(out, NULL, entry.value);
        }
    }
    emit_object_end(out);
    json_decref(keys);
}

/* The tokens of one part of a completion. An echo begins with the prompt's first token, which has
 * no score since nothing predicts it, and goes on with the others. */
struct completion_part {
    const struct progress *progress;
    size_t echoed, count;
    int32_t first;
};

static struct scored_token score_at(const struct completion_part *part, size_t index)
{
    if (index >= part->echoed)
        return scores_at(&part->progress->scores, index - part->echoed);
    return index > 0 ? scores_at(part->progress->prompt_scores, index - 1)
                     : (struct scored_token){part->first};
}

static void write_text_offset(struct logprobs_writer *writer, const struct scored_token *score,
                              struct buffer *out)
{
    emit_int(out, NULL, writer->at.text_offset);
}

static void write_token(struct logprobs_writer *writer, const struct scored_token *score,
                        struct buffer *out)
{
    emit_text(out, NULL, token_name(writer, score->token));
}

static void write_token_logprob(struct logprobs_writer *writer, const struct scored_token *score,
                                struct buffer *out)
{
    write_logprob(out, NULL, score->logprob);
}

/* Four parallel lists, each of which starts from the cursor. */
static void write_completion(struct logprobs_writer *writer, const struct completion_part *part,
                             struct buffer *out)
{
    static const struct {
        const char *key;
        void (*write)(struct logprobs_writer *, const struct scored_token *, struct buffer *);
        bool needs_score;
    } lists[] = {
        {"text_offset", write_text_offset},
        {"token_logprobs", write_token_logprob, .needs_score = true},
        {"tokens", write_token},
        {"top_logprobs", write_completion_top, .needs_score = true},
    };

    const struct logprobs_cursor start = writer->at;
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        writer->at = start;
        emit_array(out, lists[list].key);
        for (size_t i = 0; i < part->count; i++) {
            const struct scored_token score = score_at(part, i);
            if (i == 0 && part->echoed > 0 && lists[list].needs_score)
                emit_null(out, NULL);
            else
                lists[list].write(writer, &score, out);
            pass_token(writer, score.token);
        }
        emit_array_end(out);
    }
}

static void write_ranked(struct logprobs_writer *writer, struct token_value entry, int rank,
                         struct buffer *out)
{
    char id[16];
    snprintf(id, sizeof id, "%d", entry.token);
    emit_object(out, id);
    if (!writer->task->is_offline)
        write_logprob(out, "logprob", entry.value);
    else if (entry.value > -FLT_MAX)
        emit_float(out, "logprob", entry.value);
    emit_int(out, "rank", rank);
    if (writer->tokenizer)
        emit_text(out, "decoded_token", token_text(writer, entry.token));
    else
        emit_null(out, "decoded_token");
    emit_object_end(out);
}

/* One token and the `wanted` likeliest, by their ids. */
static void write_ranking(struct logprobs_writer *writer, const struct scored_token *score,
                          int wanted, struct buffer *out)
{
    emit_object(out, NULL);
    write_ranked(writer, chosen_of(score), score->rank, out);
    for (int i = 0; i < MIN_OF(score->top_count, wanted); i++) {
        if (score->top[i].token != score->token)
            write_ranked(writer, score->top[i], i + 1, out);
    }
    emit_object_end(out);
}

static void write_rankings(struct logprobs_writer *writer, const struct scores *scores,
                           struct buffer *out)
{
    emit_array(out, "content");
    for (size_t i = 0; i < scores->tokens.count; i++) {
        const struct scored_token score = scores_at(scores, i);
        write_ranking(writer, &score, writer->task->logprobs, out);
        pass_token(writer, score.token);
    }
    emit_array_end(out);
}

void logprobs_write(struct logprobs_writer *writer, struct logprobs_cursor *cursor,
                    const struct progress *progress, struct buffer *out)
{
    const struct task *task = writer->task;
    if (task->logprobs == NO_LOGPROBS) {
        emit_null(out, "logprobs");
        return;
    }

    writer->at = *cursor;
    emit_object(out, "logprobs");
    if (task->is_offline) {
        write_rankings(writer, &progress->scores, out);
    } else if (task->is_chat) {
        write_chat(writer, &progress->scores, out);
    } else {
        const size_t echoed =
            task->echo && !cursor->started ? 1 + progress->prompt_scores->tokens.count : 0;
        const struct completion_part part = {progress, echoed,
                                             echoed + progress->scores.tokens.count,
                                             task_prompt(task, progress->choice)->ids.items[0]};
        write_completion(writer, &part, out);
    }
    emit_object_end(out);
    *cursor = writer->at;
    cursor->started = true;
}

void logprobs_write_prompt(struct logprobs_writer *writer, const struct prompt *prompt,
                           const struct scores *prompt_scores, struct buffer *out)
{
    const int wanted = writer->task->prompt_logprobs;
    if (wanted == NO_LOGPROBS) {
        emit_null(out, "prompt_logprobs");
        return;
    }

    emit_array(out, "prompt_logprobs");
    emit_null(out, NULL);
    writer->at = (struct logprobs_cursor){0};
    for (size_t i = 0; i < prompt_scores->tokens.count; i++) {
        const struct scored_token score = scores_at(prompt_scores, i);
        pass_token(writer, prompt->ids.items[i]);
        write_ranking(writer, &score, wanted, out);
    }
    emit_array_end(out);
}

void logprobs_writer_free(struct logprobs_writer *writer)
{
    buffer_free(&writer->bytes);
    buffer_free(&writer->text);
    buffer_free(&writer->name);
}
