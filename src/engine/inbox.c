/* Takes requests, aborts and leases from any thread to the engine's. */
#include "engine/engine_state.h"
#include "engine/pooling.h"
#include "engine/request.h"

void inbox_post(void *context, struct errand errand)
{
    struct engine *engine = context;
    mailbox_post(&engine->inbox, errand);
    pthread_mutex_lock(&engine->bell_lock);
    engine->has_mail = true;
    pthread_cond_signal(&engine->bell);
    pthread_mutex_unlock(&engine->bell_lock);
}

/* All at once, since a search takes the whole queue. */
static void abort_requests(struct engine *engine)
{
    scheduler_abort(engine->scheduler, engine->aborted.items, engine->aborted.count);
    for (size_t i = 0; engine->handover && i < engine->aborted.count; i++)
        desk_recall(handover_desk(engine->handover), engine->aborted.items[i]);
    array_free(&engine->aborted);
}

bool inbox_read(struct engine *engine, bool wait)
{
    pthread_mutex_lock(&engine->bell_lock);
    while (wait && !engine->has_mail && !engine->stopping)
        pthread_cond_wait(&engine->bell, &engine->bell_lock);
    engine->has_mail = false;
    const bool stopping = engine->stopping;
    pthread_mutex_unlock(&engine->bell_lock);

    pthread_mutex_lock(&engine->scheduler_lock);
    mailbox_run(&engine->inbox);
    if (engine->aborted.count > 0)
        abort_requests(engine);
    pthread_mutex_unlock(&engine->scheduler_lock);
    return !stopping;
}

/* What an errand about one request needs. The errand frees it. */
struct letter {
    struct engine *engine;
    uint64_t id;
    struct sequence_list samples;
    struct lease lease;
    struct error cause; /* if there is no lease */
};

static struct letter *new_letter(struct engine *engine, uint64_t id)
{
    struct letter *letter = memory_alloc(1, sizeof *letter);
    *letter = (struct letter){engine, id};
    TAILQ_INIT(&letter->samples);
    return letter;
}

static void add_samples(void *context)
{
    struct letter *letter = context;
    for (struct sequence *sequence; (sequence = TAILQ_FIRST(&letter->samples));) {
        TAILQ_REMOVE(&letter->samples, sequence, in_list);
        if (sequence->request.lends || sequence->request.borrows)
            handover_add(letter->engine->handover, sequence);
        else
            scheduler_add(letter->engine->scheduler, sequence);
    }
    free(letter);
}

uint64_t engine_submit(struct engine *engine, const struct engine_request *request,
                       struct error *error)
{
    if (!request_check(engine, request, error))
        return 0;
    struct engine_request settled = *request;
    settled.priority = engine->honours_priority ? request->priority : 0;

    const uint64_t id = ++engine->last_id;
    struct letter *letter = new_letter(engine, id);
    for (int sample = 0; sample < MAX_OF(request->samples, 1); sample++) {
        struct sequence *sequence = request->inputs
                                        ? pooling_create(&settled, id, sample, &engine->runner.plan)
                                        : sequence_create(&settled, id, sample);
        TAILQ_INSERT_TAIL(&letter->samples, sequence, in_list);
    }
    inbox_post(engine, (struct errand){add_samples, letter});
    return id;
}

static void note_abort(void *context)
{
    struct letter *letter = context;
    array_push(&letter->engine->aborted, letter->id);
    free(letter);
}

void engine_abort(struct engine *engine, uint64_t id)
{
    inbox_post(engine, (struct errand){note_abort, new_letter(engine, id)});
}

static void borrow(void *context)
{
    struct letter *letter = context;
    handover_borrow(letter->engine->handover, letter->id,
                    letter->cause.kind ? NULL : &letter->lease, &letter->cause);
    free(letter);
}

void engine_borrow(struct engine *engine, uint64_t id, const struct lease *lease,
                   const struct error *cause)
{
    struct letter *letter = new_letter(engine, id);
    if (lease)
        letter->lease = *lease;
    else
        letter->cause = *cause;
    inbox_post(engine, (struct errand){borrow, letter});
}
