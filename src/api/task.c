/* Settles a request's prompt, length, sampling and stop strings by vLLM's rules. */
#include "api/task.h"

#include <float.h>
#include <math.h>
#include <sys/random.h>

#include "api/errors.h"
#include "api/prompt.h"

enum {
    COMPLETION_DEFAULT_TOKENS = 16
};

static const double LOWEST_TEMPERATURE = 0.01;

static bool settle_sampling(struct sampling *sampling, const struct fields *fields,
                            struct error *error)
{
    *sampling = (struct sampling){
        .temperature = fields->temperature > 0 ? fmax(fields->temperature, LOWEST_TEMPERATURE) : 0,
        .top_p = fmax(fields->top_p, FLT_MIN),
        .top_k = fields->top_k > 0 && fields->top_k <= INT32_MAX ? (int32_t)fields->top_k : 0,
        .seed = (uint64_t)fields->seed,
    };
    if (fields->seed == FIELD_UNSET && getentropy(&sampling->seed, sizeof sampling->seed) != 0)
        return error_fail(error, ERROR_SYSTEM, "the system gave no random seed");
    return true;
}

static bool settle_stops(struct task *task, const struct api *api, const json_t *stop,
                         struct error *error)
{
    const size_t count = json_is_array(stop) ? json_array_size(stop) : stop != NULL;
    if (count > MAX_STOP_STRINGS)
        return field_fail(error, ERROR_INVALID, "stop", "may hold at most %d strings, not %zu",
                          MAX_STOP_STRINGS, count);

    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(stop) ? json_array_get(stop, i) : stop;
        if (!json_is_string(item))
            return field_fail(error, ERROR_MALFORMED, "stop",
                              "must be a string or a list of strings");
        const struct str text = fields_text(item);
        if (text.size == 0 || text.size > MAX_STOP_STRING_SIZE)
            return field_fail(error, ERROR_INVALID, "stop",
                              "strings must have 1 to %d bytes, not %zu", MAX_STOP_STRING_SIZE,
                              text.size);
        array_push(&task->stops, arena_copy(&task->stop_storage, text));
    }
    return count == 0 || api_need_tokenizer(api, "stop", error);
}

/* Clients look for "maximum context length is N tokens" in these messages. */
static bool settle_length(struct task *task, const struct api *api, const struct fields *fields,
                          struct error *error)
{
    const bool newer_name = fields->max_completion_tokens != FIELD_UNSET;
    const char *field = newer_name ? "max_completion_tokens" : "max_tokens";
    const long long asked = newer_name ? fields->max_completion_tokens : fields->max_tokens;
    const int context = engine_max_model_len(api->engine);
    const long long room = context - (long long)task->prompt.count;

    if (task->prompt.count == 0)
        return field_fail(error, ERROR_INVALID, prompt_field(fields), "%s",
                          task->is_chat ? "gives an empty prompt with this model's chat template"
                                        : "must not be empty");
    if (asked == 0 && !task->echo)
        return field_fail(error, ERROR_INVALID, field, "must be at least 1, not 0");
    if (room < (asked != 0))
        return field_fail(error, ERROR_INVALID, prompt_field(fields),
                          "is too long. This model's maximum context length is %d tokens, and the "
                          "prompt has %zu tokens, which leaves no room for an answer.",
                          context, task->prompt.count);
    if (asked > room)
        return field_fail(error, ERROR_INVALID, field,
                          "is too large. This model's maximum context length is %d tokens, and the "
                          "prompt has %zu tokens, which leaves room for %lld, not %lld.",
                          context, task->prompt.count, room, asked);

    const double usual = task->is_chat ? api->defaults.max_new_tokens : COMPLETION_DEFAULT_TOKENS;
    task->max_tokens = asked != FIELD_UNSET ? (int)asked : (int)fmin(usual, (double)room);
    return true;
}

static int top_logprob_count(const struct fields *fields)
{
    if (fields->endpoint == ENDPOINT_CHAT)
        return fields->chat_logprobs ? (int)MAX_OF(fields->top_logprobs, 0) : NO_LOGPROBS;
    return fields->top_logprobs == FIELD_UNSET ? NO_LOGPROBS : (int)fields->top_logprobs;
}

bool task_prepare(struct task *task, const struct api *api, const struct fields *fields,
                  struct error *error)
{
    *task = (struct task){
        .ignore_eos = fields->ignore_eos,
        .is_chat = fields->endpoint == ENDPOINT_CHAT,
        .stream = fields->stream,
        .include_usage = fields->include_usage,
        .skip_special_tokens = fields->skip_special_tokens,
        .echo = fields->echo,
        .logprobs = top_logprob_count(fields),
        .return_token_ids = fields->return_token_ids,
        .return_tokens_as_token_ids = fields->return_tokens_as_token_ids,
    };
    if (!settle_sampling(&task->sampling, fields, error) ||
        !settle_stops(task, api, fields->stop, error) ||
        !prompt_encode(api, fields, &task->prompt, error) ||
        !settle_length(task, api, fields, error))
        return false;

    if (task->echo)
        prompt_echo(api, fields, &task->prompt, &task->echo_text);
    return true;
}

void task_free(struct task *task)
{
    array_free(&task->prompt);
    array_free(&task->stops);
    arena_free(&task->stop_storage);
    buffer_free(&task->echo_text);
}
