/* Listens to the engine on behalf of one task. The listener finds stop strings itself, which costs
 * far less than the step that a late stop would waste; all formatting is left to the owner. */
#include "api/generation.h"

#include <pthread.h>

#include "api/stop.h"
#include "base/log.h"

struct generation {
    struct engine *engine;
    uint64_t id;
    bool stream;
    int logprobs;
    int32_t primary_eos;

    /* For the listener alone. */
    struct detokenizer *detokenizer; /* NULL without a tokenizer */
    struct stop_filter *stop_filter;
    struct buffer piece;

    pthread_mutex_t lock; /* guards the rest */
    struct progress news;
    bool has_news, finished;
    struct waker waker;
    int holders; /* the owner and the engine; the last to let go frees */
};

void progress_free(struct progress *progress)
{
    buffer_free(&progress->text);
    array_free(&progress->tokens);
    array_free(&progress->scores);
}

static void destroy(struct generation *generation)
{
    if (generation->detokenizer)
        detokenizer_free(generation->detokenizer);
    stop_filter_free(generation->stop_filter);
    buffer_free(&generation->piece);
    progress_free(&generation->news);
    pthread_mutex_destroy(&generation->lock);
    free(generation);
}

/* Adds a token's text to the news, and returns the stop string that it completes, if any. */
static const struct str *add_text(struct generation *generation, const struct engine_event *event)
{
    struct buffer *piece = &generation->piece;
    buffer_truncate(piece, 0);
    if (event->finish != FINISH_STOP)
        detokenizer_push(generation->detokenizer, event->token->token, piece);
    if (event->finish != FINISH_NONE)
        detokenizer_finish(generation->detokenizer, piece);

    struct buffer *text = &generation->news.text;
    const struct str *stop = stop_filter_push(generation->stop_filter, buffer_str(piece), text);
    if (!stop && event->finish != FINISH_NONE)
        stop_filter_finish(generation->stop_filter, text);
    return stop;
}

static void add_token(struct generation *generation, const struct engine_event *event)
{
    struct progress *news = &generation->news;
    array_push(&news->tokens, event->token->token);
    if (generation->logprobs != NO_LOGPROBS)
        array_push(&news->scores, *event->token);

    news->stop_string = generation->detokenizer ? add_text(generation, event) : NULL;
    news->finish = news->stop_string ? FINISH_STOP : event->finish;
    news->has_stop_token =
        event->finish == FINISH_STOP && event->token->token != generation->primary_eos;
}

static void record(struct generation *generation, const struct engine_event *event)
{
    struct progress *news = &generation->news;
    if (event->kind == EVENT_PROMPT_TOKEN) {
        array_push(&news->scores, *event->token);
        return;
    }

    if (event->kind == EVENT_OUTPUT_TOKEN)
        add_token(generation, event);
    else
        news->finish = event->finish;
    if (event->finish == FINISH_ERROR)
        log_error("a request ended because the model's numbers are not finite: its weights hold "
                  "NaN, or it overflows and needs --dtype float32");
    news->cached_tokens = event->cached_tokens;
    generation->finished = news->finish != FINISH_NONE;

    if (!generation->has_news && (generation->stream || generation->finished)) {
        generation->has_news = true;
        generation->waker.wake(generation->waker.context);
    }
}

static bool listen_to_engine(void *context, const struct engine_event *event)
{
    struct generation *generation = context;
    pthread_mutex_lock(&generation->lock);
    if (!generation->finished)
        record(generation, event);
    const bool go_on = !generation->finished;
    const bool last = event->kind == EVENT_FINISHED && --generation->holders == 0;
    pthread_mutex_unlock(&generation->lock);

    if (last)
        destroy(generation);
    return go_on;
}

static struct generation *create(const struct api *api, const struct task *task, struct waker waker)
{
    const int_array *eos_tokens = &api->defaults.eos_tokens;
    struct generation *generation = memory_alloc(1, sizeof *generation);
    *generation = (struct generation){
        .engine = api->engine,
        .stream = task->stream,
        .logprobs = task->logprobs,
        .primary_eos = eos_tokens->count > 0 ? eos_tokens->items[0] : -1,
        .stop_filter = stop_filter_create(task->stops.items, task->stops.count),
        .waker = waker,
        .holders = 2,
    };
    pthread_mutex_init(&generation->lock, NULL);

    if (api->tokenizer) {
        const struct decode_options options = {.skip_special_tokens = task->skip_special_tokens};
        generation->detokenizer = detokenizer_create(api->tokenizer, options);
        detokenizer_follow(generation->detokenizer, task->prompt.items, task->prompt.count);
    }
    return generation;
}

struct generation *generation_start(const struct api *api, const struct task *task,
                                    struct waker waker, struct error *error)
{
    struct generation *generation = create(api, task, waker);
    const struct engine_request request = {
        .prompt = task->prompt.items,
        .prompt_length = (int)task->prompt.count,
        .max_tokens = task->max_tokens,
        .sampling = task->sampling,
        .stop_tokens = api->defaults.eos_tokens.items,
        .stop_token_count = task->ignore_eos ? 0 : (int)api->defaults.eos_tokens.count,
        .logprobs = task->logprobs,
        .prompt_logprobs = task->echo ? task->logprobs : NO_LOGPROBS,
        .listener = listen_to_engine,
        .context = generation,
    };
    generation->id = engine_submit(api->engine, &request, error);
    if (generation->id == 0) {
        destroy(generation);
        return NULL;
    }
    return generation;
}

bool generation_take(struct generation *generation, struct progress *progress)
{
    struct progress empty = {progress->text, progress->tokens, progress->scores};
    pthread_mutex_lock(&generation->lock);
    const bool has_news = generation->has_news;
    if (has_news) {
        buffer_truncate(&empty.text, 0);
        empty.tokens.count = empty.scores.count = 0;
        *progress = generation->news;
        generation->news = empty;
        generation->has_news = false;
    }
    pthread_mutex_unlock(&generation->lock);
    return has_news;
}

bool generation_peek(struct generation *generation, size_t *entries)
{
    pthread_mutex_lock(&generation->lock);
    const struct progress *news = &generation->news;
    *entries = news->tokens.count + news->scores.count * (generation->logprobs + 1);
    const bool has_news = generation->has_news;
    pthread_mutex_unlock(&generation->lock);
    return has_news;
}

void generation_free(struct generation *generation)
{
    struct engine *engine = generation->engine;
    const uint64_t id = generation->id;

    pthread_mutex_lock(&generation->lock);
    const bool cancel = !generation->finished;
    generation->finished = true;
    const bool last = --generation->holders == 0;
    pthread_mutex_unlock(&generation->lock);

    if (cancel)
        engine_abort(engine, id);
    if (last)
        destroy(generation);
}
