/* Fetches and decodes requests' media on threads of their own, so that a slow host or a large file
 * holds up nobody else. Any thread may call. */
#pragma once

#include "api/request/fields.h"
#include "api/waker.h"

struct media;
struct media_job;

/* For an engine that has senses. */
struct media *media_create(const struct engine *engine, const struct media_settings *settings,
                           const int limits[MEDIA_KINDS], struct error *error);

/* Every job must have been let go. */
void media_free(struct media *media);

/* Whether a prompt may hold that kind. `media` may be NULL. */
bool media_takes(const struct media *media, enum media_kind kind);

/* Starts on the media in a request's messages, or beside its prompt. If it has none, `job` stays
 * NULL. The waker is called once, maybe before this returns. */
bool media_job_start(struct media_job **job, const struct api *api, const struct fields *fields,
                     struct waker waker, struct error *error);

bool media_job_has_ended(const struct media_job *job);

/* Of a job that has ended: its items, or NULL and why there are none. */
struct media_layout *media_job_layout(struct media_job *job, struct error *error);

/* For whoever started it: cancels any work that is left. The waker is not called after this. */
void media_job_leave(struct media_job *job);

/* For others, who need the layout for longer. */
struct media_job *media_job_hold(struct media_job *job);
void media_job_release(struct media_job *job);
