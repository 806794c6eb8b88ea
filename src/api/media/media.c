/* A job first downloads, which many may do at once, and then decodes, which few may. Decoding also
 * waits while finished items take too much memory, which the engine frees as it serves them. */
#include "api/media/media.h"

#include <assert.h>
#include <errno.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "api/errors.h"
#include "api/media/part.h"
#include "base/machine.h"
#include "base/thread.h"

enum {
    MAX_DOWNLOADS = 128,
    FEWEST_DECODERS = 3,
    MOST_DECODERS = 8,
    LEAST_MEMORY = 256 << 20,
};

/* Each kind of job has workers of its own, so that slow ones cannot take them all. */
enum lane_kind {
    LANE_DOWNLOADS,
    LANE_VIDEOS,
    LANE_OTHERS,
    LANE_KINDS,
};

struct lane {
    struct media *media;
    TAILQ_HEAD(, media_job) queue;
    int workers, max_workers;
};

struct media_job {
    struct media *media;
    media_part_array parts; /* whose sources it holds until it has ended */
    struct item_options options;
    atomic_bool cancelled, has_ended;
    struct media_layout layout;
    struct error failure;

    /* Under the lock. */
    struct waker waker;
    int holders;
    size_t bytes;
    struct lane *lane; /* while it is queued there */
    TAILQ_ENTRY(media_job) in_queue;
};

struct media {
    const struct media_settings *settings;
    struct item_order usual;
    struct item_options options;
    int limits[MEDIA_KINDS];
    struct fetch_rules rules;
    struct fetch_budget downloads;
    size_t max_bytes;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct lane lanes[LANE_KINDS];
    int max_decoders, decoders, video_decoders; /* videos leave one for the others */
    size_t bytes;                               /* in the items of ended jobs */
};

static bool read_options(struct media *media, struct error *error)
{
    const struct media_settings *settings = media->settings;
    struct stat status;
    const char *path = media->rules.local_path;
    if (path && (stat(path, &status) != 0 || !S_ISDIR(status.st_mode)))
        return error_fail(error, ERROR_INVALID, "--allowed-local-media-path: %s is not a folder",
                          path);
    if (!media_options_read_io(&media->options, settings->io_kwargs, error))
        error_prefix(error, "--media-io-kwargs");
    else if (!media_options_read_processor(&media->options, media->usual.senses,
                                           settings->processor_kwargs, error))
        error_prefix(error, "--mm-processor-kwargs");
    return !error->kind;
}

struct media *media_create(const struct engine *engine, const struct media_settings *settings,
                           const int limits[MEDIA_KINDS], struct error *error)
{
    const char *path = settings->local_path;
    const size_t memory = MAX_OF(engine_spare_host_memory(engine) / 8, LEAST_MEMORY);
    const int cores = machine_cores();
    struct media *media = memory_alloc(1, sizeof *media);
    *media = (struct media){
        .settings = settings,
        .usual = {engine_senses(engine), .max_tokens = engine_max_model_len(engine),
                  .max_picture_tokens = engine_max_picture_tokens(engine)},
        .rules = {path && *path ? path : NULL, settings->domains.items, settings->domains.count},
        .downloads.limit = MAX_OF(memory, settings->max_size),
        .max_bytes = memory,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .max_decoders = MIN_OF(MAX_OF(cores / 2, FEWEST_DECODERS), MOST_DECODERS),
    };
    memcpy(media->limits, limits, sizeof media->limits);
    for (enum lane_kind kind = 0; kind < LANE_KINDS; kind++) {
        media->lanes[kind] = (struct lane){
            media, .max_workers = kind == LANE_DOWNLOADS ? MAX_DOWNLOADS : media->max_decoders};
        TAILQ_INIT(&media->lanes[kind].queue);
    }
    if (read_options(media, error))
        return media;
    free(media);
    return NULL;
}

void media_free(struct media *media)
{
    pthread_mutex_lock(&media->lock);
    for (enum lane_kind kind = 0; kind < LANE_KINDS; kind++) {
        while (media->lanes[kind].workers > 0)
            pthread_cond_wait(&media->changed, &media->lock);
    }
    pthread_mutex_unlock(&media->lock);
    free(media);
}

static struct fetch fetch_of(struct media_job *job, const struct media_part *part)
{
    struct media *media = job->media;
    return (struct fetch){str_from_json(part->source),
                          &media->rules,
                          media->settings->max_size,
                          media->settings->fetch_seconds[part->kind],
                          &job->cancelled,
                          &media->downloads};
}

static bool is_download(const struct media_part *part)
{
    return !part->is_base64 && fetch_downloads(str_from_json(part->source));
}

static bool is_video(const struct media_part *part)
{
    return part->kind == MEDIA_VIDEO;
}

static bool has_any(const struct media_job *job, bool (*test)(const struct media_part *))
{
    for (size_t i = 0; i < job->parts.count; i++) {
        if (test(&job->parts.items[i]))
            return true;
    }
    return false;
}

static bool download(struct media_job *job, struct buffer *files)
{
    /* What would not fit even by itself is too large, and not worth trying again. */
    size_t room = job->media->downloads.limit;
    for (size_t i = 0; i < job->parts.count; room -= files[i++].size) {
        const struct media_part *part = &job->parts.items[i];
        struct fetch fetch = fetch_of(job, part);
        fetch.max_bytes = MIN_OF(fetch.max_bytes, room);
        if (!is_download(part) || fetch_bytes(fetch, &files[i], &job->failure))
            continue;
        if (job->failure.kind == ERROR_TOO_LARGE &&
            fetch.max_bytes < job->media->settings->max_size)
            error_prefix(&job->failure, "after the request's other downloads");
        media_part_blame(part, &job->failure);
        return false;
    }
    return true;
}

static void decode(struct media_job *job, const struct buffer *files)
{
    struct part_order order = {job->media->usual};
    order.item.options = &job->options;
    order.item.cancelled = &job->cancelled;
    for (size_t i = 0; i < job->parts.count && !job->cancelled && !job->failure.kind; i++) {
        const struct media_part *part = &job->parts.items[i];
        order.fetch = fetch_of(job, part);
        order.download = is_download(part) ? &files[i] : NULL;
        if (!media_part_decode(part, &order, &job->layout, &job->failure))
            media_part_blame(part, &job->failure);
    }
}

static void decode_in_turn(struct media_job *job, const struct buffer *files)
{
    struct media *media = job->media;
    const bool has_video = has_any(job, is_video);
    pthread_mutex_lock(&media->lock);
    while (!job->cancelled &&
           (media->decoders >= media->max_decoders || media->bytes > media->max_bytes ||
            media->video_decoders + has_video >= media->max_decoders))
        pthread_cond_wait(&media->changed, &media->lock);
    media->decoders++;
    media->video_decoders += has_video;
    pthread_mutex_unlock(&media->lock);

    decode(job, files);

    pthread_mutex_lock(&media->lock);
    for (size_t i = 0; i < job->layout.items.count; i++)
        job->bytes += job->layout.items.items[i].bytes;
    media->bytes += job->bytes;
    media->decoders--;
    media->video_decoders -= has_video;
    pthread_cond_broadcast(&media->changed);
    pthread_mutex_unlock(&media->lock);
}

static void drop_parts(struct media_job *job)
{
    for (size_t i = 0; i < job->parts.count; i++)
        json_decref(job->parts.items[i].source);
    array_free(&job->parts);
}

static void run_job(struct media_job *job)
{
    struct media *media = job->media;
    struct buffer *files = memory_alloc(job->parts.count, sizeof *files);
    errno = 0;
    if (download(job, files))
        decode_in_turn(job, files);
    error_suspect_shortage(&job->failure);
    for (size_t i = 0; i < job->parts.count; i++) {
        media->downloads.used -= files[i].size;
        buffer_free(&files[i]);
    }
    free(files);
    drop_parts(job);

    pthread_mutex_lock(&media->lock);
    job->has_ended = true;
    if (!job->cancelled)
        job->waker.wake(job->waker.context);
    pthread_mutex_unlock(&media->lock);
}

static void unqueue(struct lane *lane, struct media_job *job)
{
    TAILQ_REMOVE(&lane->queue, job, in_queue);
    assert(TAILQ_FIRST(&lane->queue) != job); /* which the analyzer cannot see */
    job->lane = NULL;
}

static void *work(void *context)
{
    struct lane *lane = context;
    struct media *media = lane->media;
    pthread_mutex_lock(&media->lock);
    for (struct media_job *job; (job = TAILQ_FIRST(&lane->queue));) {
        unqueue(lane, job);
        job->holders++;
        pthread_mutex_unlock(&media->lock);
        run_job(job);
        media_job_release(job);
        pthread_mutex_lock(&media->lock);
    }
    lane->workers--;
    pthread_cond_broadcast(&media->changed);
    pthread_mutex_unlock(&media->lock);
    return NULL;
}

static bool enqueue(struct media_job *job, struct error *error)
{
    struct media *media = job->media;
    struct lane *lane = &media->lanes[has_any(job, is_download) ? LANE_DOWNLOADS
                                      : has_any(job, is_video)  ? LANE_VIDEOS
                                                                : LANE_OTHERS];
    pthread_mutex_lock(&media->lock);
    TAILQ_INSERT_TAIL(&lane->queue, job, in_queue);
    job->lane = lane;
    pthread_t thread;
    if (lane->workers < lane->max_workers && thread_start(&thread, work, lane, error)) {
        pthread_detach(thread);
        lane->workers++;
    }
    pthread_mutex_unlock(&media->lock);
    return !error->kind;
}

bool media_takes(const struct media *media, enum media_kind kind)
{
    return media && media->usual.senses->takes[kind] && media->limits[kind] > 0;
}

static bool check_part(const struct media *media, const struct media_part *part, int count,
                       struct error *error)
{
    const char *kind = media_kind_name(part->kind);
    if (media && count > media->limits[part->kind])
        return error_fail(
            error, ERROR_INVALID, "At most %d %s(s) may be provided in one prompt (%s)",
            media->limits[part->kind], kind,
            media->settings->language_only ? "--language-model-only" : "--limit-mm-per-prompt");
    if (!media || !media->usual.senses->takes[part->kind])
        return error_fail(error, ERROR_UNSUPPORTED, "%s input is not supported by this model",
                          kind);
    return part->source || error_fail(error, ERROR_MALFORMED, "it must have a string as its %s",
                                      part->is_base64 ? "data" : "url");
}

static bool check_parts(const struct media *media, const media_part_array *parts,
                        struct error *error)
{
    int counts[MEDIA_KINDS] = {0};
    for (size_t i = 0; i < parts->count; i++) {
        const struct media_part *part = &parts->items[i];
        if (!check_part(media, part, ++counts[part->kind], error)) {
            media_part_blame(part, error);
            return false;
        }
    }
    return true;
}

static bool read_request_options(struct item_options *options, const struct media *media,
                                 const struct fields *fields, struct error *error)
{
    *options = media->options;
    if (!media_options_read_io(options, fields->media_io_kwargs, error))
        errors_blame(error, "media_io_kwargs");
    else if (!media_options_read_processor(options, media->usual.senses,
                                           fields->mm_processor_kwargs, error))
        errors_blame(error, "mm_processor_kwargs");
    return !error->kind;
}

/* The options count only for a request that has media. */
static bool list_parts(const struct media *media, const struct fields *fields,
                       media_part_array *parts, struct item_options *options, struct error *error)
{
    media_part_list(fields->messages, parts);
    const bool has_media = parts->count > 0 || json_object_size(fields->multi_modal_data) > 0;
    return (!media || !has_media || read_request_options(options, media, fields, error)) &&
           media_part_list_beside(fields->multi_modal_data, options->with_sound, parts, error) &&
           check_parts(media, parts, error);
}

bool media_job_start(struct media_job **job, const struct api *api, const struct fields *fields,
                     struct waker waker, struct error *error)
{
    media_part_array parts = {0};
    struct item_options options = {0};
    if (!list_parts(api->media, fields, &parts, &options, error) || parts.count == 0) {
        array_free(&parts);
        return !error->kind;
    }

    for (size_t i = 0; i < parts.count; i++)
        json_incref(parts.items[i].source);
    *job = memory_alloc(1, sizeof **job);
    **job = (struct media_job){api->media, parts, options, .waker = waker, .holders = 1};
    return enqueue(*job, error);
}

bool media_job_has_ended(const struct media_job *job)
{
    return job->has_ended;
}

struct media_layout *media_job_layout(struct media_job *job, struct error *error)
{
    if (job->failure.kind)
        *error = job->failure;
    return job->failure.kind ? NULL : &job->layout;
}

void media_job_leave(struct media_job *job)
{
    pthread_mutex_lock(&job->media->lock);
    job->cancelled = true;
    if (job->lane)
        unqueue(job->lane, job);
    pthread_cond_broadcast(&job->media->changed);
    pthread_mutex_unlock(&job->media->lock);
    media_job_release(job);
}

struct media_job *media_job_hold(struct media_job *job)
{
    pthread_mutex_lock(&job->media->lock);
    job->holders++;
    pthread_mutex_unlock(&job->media->lock);
    return job;
}

void media_job_release(struct media_job *job)
{
    struct media *media = job->media;
    pthread_mutex_lock(&media->lock);
    const bool is_last = --job->holders == 0;
    if (is_last) {
        media->bytes -= job->bytes;
        pthread_cond_broadcast(&media->changed);
    }
    pthread_mutex_unlock(&media->lock);
    if (!is_last)
        return;
    drop_parts(job);
    layout_free(&job->layout);
    free(job);
}
