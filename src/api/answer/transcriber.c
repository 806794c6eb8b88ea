/* A token's text goes through the detokenizer, which holds back broken characters, and then through
 * the stop filter, which holds back what may become a stop string. */
#include "api/answer/transcriber.h"

struct transcriber transcriber_create(const struct tokenizer *tokenizer, const struct task *task,
                                      const struct prompt *prompt)
{
    struct transcriber transcriber = {task,
                                      .stop_filter = stop_filter_create(&task->rules.stop_strings)};
    if (tokenizer) {
        const struct decode_options options = {task->skip_special_tokens, .kept = &task->markers};
        transcriber.detokenizer = detokenizer_create(tokenizer, options);
        detokenizer_follow(transcriber.detokenizer, prompt->ids.items, prompt->ids.count);
    }
    return transcriber;
}

void transcriber_free(struct transcriber *transcriber)
{
    if (transcriber->detokenizer)
        detokenizer_free(transcriber->detokenizer);
    stop_filter_free(&transcriber->stop_filter);
    buffer_free(&transcriber->piece);
}

/* Returns the stop string that the token completes, if any. */
static const struct str *add_text(struct transcriber *transcriber, const struct engine_event *event,
                                  struct buffer *text)
{
    const struct task *task = transcriber->task;
    struct buffer *piece = &transcriber->piece;
    buffer_truncate(piece, 0);
    if (event->finish != FINISH_STOP || task->include_stop)
        detokenizer_push(transcriber->detokenizer, event->token->token, piece);
    if (event->finish != FINISH_NONE)
        detokenizer_finish(transcriber->detokenizer, piece);

    struct stop_filter *filter = &transcriber->stop_filter;
    filter->paused = transcriber->token_count <= task->rules.tokens.min_tokens;
    const struct str *stop = stop_filter_push(filter, buffer_str(piece), text);
    if (stop ? task->include_stop : event->finish != FINISH_NONE)
        stop_filter_finish(filter, text);
    return stop;
}

void transcriber_add(struct transcriber *transcriber, const struct engine_event *event,
                     struct progress *progress)
{
    const struct task *task = transcriber->task;
    const int32_t token = event->token->token;
    transcriber->token_count++;
    array_push(&progress->tokens, token);
    if (task->logprobs != NO_LOGPROBS)
        scores_add(&progress->scores, event->token, task->logprobs);

    if (transcriber->detokenizer)
        progress->stop_string = add_text(transcriber, event, &progress->text);
    progress->finish = progress->stop_string ? FINISH_STOP : event->finish;
    progress->has_stop_token = event->finish == FINISH_STOP && token != task->rules.plain_eos;
}
