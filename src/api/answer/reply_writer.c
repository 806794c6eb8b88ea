/* Parses each choice's text on its way out. A body takes the same way as a stream, in one piece. */
#include "api/answer/reply_writer.h"

#include <xxhash.h>

#include "api/emit.h"
#include "base/random.h"
#include "text/reply/parser.h"

struct reply_writer {
    const struct task *task;
    const struct prompt *prompt;
    struct reply_parser **parsers; /* [choices] */
    struct reply part;
    uint64_t id_key; /* 0 until a call needs it */
};

struct reply_writer *reply_writer_create(const struct task *task)
{
    const struct prompt *prompt = task_prompt(task, 0);
    if (reply_is_plain(&prompt->style))
        return NULL;
    struct reply_writer writer = {task, prompt,
                                  memory_alloc(task_choices(task), sizeof *writer.parsers)};
    for (int i = 0; i < task_choices(task); i++)
        writer.parsers[i] = reply_parser_create(&prompt->style);
    return memory_copy(&writer, sizeof writer);
}

void reply_writer_free(struct reply_writer *writer)
{
    if (!writer)
        return;
    for (int i = 0; i < task_choices(writer->task); i++)
        reply_parser_free(writer->parsers[i]);
    free(writer->parsers);
    reply_free(&writer->part);
    free(writer);
}

/* Some templates print the ids into the next prompt, so a seed must decide them too. The prompt
 * keeps them apart within a conversation. */
static void write_id(struct reply_writer *writer, int choice, int index, struct buffer *out)
{
    const struct prompt *prompt = writer->prompt;
    const struct str ids = STR_OF_ITEMS(prompt->ids.items, prompt->ids.count);
    if (writer->id_key == 0)
        writer->id_key = XXH3_64bits_withSeed(ids.data, ids.size, prompt->seed);

    struct buffer id = {0};
    const uint64_t bits = random_at(random_at(writer->id_key, choice), index);
    format_write_id(prompt->style.call_format, bits, &id);
    emit_text(out, "id", buffer_str(&id));
    buffer_free(&id);
}

static void write_call(struct reply_writer *writer, int choice, const struct reply_call *call,
                       struct buffer *out)
{
    const bool begins = call->name.size > 0;
    emit_object(out, NULL);
    if (writer->task->stream)
        emit_int(out, "index", call->index);
    if (begins) {
        write_id(writer, choice, call->index, out);
        emit_string(out, "type", "function");
    }
    emit_object(out, "function");
    if (begins)
        emit_text(out, "name", buffer_str(&call->name));
    emit_text(out, "arguments", buffer_str(&call->arguments));
    emit_object_end(out);
    emit_object_end(out);
}

static void write_text(const struct task *task, const char *key, struct str text,
                       struct buffer *out)
{
    if (text.size > 0)
        emit_text(out, key, text);
    else if (!task->stream)
        emit_null(out, key);
}

bool reply_writer_write(struct reply_writer *writer, const struct progress *progress,
                        struct str echo, struct buffer *out)
{
    const struct task *task = writer->task;
    struct reply_parser *parser = writer->parsers[progress->choice];
    struct reply *part = &writer->part;
    reply_clear(part);
    buffer_append(&part->content, echo);
    reply_parser_push(parser, buffer_str(&progress->text), part);
    const bool has_whole_calls =
        progress->finish != FINISH_NONE && reply_parser_finish(parser, part);

    /* A message has null for content only in favour of something else. */
    if (!task->stream && part->calls.count == 0 && part->reasoning.size == 0)
        emit_text(out, "content", buffer_str(&part->content));
    else
        write_text(task, "content", buffer_str(&part->content), out);
    write_text(task, "reasoning", task->include_reasoning ? buffer_str(&part->reasoning) : STR(""),
               out);

    if (part->calls.count > 0) {
        emit_array(out, "tool_calls");
        for (size_t i = 0; i < part->calls.count; i++)
            write_call(writer, progress->choice, &part->calls.items[i], out);
        emit_array_end(out);
    }
    return has_whole_calls && progress->finish == FINISH_STOP && !task->has_named_tool;
}
