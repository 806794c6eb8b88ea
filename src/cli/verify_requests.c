/* Prompts are token ids, so that they suit any vocabulary and have known lengths. Requests take the
 * path of a client's, from JSON to JSON. */
#include "cli/verify_requests.h"

#include "api/call_pool.h"
#include "base/random.h"

enum {
    ALTERNATIVES = 3,
    STRANGERS = 5,
    LONG_STEM = 1, /* seeds the prompts that begin alike */
};

static const struct recipe {
    const char *name;
    int length, output_length;
    const char *sampling;
    int shared; /* so many of its first tokens come from LONG_STEM */
    bool is_brief, for_adapters;
    bool has_two_tokens; /* in its prompt and its answer, so that n-grams of any model recur */
} recipes[] = {
    {"the brief prompt", 2, 2, "{\"temperature\": 0}", .is_brief = true},
    {"the prompt of one token", 1, 20, "{\"temperature\": 1}"},
    {"the short prompt", 14, 22, "{\"temperature\": 0.7, \"top_k\": 40}", .for_adapters = true},
    {"the prompt that repeats", 24, 18, "{\"temperature\": 0}", .has_two_tokens = true},
    {"the prompt that shares a prefix", 75, 24,
     "{\"temperature\": 1.2, \"top_p\": 0.8, \"min_p\": 0.02, \"repetition_penalty\": 1.3}",
     .shared = 70, .for_adapters = true},

    /* Attention works in spans of 256 keys. */
    {"the long prompt", VERIFY_LONGEST_SEQUENCE - 16, 16, "{\"temperature\": 0}",
     .shared = VERIFY_LONGEST_SEQUENCE},
};

static bool generates(const struct api *api)
{
    return engine_task(api->engine).pooler->task == TASK_GENERATE;
}

/* An adapter's vocabulary may be smaller than the model's. */
static json_t *draw_id(const struct api *api, uint64_t stream, uint64_t index)
{
    return json_integer((json_int_t)(random_at(stream, index) % MAX_OF(api->vocab_size / 2, 1)));
}

static json_t *draw_prompt(const struct api *api, const struct recipe *recipe, int length, int seed)
{
    json_t *prompt = json_array();
    for (int i = 0; i < length; i++) {
        const uint64_t index = recipe->has_two_tokens ? random_at(seed, i) % 2 : (uint64_t)i;
        json_array_append_new(prompt, draw_id(api, i < recipe->shared ? LONG_STEM : seed, index));
    }
    return prompt;
}

static json_t *make_body(const struct api *api, const struct recipe *recipe, int seed)
{
    const int context = engine_max_model_len(api->engine);
    if (!generates(api))
        return json_pack("{s:o}", "input",
                         draw_prompt(api, recipe, MIN_OF(recipe->length, context), seed));

    const int outputs = MIN_OF(recipe->output_length, context / 2);
    json_t *prompt = draw_prompt(api, recipe, MIN_OF(recipe->length, context - outputs), seed);
    json_t *body = json_pack("{s:o, s:i, s:i, s:b, s:i, s:b}", "prompt", prompt, "max_tokens",
                             outputs, "seed", seed, "ignore_eos", true, "logprobs", ALTERNATIVES,
                             "return_tokens_as_token_ids", true);
    json_object_update_new(body, json_loads(recipe->sampling, 0, NULL));
    if (recipe->has_two_tokens)
        json_object_set_new(body, "allowed_token_ids",
                            json_pack("[o, o]", draw_id(api, seed, 0), draw_id(api, seed, 1)));
    return body;
}

static struct verify_request *add(struct verify_requests *requests, const struct api *api,
                                  const struct recipe *recipe, int seed, const char *adapter)
{
    struct verify_request *request = &requests->items[requests->count++];
    *request = (struct verify_request){recipe->name, adapter, .is_brief = recipe->is_brief,
                                       .body = make_body(api, recipe, seed)};
    if (adapter)
        json_object_set_new(request->body, "model", json_string(adapter));
    return request;
}

struct verify_requests verify_requests_create(const struct api *api,
                                              const struct lora_options *adapters)
{
    const size_t most = COUNT_OF(recipes) * (1 + adapters->module_count) + STRANGERS;
    struct verify_requests requests = {memory_alloc(most, sizeof *requests.items)};

    /* Where the classifier comes with an adapter, the first stands in for the model. */
    const bool borrows_head = engine_task(api->engine).needs_adapter && adapters->module_count > 0;
    const char *usual = borrows_head ? adapters->modules[0].name : NULL;

    for (int i = 0; i < (int)COUNT_OF(recipes); i++) {
        const int seed = LONG_STEM + 1 + i;
        const struct verify_request *plain = add(&requests, api, &recipes[i], seed, usual);
        for (int j = borrows_head; recipes[i].for_adapters && j < adapters->module_count; j++)
            add(&requests, api, &recipes[i], seed, adapters->modules[j].name)->plain = plain;

        if (i < STRANGERS) {
            const struct recipe stranger = {"a stranger", 3 + 4 * i, 25 - 3 * i, "{}"};
            add(&requests, api, &stranger, 100 + i, usual)->is_stranger = true;
        }
    }
    return requests;
}

void verify_requests_free(struct verify_requests *requests)
{
    for (int i = 0; i < requests->count; i++) {
        json_decref(requests->items[i].body);
        verify_answer_free(&requests->items[i].reference);
    }
    free(requests->items);
}

static bool start(struct call_pool *pool, const struct api *api, const struct verify_call *call,
                  int index, struct error *error)
{
    json_t *body = json_copy(call->request->body), *tag = json_integer(index);
    if (call->changes)
        json_object_update(body, call->changes);
    char *text = json_dumps(body, JSON_COMPACT);
    const struct call_request request = {generates(api) ? ENDPOINT_COMPLETIONS : ENDPOINT_POOLING,
                                         str_from(text)};
    const bool ok = call_pool_start(pool, request, tag, error) != 0;
    free(text);
    json_decref(body);
    json_decref(tag);
    return ok;
}

/* `bodies` has one for each call. */
static bool collect(struct call_pool *pool, struct buffer *bodies, struct error *error)
{
    while (!call_pool_is_empty(pool)) {
        const struct call_result *result = call_pool_take(pool);
        if (!result)
            call_pool_wait(pool, -1);
        else if (result->error.kind)
            return error_fail(error, result->error.kind, "%s", result->error.message);
        else
            buffer_append(&bodies[json_integer_value(result->tag)], result->answer);
    }
    return true;
}

bool verify_serve(const struct api *api, struct verify_call *calls, int count, struct error *error)
{
    struct call_pool *pool = call_pool_create(api, &(struct engine_options){0}, error);
    if (!pool)
        return false;
    call_pool_allow_streams(pool);

    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = start(pool, api, &calls[i], i, error);
    struct buffer *bodies = memory_alloc(count, sizeof *bodies);
    ok = ok && collect(pool, bodies, error);
    call_pool_free(pool);

    for (int i = 0; i < count; i++) {
        ok = ok && verify_answer_read(&calls[i].answer, buffer_str(&bodies[i]), error);
        buffer_free(&bodies[i]);
    }
    free(bodies);
    return ok;
}
