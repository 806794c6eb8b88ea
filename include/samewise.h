/* libsamewise: the samewise engine inside your own program. It takes the flags of `samewise serve`
 * and the JSON of its HTTP routes, and gives the same answers, with no socket.
 *
 *     struct samewise_error error;
 *     const char *flags[] = {"HuggingFaceTB/SmolLM2-135M-Instruct", "--max-model-len=512", NULL};
 *     struct samewise *model = samewise_open(flags, &error);
 *     char *answer = model ? samewise_ask(model, "/v1/completions", "{\"prompt\": \"Hi\"}", &error)
 *                          : NULL;
 *     puts(answer ? answer : error.message);
 *     free(answer);
 *     samewise_close(model);
 *
 * The library runs threads of its own, logs to standard error, and installs no signal handler. It
 * ends the process if the heap runs out. A child of fork() must not touch its parent's models.
 * Texts are UTF-8, and no call keeps a pointer to its arguments. */
#ifndef SAMEWISE_H
#define SAMEWISE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every call that takes one needs it, and fills it in, also on success. */
struct samewise_error {
    int status;         /* as in HTTP: 4xx for the caller's fault and 5xx for others; 0 for none */
    char message[1020]; /* one line that names the cause */
};

/* Such as "0.2.0". */
const char *samewise_version(void);

/* A model. Any thread may use it, and several at once. */
struct samewise;

/* Takes a model's folder or Hugging Face id, and flags, in a list that ends with NULL. They are
 * those of `samewise serve`, without the ones for HTTP and for KV transfers. Returns as soon as
 * they are checked, and loads the model meanwhile. NULL on failure. */
struct samewise *samewise_open(const char *const *arguments, struct samewise_error *error);

/* True once the model is loaded. Otherwise its load has failed or, with a status of 0, the time is
 * up or a signal has come; -1 waits through both. The calls below wait by themselves, and fail as
 * the load did. */
bool samewise_wait(struct samewise *model, int milliseconds, struct samewise_error *error);

/* Stops the threads and frees the memory, and gives up a load that is under way. No other call on
 * the model may be running, and its queues must be freed. Takes NULL too. */
void samewise_close(struct samewise *model);

/* Sends `body` to a route, and waits for the whole answer. Release that with free(). NULL on
 * failure. These routes take NULL as their body: /v1/models, /metrics and /reset_prefix_cache. */
char *samewise_ask(struct samewise *model, const char *route, const char *body,
                   struct samewise_error *error);

/* For many requests at once, and for streams. One thread at a time may use a queue; the requests of
 * all of a model's queues share its batches. */
struct samewise_queue;

/* NULL on failure. */
struct samewise_queue *samewise_queue_create(struct samewise *model, struct samewise_error *error);

/* Cancels the requests that are left. Takes NULL too. */
void samewise_queue_free(struct samewise_queue *queue);

/* Checks and tokenizes a request to a route that takes a body, and starts it. Returns its id, or 0
 * on failure. There is no limit on how many may wait. */
uint64_t samewise_submit(struct samewise_queue *queue, const char *route, const char *body,
                         struct samewise_error *error);

/* The request then gives no more events. Does nothing if it has ended. */
void samewise_cancel(struct samewise_queue *queue, uint64_t id);

/* Later releases may add members at the end. */
struct samewise_event {
    uint64_t id;
    const char *text; /* the answer or, for a stream, its next server-sent events; ends with NUL */
    size_t size;
    bool is_last;                /* of the request */
    struct samewise_error error; /* of a last event, if the request has failed */
};

/* The next event of any request, which is valid until the next take. NULL if the time is up (-1 is
 * no limit), a signal has come, or the queue has no requests. */
const struct samewise_event *samewise_take(struct samewise_queue *queue, int milliseconds);

#ifdef __cplusplus
}
#endif

#endif
