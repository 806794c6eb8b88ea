/* A vector task while the engine runs it. One thread at a time may act as its owner. */
#pragma once

#include "api/vector/task.h"
#include "api/waker.h"

struct vector_job;

/* Moves the task into a job, even on failure, and hands it to the engine. The waker is called once,
 * at the end, which may be before this returns. An adapter's api stays pinned until the job is
 * freed and the engine has let go of it. */
struct vector_job *vector_job_start(const struct api *api, struct vector_task *task,
                                    struct waker waker, struct error *error);

const struct vector_task *vector_job_task(const struct vector_job *job);
bool vector_job_ended(struct vector_job *job);

/* For a job that has ended: all the inputs' vectors in order, which the owner may change; or NULL
 * if one has failed. */
float *vector_job_values(struct vector_job *job, struct error *error);

/* Cancels the job if it is still going. The waker is not called after this returns. */
void vector_job_free(struct vector_job *job);
