/* `samewise verify`: serves the same requests in many ways, and prints whether each way gave the
 * bits of the first. */
#include "base/clock.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/verify_ways.h"
#include "cluster/launcher.h"
#include "flags/engine_flags.h"
#include "flags/environment.h"
#include "flags/lora_flags.h"

#define ROW_START "%-26s %-10s "
#define ROW ROW_START "%-26s %s\n"
#define KERNELS_VARIABLE "SAMEWISE_KERNELS"

/* A small model may finish one request before the next has arrived. A way that has not shown itself
 * is tried again for so long. */
static const double patience_seconds = 3;

enum result {
    RESULT_REFERENCE,
    RESULT_IDENTICAL,
    RESULT_SKIPPED,
    RESULT_DIFFERENT,
    RESULT_FAILED,
    RESULTS,
};

struct verification {
    struct verify_model model;
    struct verify_requests requests;
    struct api *api; /* the one copy of the model, or NULL */
    struct verify_setup setup;
    bool is_usual; /* that copy has the model's own options */

    bool has_reference;
    int counts[RESULTS];
    struct buffer differences;
    struct arena arena;
};

struct row {
    struct buffer compared, proof;
};

typedef ARRAY(struct verify_call) call_array;

static void unload(struct verification *all)
{
    if (all->api)
        api_free(all->api);
    all->api = NULL;
    json_decref(all->setup.transfer.config);
    all->setup = (struct verify_setup){all->model.options};
}

static bool load(struct verification *all, const struct verify_way *way, struct error *error)
{
    const bool is_usual = !way->configure && !way->kernels;
    if (all->api && all->is_usual && is_usual)
        return true;

    unload(all);
    all->is_usual = is_usual;
    if (way->kernels) /* It stays set, since these ways come last. */
        setenv(KERNELS_VARIABLE, way->kernels, 1);
    if (!way->configure || way->configure(&all->setup, &all->model, error))
        all->api = api_create(&all->setup.options, error);
    return all->api != NULL;
}

static call_array choose_calls(const struct verify_requests *requests, const struct verify_way *way)
{
    call_array calls = {0};
    for (int i = 0; i < requests->count; i++) {
        struct verify_request *request =
            &requests->items[way->reversed ? requests->count - 1 - i : i];
        const bool is_chosen[] = {
            [CHOOSE_USUAL] = !request->is_stranger,
            [CHOOSE_ALL] = true,
            [CHOOSE_BRIEF] = request->is_brief,
            [CHOOSE_PLAIN] = !request->is_stranger && !request->adapter,
        };
        json_t *changes = NULL;
        if (is_chosen[way->choice] && way->streamed)
            changes = json_pack("{s:b}", "stream", true);
        if (is_chosen[way->choice])
            array_push(&calls, (struct verify_call){request, changes});
    }
    return calls;
}

static void free_calls(call_array *calls)
{
    for (size_t i = 0; i < calls->count; i++) {
        json_decref(calls->items[i].changes);
        verify_answer_free(&calls->items[i].answer);
    }
    array_free(calls);
}

/* Does as a router would: has each prompt read, and gives its call the lease to pull it by. */
static bool prefill(const struct api *api, call_array *calls, struct error *error)
{
    for (size_t i = 0; i < calls->count; i++)
        calls->items[i].changes = json_pack("{s:i, s:{s:b}}", "max_tokens", 1, "kv_transfer_params",
                                            "do_remote_decode", true);
    if (!verify_serve(api, calls->items, (int)calls->count, error))
        return false;

    for (struct verify_call *call = calls->items; call < calls->items + calls->count; call++) {
        json_decref(call->changes);
        call->changes = json_pack("{s:O?}", "kv_transfer_params", call->answer.lease);
        verify_answer_free(&call->answer);
    }
    return true;
}

static bool serve(const struct api *api, const struct verify_way *way, call_array *calls,
                  struct error *error)
{
    if (way->prefills_apart && !prefill(api, calls, error))
        return false;
    const int together = way->one_by_one ? 1 : (int)calls->count;
    for (size_t first = 0; first < calls->count; first += together) {
        if (!way->keeps_cache)
            engine_reset_prefix_cache(api->engine);
        if (!verify_serve(api, &calls->items[first], together, error))
            return false;
    }
    return true;
}

static void describe_compared(const call_array *calls, struct buffer *out)
{
    size_t answers = 0, tokens = 0, numbers = 0;
    for (const struct verify_call *call = calls->items; call < calls->items + calls->count;
         call++) {
        if (call->request->is_stranger)
            continue;
        answers++;
        tokens += call->answer.tokens;
        numbers += call->answer.numbers.count;
    }
    if (tokens > 0)
        buffer_format(out, "%zu tokens, %zu logprobs", tokens, numbers);
    else
        buffer_format(out, "%zu input%s, %zu values", answers, answers == 1 ? "" : "s", numbers);
}

/* Notes the way's first difference, if it has one. */
static bool differs(struct verification *all, const struct verify_way *way, const call_array *calls)
{
    struct buffer where = {0};
    for (size_t i = 0; i < calls->count && where.size == 0; i++) {
        const struct verify_request *request = calls->items[i].request;
        if (request->is_stranger ||
            !verify_answer_differs(&request->reference, &calls->items[i].answer, &where))
            continue;
        char *line = arena_format(&all->arena, "%s: for %s%s%s, %s", way->name, request->name,
                                  request->adapter ? " with the adapter " : "",
                                  request->adapter ? request->adapter : "", where.data);
        str_make_printable(line);
        buffer_format(&all->differences, "%s\n", line);
    }
    const bool found = where.size > 0;
    buffer_free(&where);
    return found;
}

static void keep_as_reference(struct verification *all, call_array *calls)
{
    for (size_t i = 0; i < calls->count; i++) {
        calls->items[i].request->reference = calls->items[i].answer;
        calls->items[i].answer = (struct verify_answer){0};
    }
    all->has_reference = true;
}

/* RESULT_SKIPPED means that the answers were equal, but the counters did not show the way. */
static enum result run_round(struct verification *all, const struct verify_way *way,
                             struct row *row, struct error *error)
{
    call_array calls = choose_calls(&all->requests, way);
    struct verify_round round = {&all->model,      &all->setup,
                                 all->api,         calls.items,
                                 (int)calls.count, .before = engine_stats(all->api->engine)};
    enum result result = RESULT_FAILED;
    if (serve(all->api, way, &calls, error)) {
        round.after = engine_stats(all->api->engine);
        describe_compared(&calls, &row->compared);
        result = way->prove(&round, &row->proof) ? RESULT_IDENTICAL : RESULT_SKIPPED;
        if (!all->has_reference) {
            keep_as_reference(all, &calls);
            result = RESULT_REFERENCE;
        } else if (differs(all, way, &calls)) {
            result = RESULT_DIFFERENT;
        }
    }
    free_calls(&calls);
    return result;
}

/* Unless the way was served and shown, the error says why not. */
static enum result run_way(struct verification *all, const struct verify_way *way, struct row *row,
                           struct error *error)
{
    const char *obstacle = verify_way_obstacle(way, &all->model);
    if (obstacle)
        error_set(error, ERROR_UNSUPPORTED, "%s", obstacle);
    if (obstacle || !load(all, way, error))
        return RESULT_SKIPPED;

    for (const double deadline = clock_seconds() + patience_seconds;;) {
        buffer_truncate(&row->compared, 0);
        buffer_truncate(&row->proof, 0);
        const enum result result = run_round(all, way, row, error);
        if (result != RESULT_SKIPPED)
            return result;
        if (clock_seconds() > deadline)
            break;
    }
    error_set(error, ERROR_UNSUPPORTED, "it did not come about: %s", row->proof.data);
    return RESULT_SKIPPED;
}

static void print_way(struct verification *all, const struct verify_way *way)
{
    static const char *const words[RESULTS] = {"reference", "identical", "skipped", "DIFFERENT",
                                               "FAILED"};
    struct row row = {0};
    struct error error = {0};
    const enum result result = run_way(all, way, &row, &error);
    all->counts[result]++;
    if (error.kind)
        printf(ROW_START "%s\n", way->name, words[result], error.message);
    else
        printf(ROW, way->name, words[result], row.compared.data, row.proof.data);
    fflush(stdout);
    buffer_free(&row.compared);
    buffer_free(&row.proof);
}

static void learn_model(struct verification *all)
{
    struct engine *engine = all->api->engine;
    const struct engine_task task = engine_task(engine);
    struct verify_model *model = &all->model;
    model->generates = task.pooler->task == TASK_GENERATE;
    model->has_cache = !task.bidirectional;
    model->needs_adapter = task.needs_adapter;
    model->is_on_gpu = engine_is_on_gpu(engine);
    model->has_ranks = engine_has_ranks(engine);
    model->block_size = engine_stats(engine).block_size;
    model->description = arena_copy(&all->arena, str_from(engine_description(engine))).data;

    /* The promise holds on one kind of device, so no later load may fall back to another. */
    model->options.engine.device = model->is_on_gpu ? "cuda" : "cpu";
    all->requests = verify_requests_create(all->api, &model->options.lora);
}

static bool print_verdict(const struct verification *all)
{
    const int *counts = all->counts;
    if (counts[RESULT_DIFFERENT] > 0)
        printf("\nThe first difference of each way:\n%s", all->differences.data);

    const bool ok = counts[RESULT_DIFFERENT] + counts[RESULT_FAILED] == 0;
    if (ok)
        printf("\nSame bits in %d ways; %d skipped.\n", counts[RESULT_IDENTICAL],
               counts[RESULT_SKIPPED]);
    else
        printf("\nNOT verified: %d different, %d failed, %d identical, %d skipped.\n",
               counts[RESULT_DIFFERENT], counts[RESULT_FAILED], counts[RESULT_IDENTICAL],
               counts[RESULT_SKIPPED]);
    return ok;
}

static bool verify(struct verification *all, struct error *error)
{
    verify_way_array ways = verify_ways_list(&all->arena);
    const bool is_loaded = load(all, &ways.items[0], error);
    if (is_loaded) {
        learn_model(all);
        log_set_level(LOG_ERROR); /* Every further load would say the same. */
        printf("\n" ROW, "Way", "Result", "Compared", "Proof");
        for (size_t i = 0; i < ways.count && (i == 0 || all->has_reference); i++)
            print_way(all, &ways.items[i]);
    }
    array_free(&ways);
    return is_loaded && print_verdict(all);
}

int command_verify(int argc, char **argv)
{
    struct verification all = {.model.options.settings = api_default_settings};
    struct api_options *options = &all.model.options;
    struct lora_flags lora = {0};
    const struct flag_group groups[] = {
        ENGINE_FLAG_GROUPS(options),
        {"Adapters", lora_flags, &lora},
        {0},
    };
    const struct command_line command = {
        .name = "verify",
        .summary = "Serves the same requests in many ways, and compares the bits of their answers.",
        .groups = groups,
        .model = &options->model,
    };
    flags_parse_or_exit(&command, argc, argv);

    /* These two are ways of their own. */
    all.model.speculative = options->speculative;
    options->speculative = (struct speculative_config){0};
    options->engine.disable_prefix_caching = false;

    struct error error = {0};
    if (launcher_is_the_users())
        error_set(&error, ERROR_UNSUPPORTED, "verify starts its own ranks; run it without mpirun");
    const bool ok = !error.kind && lora_flags_apply(&lora, options, &error) &&
                    environment_apply(options, &error) && verify(&all, &error);
    if (error.kind)
        log_error("%s", error.message);

    unload(&all);
    verify_requests_free(&all.requests);
    buffer_free(&all.differences);
    arena_free(&all.arena);
    lora_flags_free(&lora);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
