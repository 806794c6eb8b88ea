/* A queue of jobs, and the threads that empty it. */
#include "server/workers.h"

#include <pthread.h>
#include <string.h>

#include "base/memory.h"
#include "base/thread.h"

struct workers {
    pthread_t *threads;
    int thread_count;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    STAILQ_HEAD(, job) jobs;
    bool stopping;
};

/* NULL when it is time to stop. */
static struct job *wait_for_job(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    while (!workers->stopping && STAILQ_EMPTY(&workers->jobs))
        pthread_cond_wait(&workers->changed, &workers->lock);
    struct job *job = workers->stopping ? NULL : STAILQ_FIRST(&workers->jobs);
    if (job)
        STAILQ_REMOVE_HEAD(&workers->jobs, link);
    pthread_mutex_unlock(&workers->lock);
    return job;
}

static void *work(void *workers)
{
    for (struct job *job; (job = wait_for_job(workers));)
        job->run(job->context);
    return NULL;
}

struct workers *workers_create(int count, struct error *error)
{
    struct workers *workers = memory_alloc(1, sizeof *workers);
    workers->threads = memory_alloc(count, sizeof *workers->threads);
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->changed, NULL);
    STAILQ_INIT(&workers->jobs);

    for (; workers->thread_count < count; workers->thread_count++) {
        pthread_t *thread = &workers->threads[workers->thread_count];
        if (!thread_start(thread, work, workers, error)) {
            workers_free(workers);
            return NULL;
        }
    }
    return workers;
}

void workers_free(struct workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->changed);

    for (int i = 0; i < workers->thread_count; i++)
        pthread_join(workers->threads[i], NULL);
    pthread_cond_destroy(&workers->changed);
    pthread_mutex_destroy(&workers->lock);
    free(workers->threads);
    free(workers);
}

void workers_submit(struct workers *workers, struct job *job)
{
    pthread_mutex_lock(&workers->lock);
    STAILQ_INSERT_TAIL(&workers->jobs, job, link);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->changed);
}
