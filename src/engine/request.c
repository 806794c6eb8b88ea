/* Checks a request's ids and lengths against the model. */
#include "engine/request.h"

#include "engine/adapter.h"

static bool check_ids(int vocab_size, const int32_t *ids, size_t count, const char *field,
                      struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= 0 && ids[i] < vocab_size)
            continue;
        error_set(error, ERROR_INVALID, "%s: token id %d is out of vocabulary, which is 0 to %d",
                  field, ids[i], vocab_size - 1);
        error_name_field(error, field);
        return false;
    }
    return true;
}

static bool check_rules(int vocab_size, const struct token_rules *rules, struct error *error)
{
    bool ok = check_ids(vocab_size, rules->allowed.items, rules->allowed.count, "allowed_token_ids",
                        error) &&
              check_ids(vocab_size, rules->too_early.items, rules->too_early.count,
                        "stop_token_ids", error);
    for (size_t i = 0; ok && i < rules->biases.count; i++)
        ok = check_ids(vocab_size, &rules->biases.items[i].token, 1, "logit_bias", error);
    for (size_t i = 0; ok && i < rules->bad_words.count; i++) {
        const int_array *word = &rules->bad_words.items[i];
        ok = check_ids(vocab_size, word->items, word->count, "bad_words", error);
    }
    return ok;
}

static bool check_inputs(const struct engine *engine, const struct engine_request *request,
                         int vocab_size, struct error *error)
{
    const struct engine_task task = engine_task(engine);
    if (task.needs_adapter && !request->adapter) {
        error_name_field(error, "model");
        return error_fail(
            error, ERROR_INVALID,
            "The model has no classifier of its own, so `model` must name an adapter.");
    }

    for (int i = 0; i < MAX_OF(request->samples, 1); i++) {
        const struct engine_input *input = &request->inputs[i];
        if (input->length <= input->unpooled || input->length > engine_max_model_len(engine))
            return error_fail(error, ERROR_INVALID, "input %d must have %d to %d tokens, not %d", i,
                              input->unpooled + 1, engine_max_model_len(engine), input->length);
        if (!check_ids(vocab_size, input->ids, input->length, "input", error) ||
            (input->types &&
             !check_ids(task.token_types, input->types, input->length, "token_type_ids", error)))
            return false;
    }
    return true;
}

bool request_check(const struct engine *engine, const struct engine_request *request,
                   struct error *error)
{
    const struct pooler *pooler = engine_task(engine).pooler;
    if ((pooler->task == TASK_GENERATE) == (request->inputs != NULL))
        return error_fail(error, ERROR_UNSUPPORTED, "The model is loaded for the task %s.",
                          pooler_task_name(pooler->task));
    int vocab_size = request->adapter ? request->adapter->vocab_size : engine_vocab_size(engine);
    if (request->inputs)
        return check_inputs(engine, request, vocab_size, error);

    int context = engine_max_model_len(engine);
    if (request->prompt_length == 0) {
        error_set(error, ERROR_INVALID, "The prompt cannot be empty");
        error_name_field(error, "prompt");
        return false;
    }
    if (request->max_tokens > context - request->prompt_length) {
        error_set(error, ERROR_INVALID,
                  "This model's maximum context length is %d tokens, but the prompt has %d and "
                  "max_tokens asks for %d more",
                  context, request->prompt_length, request->max_tokens);
        error_name_field(error, request->prompt_length >= context ? "prompt" : "max_tokens");
        return false;
    }

    return check_ids(vocab_size, request->prompt, request->prompt_length, "prompt", error) &&
           check_ids(vocab_size, request->stop_tokens, request->stop_token_count, "stop_token_ids",
                     error) &&
           (!request->rules || check_rules(vocab_size, request->rules, error));
}

bool request_stops_at(const struct engine_request *request, int32_t token)
{
    for (int i = 0; i < request->stop_token_count; i++) {
        if (request->stop_tokens[i] == token)
            return true;
    }
    return false;
}
