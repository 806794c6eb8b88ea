/* Settles a request's prompts, length and sampling by vLLM's rules. */
#include "api/request/task.h"

#include <float.h>
#include <math.h>

#include "api/errors.h"
#include "api/request/constraint.h"
#include "api/request/messages.h"
#include "api/request/replies.h"
#include "base/clock.h"
#include "base/machine.h"
#include "base/random.h"

static const double LOWEST_TEMPERATURE = 0.01;

static uint64_t choose_seed(const struct api *api, const struct fields *fields)
{
    if (fields->seed != RANDOM_SEED)
        return (uint64_t)fields->seed;
    if (api->settings.seed != RANDOM_SEED)
        return random_at(api->settings.seed,
                         fields->seed_key ? fields->seed_key : api->counters->unseeded_requests++);
    uint64_t seed;
    machine_random(&seed, sizeof seed);
    return seed;
}

static struct sampling sampling_of(const struct api *api, const struct fields *fields)
{
    const struct str mode = str_from(api->settings.logprobs_mode);
    return (struct sampling){
        .seed = choose_seed(api, fields),
        .temperature = fields->temperature > 0 ? fmax(fields->temperature, LOWEST_TEMPERATURE) : 0,
        .top_p = fmax(fields->top_p, FLT_MIN),
        .top_k = fields->top_k > 0 && fields->top_k <= INT32_MAX ? (int32_t)fields->top_k : 0,
        .min_p = (float)fields->min_p,
        .repetition_penalty = fmin(fmax(fields->repetition_penalty, FLT_MIN), FLT_MAX),
        .frequency_penalty = (float)fields->frequency_penalty,
        .presence_penalty = (float)fields->presence_penalty,
        .logprobs_mode = (str_starts_with(mode, STR("processed")) ? LOGPROBS_PROCESSED : 0) |
                         (str_ends_with(mode, STR("logits")) ? LOGPROBS_AS_LOGITS : 0),
    };
}

/* -1 stands for the whole vocabulary. */
static bool settle_logprobs(int *count, const struct api *api, const char *field, int64_t asked,
                            struct error *error)
{
    const int vocab_size = api->vocab_size;
    const int limit = api->settings.limits.max_logprobs;
    const long long wanted = asked == -1 ? vocab_size : asked;
    *count = asked == FIELD_UNSET ? NO_LOGPROBS : (int)MIN_OF(wanted, vocab_size);
    return limit == -1 || wanted <= limit ||
           field_fail(error, ERROR_INVALID, field, "may be at most %d (--max-logprobs), not %lld",
                      limit, wanted);
}

static bool settle_reports(struct task *task, const struct api *api, const struct fields *fields,
                           struct error *error)
{
    int64_t asked = fields->top_logprobs;
    if (task->is_chat)
        asked = !fields->chat_logprobs ? FIELD_UNSET : asked == FIELD_UNSET ? 0 : asked;

    /* A stream of events has no place for them. */
    const int64_t of_prompt =
        task->stream && !task->is_offline ? FIELD_UNSET : fields->prompt_logprobs;
    return settle_logprobs(&task->logprobs, api, task->is_chat ? "top_logprobs" : "logprobs", asked,
                           error) &&
           settle_logprobs(&task->prompt_logprobs, api, "prompt_logprobs", of_prompt, error);
}

/* Clients look for "maximum context length is N tokens" in these messages. */
static bool settle_length(struct prompt *prompt, const struct api *api, const struct fields *fields,
                          struct error *error)
{
    const bool is_chat = fields->endpoint == ENDPOINT_CHAT;
    const bool newer_name = fields->max_completion_tokens != FIELD_UNSET;
    const char *field = newer_name ? "max_completion_tokens" : "max_tokens";
    const long long asked = fields->max_tokens;
    const int context = engine_max_model_len(api->engine);
    const long long room = context - (long long)prompt->ids.count;

    if (prompt->ids.count == 0)
        return field_fail(error, ERROR_INVALID, prompt_field(fields), "%s",
                          is_chat ? "gives an empty prompt with this model's chat template"
                                  : "must not be empty");
    if (asked == 0 && (fields->endpoint != ENDPOINT_COMPLETIONS || !fields->echo))
        return field_fail(error, ERROR_INVALID, field, "must be at least 1, not 0");
    if (room < (asked != 0))
        return field_fail(error, ERROR_INVALID, prompt_field(fields),
                          "is too long. This model's maximum context length is %d tokens, and the "
                          "prompt has %zu tokens, which leaves no room for an answer.",
                          context, prompt->ids.count);
    if (asked > room && !fields->is_offline)
        return field_fail(error, ERROR_INVALID, field,
                          "is too large. This model's maximum context length is %d tokens, and the "
                          "prompt has %zu tokens, which leaves room for %lld, not %lld.",
                          context, prompt->ids.count, room, asked);

    const struct defaults *defaults = &api->defaults;
    const double usual = fields->is_offline ? INFINITY
                         : is_chat          ? defaults->max_new_tokens
                                            : COMPLETION_DEFAULT_TOKENS;
    const double most =
        fmin((double)room, defaults->caps_tokens ? defaults->max_new_tokens : INFINITY);
    prompt->max_tokens = (int)fmin(asked != FIELD_UNSET ? (double)asked : usual, most);
    return fields->min_tokens <= prompt->max_tokens ||
           field_fail(error, ERROR_INVALID, "min_tokens",
                      "must be at most the %d tokens that the answer may have, not %lld",
                      prompt->max_tokens, (long long)fields->min_tokens);
}

static bool settle_prompts(struct task *task, const struct api *api, const struct fields *fields,
                           struct error *error)
{
    const size_t count = prompt_count(fields);
    const int limit = api->settings.limits.max_choices;
    if (count * task->samples > (size_t)limit)
        return field_fail(error, ERROR_INVALID, task->samples > 1 ? "n" : "prompt",
                          "asks for %zu choices, and a request may have at most %d (--max-choices)",
                          count * task->samples, limit);

    for (size_t i = 0; i < count; i++) {
        array_push(&task->prompts, (struct prompt){0});
        struct prompt *prompt = &array_last(&task->prompts);
        const uint64_t seed = task->sampling.seed;
        prompt->seed = fields->seed == RANDOM_SEED ? random_at(seed, i) : seed;
        if (prompt_read(prompt, api, fields, i, error) && settle_length(prompt, api, fields, error))
            continue;
        if (count > 1)
            error_prefix(error, "At index %zu", i);
        return false;
    }
    return true;
}

int task_prompt_scores(const struct task *task)
{
    const bool echoes = task->echo && !task->is_chat;
    return MAX_OF(task->prompt_logprobs, echoes ? task->logprobs : NO_LOGPROBS);
}

size_t task_prompt_size(const struct task *task, const struct prompt *prompt)
{
    size_t entries = task->prompt_logprobs == NO_LOGPROBS ? 0 : task->prompt_logprobs + 1;
    if (task->echo && !task->is_chat && task->logprobs != NO_LOGPROBS)
        entries += task->logprobs + 1;
    const size_t each = entries * LOGPROB_SIZE + (task->return_token_ids ? TOKEN_SIZE : 0);
    return prompt->ids.count * each + prompt->echo.size;
}

/* All else in an answer takes the model time to make. These copies would take only memory. */
static bool check_copies(const struct task *task, const struct api *api, struct error *error)
{
    size_t size = 0;
    for (size_t i = 0; i < task->prompts.count; i++) {
        const struct prompt *prompt = &task->prompts.items[i];
        size += task->is_chat ? prompt->echo.size : task_prompt_size(task, prompt);
    }
    const size_t limit = api->settings.limits.max_repeated_size;
    return task->is_offline || size * (task->samples - 1) <= limit ||
           field_fail(error, ERROR_INVALID, "n",
                      "would repeat the prompt's text, ids or logprobs in over %zu bytes of the "
                      "answer (--max-repeated-size)",
                      limit);
}

static bool settle_transfer(struct task *task, const struct api *api, const struct fields *fields,
                            struct error *error)
{
    return transfer_params_read(&task->transfer, api, fields->kv_transfer_params, error) &&
           (!task->transfer.lends || !task->stream ||
            field_fail(error, ERROR_INVALID, "stream",
                       "must be false with `do_remote_decode`, since a stream has no place for "
                       "`kv_transfer_params`"));
}

bool task_prepare(struct task *task, const struct api *api, const struct fields *fields,
                  struct error *error)
{
    const bool force_usage = api->settings.force_usage;
    *task = (struct task){
        .samples = (int)fields->n,
        .priority = fields->priority,
        .arrived = clock_seconds(),
        .is_chat = fields->endpoint == ENDPOINT_CHAT,
        .is_offline = fields->is_offline,
        .stream = fields->stream,
        .echo = fields->echo,
        .include_usage = fields->include_usage || force_usage,
        .continuous_usage = (fields->include_usage && fields->continuous_usage) || force_usage,
        .skip_special_tokens = fields->skip_special_tokens,
        .include_stop = fields->include_stop,
        .include_reasoning = fields->include_reasoning,
        .has_named_tool = json_is_object(fields->tool_choice),
        .return_token_ids = fields->return_token_ids,
        .return_tokens_as_token_ids = fields->return_tokens_as_token_ids,
    };
    task->sampling = sampling_of(api, fields);
    if (!settle_transfer(task, api, fields, error) || !settle_reports(task, api, fields, error) ||
        !rules_read(&task->rules, api, fields, error) ||
        !settle_prompts(task, api, fields, error) || !check_copies(task, api, error) ||
        !constraint_settle(&task->rules.tokens, &task->prompts.items[0].style, api, fields, error))
        return false;

    if (fields->cache_salt)
        buffer_append(&task->cache_salt, str_from_json(fields->cache_salt));
    if (task->is_chat)
        buffer_append(&task->role, messages_answer_role(api, fields));
    replies_list_markers(&task_prompt(task, 0)->style, api->tokenizer, &task->markers);
    return true;
}

void task_free(struct task *task)
{
    for (size_t i = 0; i < task->prompts.count; i++)
        prompt_free(&task->prompts.items[i]);
    array_free(&task->prompts);
    rules_free(&task->rules);
    buffer_free(&task->cache_salt);
    buffer_free(&task->role);
    array_free(&task->markers);
}
