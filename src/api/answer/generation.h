/* A task while the engine runs it. Its choices' tokens and text collect here until the owner takes
 * them, so a slow owner never holds up the engine. One thread at a time may act as the owner. */
#pragma once

#include "api/answer/progress.h"
#include "api/request/task.h"
#include "api/waker.h"

struct generation;

/* Moves the task into a generation, even on failure, and hands it to the engine. The waker may be
 * called before this returns: as tokens come if the task streams, and otherwise once, at the end.
 * An adapter's api stays pinned until the generation is freed and the engine has let go of it. */
struct generation *generation_start(const struct api *api, struct task *task, struct waker waker,
                                    struct error *error);

const struct task *generation_task(const struct generation *generation);

/* Replaces `progress` with one choice's news, and reuses its memory. False if there is none; only
 * then is another wake due. Unless the task streams, each choice comes once, whole and in order. */
bool generation_take(struct generation *generation, struct progress *progress);

/* Whether all has been taken and nothing more will come. If that is because a choice failed, which
 * ends the others too, `error` gets the cause. */
bool generation_ended(struct generation *generation, struct error *error);

/* Whether there is news or an end, and about how many bytes the news will take as JSON. */
bool generation_peek(struct generation *generation, size_t *size);

/* Cancels the generation if it is still going, and its leases unless it was taken to its end. The
 * waker is not called after this returns. */
void generation_free(struct generation *generation);
