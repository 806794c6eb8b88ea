/* Listens to the engine on behalf of one task. The listener finds stop strings itself, which costs
 * far less than the step that a late stop would waste; all formatting is left to the owner. */
#include "api/answer/generation.h"

#include <pthread.h>
#include <sys/queue.h>

#include "api/answer/transcriber.h"
#include "api/errors.h"
#include "api/lora/lora.h"
#include "api/transfer/prefill.h"
#include "base/clock.h"

struct choice {
    struct transcriber transcriber;
    struct timeline timeline;
    struct progress news;
    size_t size; /* of the news, once it is written */
    bool finished, is_ready;
    STAILQ_ENTRY(choice) in_ready;
};

/* The samples of one prompt, which are one request to the engine. */
struct group {
    struct generation *generation;
    struct choice *choices;
    uint64_t id; /* for the owner alone; 0 until it is submitted */
    struct scores prompt_scores;
    int finished, longest_output;
};

struct generation {
    const struct api *api;
    struct task task;
    struct waker waker;
    bool is_delivered; /* for the owner alone */

    pthread_mutex_t lock; /* guards the rest */
    struct group *groups;
    struct choice *choices;
    STAILQ_HEAD(, choice) ready; /* those whose news may be taken */
    size_t size;                 /* in all news */
    int unfinished;
    bool over; /* it has failed, or the owner has left */
    struct error failure;
    int holders; /* the owner, and the engine for each sample; the last to let go frees */
};

static void destroy(struct generation *generation)
{
    for (int i = 0; i < task_choices(&generation->task); i++) {
        transcriber_free(&generation->choices[i].transcriber);
        progress_free(&generation->choices[i].news);
    }
    for (size_t i = 0; i < generation->task.prompts.count; i++)
        scores_free(&generation->groups[i].prompt_scores);
    free(generation->choices);
    free(generation->groups);
    task_free(&generation->task);
    pthread_mutex_destroy(&generation->lock);
    if (generation->api->version)
        lora_unpin(generation->api->version);
    free(generation);
}

static bool has_news(const struct generation *generation)
{
    return !STAILQ_EMPTY(&generation->ready) || generation->over || generation->unfinished == 0;
}

static void make_ready(struct generation *generation, struct choice *choice)
{
    if (!choice->is_ready)
        STAILQ_INSERT_TAIL(&generation->ready, choice, in_ready);
    choice->is_ready = true;
}

static void count_samples(const struct generation *generation, int waiting, int running)
{
    if (generation->api->version)
        lora_count_samples(generation->api->version, waiting, running);
}

static void finish_choice(struct group *group, struct choice *choice, enum finish_reason finish)
{
    struct generation *generation = group->generation;
    struct statistics *statistics = generation->api->statistics;
    choice->finished = true;
    generation->unfinished--;
    const bool started = choice->timeline.started > 0;
    count_samples(generation, -!started, -started);
    statistics_add_choice(statistics, &choice->timeline, finish);

    group->longest_output = MAX_OF(group->longest_output, choice->timeline.output_tokens);
    if (++group->finished == generation->task.samples && !generation->over)
        statistics_add_prompt(statistics, group->finished, group->longest_output);
}

static void fail(struct generation *generation, const struct engine_event *event)
{
    struct error *failure = &generation->failure;
    generation->over = true;
    if (event->kind == EVENT_FAILED)
        *failure = *event->cause;
    else if (event->finish == FINISH_NO_TOKEN)
        error_set(
            failure, ERROR_INVALID,
            "No token is left to draw: `allowed_token_ids`, `bad_words`, `min_tokens`, the "
            "form that the answer must have, and `stop_token_ids`, which may only end that form, "
            "together ban them all.");
    else if (event->finish == FINISH_AMBIGUOUS)
        error_set(failure, ERROR_INVALID,
                  "The answer's grammar or schema is too ambiguous: the text so far has so many "
                  "readings that following them would hold up other requests.");
    else if (event->finish == FINISH_LOST)
        engine_check(generation->api->engine, failure);
    else
        errors_set_not_finite(failure);
}

/* For an output token or an end. */
static void add_news(struct group *group, struct choice *choice, const struct engine_event *event)
{
    struct generation *generation = group->generation;
    const struct task *task = &generation->task;
    const int index = (int)(choice - generation->choices);
    size_t size = TOKEN_SIZE + (size_t)(task->logprobs + 1) * LOGPROB_SIZE;
    if (choice->timeline.output_tokens == 0)
        size += task_prompt_size(task, task_prompt(task, index));
    choice->size += size;
    generation->size += size;

    struct progress *news = &choice->news;
    news->choice = index;
    news->prompt_scores = &group->prompt_scores;
    news->cached_tokens = event->cached_tokens;
    news->finish = event->finish;
    if (event->kind == EVENT_OUTPUT_TOKEN) {
        statistics_add_token(generation->api->statistics, &choice->timeline);
        transcriber_add(&choice->transcriber, event, news);
    }
    if (news->finish != FINISH_NONE)
        finish_choice(group, choice, news->finish);

    if (task->stream)
        make_ready(generation, choice);
    for (int i = 0; !task->stream && generation->unfinished == 0 && i < task_choices(task); i++)
        make_ready(generation, &generation->choices[i]);
}

static void record(struct group *group, struct choice *choice, const struct engine_event *event)
{
    struct generation *generation = group->generation;
    const bool had_news = has_news(generation);
    if (event->kind == EVENT_STARTED) {
        choice->timeline.started = clock_seconds();
        count_samples(generation, -1, 1);
    } else if (event->kind == EVENT_PROMPT_TOKEN) {
        scores_add(&group->prompt_scores, event->token, task_prompt_scores(&generation->task));
    } else if (event->finish >= FINISH_ERROR) {
        fail(generation, event);
        finish_choice(group, choice, FINISH_ERROR);
    } else {
        add_news(group, choice, event);
    }
    if (!had_news && has_news(generation))
        generation->waker.wake(generation->waker.context);
}

static bool listen_to_engine(void *context, const struct engine_event *event)
{
    struct group *group = context;
    struct generation *generation = group->generation;
    struct choice *choice = &group->choices[event->sample];

    pthread_mutex_lock(&generation->lock);
    if (!choice->finished && generation->over)
        finish_choice(group, choice, FINISH_ABORT);
    if (!choice->finished)
        record(group, choice, event);
    const bool go_on = !choice->finished;
    const bool last = event->kind == EVENT_FINISHED && --generation->holders == 0;
    pthread_mutex_unlock(&generation->lock);

    if (last)
        destroy(generation);
    return go_on;
}

static struct generation *create(const struct api *api, struct task *moved, struct waker waker)
{
    struct generation *generation = memory_alloc(1, sizeof *generation);
    const int count = task_choices(moved);
    *generation = (struct generation){api, *moved, waker, .unfinished = count, .holders = 1};
    *moved = (struct task){0};
    pthread_mutex_init(&generation->lock, NULL);
    STAILQ_INIT(&generation->ready);
    if (api->version)
        lora_pin(api->version);

    const struct task *task = &generation->task;
    generation->groups = memory_alloc(task->prompts.count, sizeof *generation->groups);
    generation->choices = memory_alloc(count, sizeof *generation->choices);
    for (size_t i = 0; i < task->prompts.count; i++)
        generation->groups[i] = (struct group){generation, generation->choices + i * task->samples};
    for (int i = 0; i < count; i++) {
        const struct prompt *prompt = task_prompt(task, i);
        generation->choices[i] = (struct choice){transcriber_create(api->tokenizer, task, prompt),
                                                 {task->arrived, clock_seconds(),
                                                  .prompt_tokens = (int)prompt->ids.count,
                                                  .max_tokens = prompt->max_tokens}};
    }
    return generation;
}

static void add_samples(struct generation *generation, int count)
{
    pthread_mutex_lock(&generation->lock);
    generation->holders += count;
    count_samples(generation, count, 0);
    pthread_mutex_unlock(&generation->lock);
}

/* The decoder computes a prompt's last token anyway. */
static bool asks_for_prefill(const struct generation *generation, const struct prompt *prompt)
{
    const struct transfer_params *transfer = &generation->task.transfer;
    return generation->api->transfer.prefill && !transfer->lends && !transfer->borrows &&
           prompt->ids.count > 1;
}

static bool submit(struct generation *generation, size_t index, struct error *error)
{
    const struct task *task = &generation->task;
    const struct prompt *prompt = &task->prompts.items[index];
    struct group *group = &generation->groups[index];
    struct lease lease = task->transfer.lease;
    lease.ticket.prompt = (int32_t)index;
    struct engine_request request = {
        .prompt = prompt->ids.items,
        .prompt_length = (int)prompt->ids.count,
        .max_tokens = prompt->max_tokens,
        .sampling = task->sampling,
        .samples = task->samples,
        .rules = &task->rules.tokens,
        .stop_tokens = task->rules.stop_tokens.items,
        .stop_token_count = (int)task->rules.stop_tokens.count,
        .logprobs = task->logprobs,
        .prompt_logprobs = task_prompt_scores(task),
        .priority = task->priority,
        .cache_salt = buffer_str(&task->cache_salt),
        .adapter = generation->api->adapter,
        .listener = listen_to_engine,
        .context = group,
        .lends = task->transfer.lends,
        .borrows = task->transfer.borrows || asks_for_prefill(generation, prompt),
        .ticket = lease.ticket,
        .media = prompt->layout,
    };
    request.sampling.seed = prompt->seed;
    add_samples(generation, task->samples);
    group->id = engine_submit(generation->api->engine, &request, error);
    if (group->id == 0)
        add_samples(generation, -task->samples);
    else if (task->transfer.borrows)
        engine_borrow(generation->api->engine, group->id, &lease, NULL);
    else if (request.borrows)
        prefill_ask(generation->api, group->id, &request, prompt->source);
    return group->id != 0;
}

struct generation *generation_start(const struct api *api, struct task *task, struct waker waker,
                                    struct error *error)
{
    if (!api_take_room(api, task_choices(task), error)) {
        task_free(task);
        *task = (struct task){0};
        return NULL;
    }

    struct generation *generation = create(api, task, waker);
    for (size_t i = 0; i < generation->task.prompts.count; i++) {
        if (!submit(generation, i, error)) {
            generation_free(generation);
            return NULL;
        }
    }
    return generation;
}

const struct task *generation_task(const struct generation *generation)
{
    return &generation->task;
}

bool generation_take(struct generation *generation, struct progress *progress)
{
    pthread_mutex_lock(&generation->lock);
    struct choice *choice = STAILQ_FIRST(&generation->ready);
    if (choice) {
        STAILQ_REMOVE_HEAD(&generation->ready, in_ready);
        choice->is_ready = false;
        generation->size -= choice->size;
        choice->size = 0;

        const struct progress news = choice->news;
        choice->news = *progress;
        progress_clear(&choice->news);
        *progress = news;
    }
    pthread_mutex_unlock(&generation->lock);
    return choice != NULL;
}

bool generation_ended(struct generation *generation, struct error *error)
{
    pthread_mutex_lock(&generation->lock);
    const bool ended = STAILQ_EMPTY(&generation->ready) && has_news(generation);
    if (ended)
        *error = generation->failure;
    generation->is_delivered = ended && !error->kind;
    pthread_mutex_unlock(&generation->lock);
    return ended;
}

bool generation_peek(struct generation *generation, size_t *size)
{
    pthread_mutex_lock(&generation->lock);
    *size = generation->size;
    const bool news = has_news(generation);
    pthread_mutex_unlock(&generation->lock);
    return news;
}

void generation_free(struct generation *generation)
{
    const struct api *api = generation->api;
    api->counters->open_choices -= task_choices(&generation->task);

    pthread_mutex_lock(&generation->lock);
    generation->over = true;
    for (size_t i = 0; i < generation->task.prompts.count; i++) {
        const struct group *group = &generation->groups[i];
        const bool holds_lease = generation->task.transfer.lends && !generation->is_delivered;
        if (group->id == 0 || (group->finished == generation->task.samples && !holds_lease))
            continue;
        engine_abort(api->engine, group->id);
        if (api->transfer.prefill)
            prefill_cancel(api->transfer.prefill, group->id);
    }
    const bool last = --generation->holders == 0;
    pthread_mutex_unlock(&generation->lock);

    if (last)
        destroy(generation);
}
