/* Parses a command line. The parts are a --config file, and the other arguments, one on a line. */
#include "flags/engine_flags.h"
#include "flags/lora_flags.h"
#include "flags/transfer_flags.h"
#include "fuzz/fuzz.h"

typedef ARRAY(char *) argument_list;

struct options {
    struct api_options api;
    struct lora_flags lora;
    struct transfer_flags transfer;
};

static void split_lines(struct str text, argument_list *arguments, struct arena *arena)
{
    char *rest = arena_format(arena, "%.*s", STR_ARGS(text));
    while (text.size > 0 && rest)
        array_push(arguments, strsep(&rest, "\n"));
}

static bool apply(struct options *options, struct error *error)
{
    struct api_options *api = &options->api;
    const char *revision = NULL;
    assert(api->model);
    return lora_flags_apply(&options->lora, api, error) &&
           transfer_flags_apply(&options->transfer, api, error) &&
           speculative_config_read(&api->speculative, &api->engine.speculation, &revision, error);
}

void fuzz_one(struct str input)
{
    const struct str config = fuzz_next_part(&input);
    if (str_find(input, STR("/")) != STR_NOT_FOUND) /* It could name any file as its --config. */
        return;

    struct flag_storage storage = {0};
    argument_list arguments = {0};
    split_lines(input, &arguments, &storage.arena);
    if (config.size > 0)
        array_push(&arguments,
                   arena_format(&storage.arena, "--config=%s", fuzz_write("serve.yaml", config)));
    const int count = (int)arguments.count;
    array_push(&arguments, NULL);

    struct options options = {.api.settings = api_default_settings};
    const struct flag_group groups[] = {
        ENGINE_FLAG_GROUPS(&options.api),
        {"Adapters", lora_flags, &options.lora},
        {"Transfers", transfer_flags, &options.transfer},
        {0},
    };
    const struct command_line command = {.groups = groups, .model = &options.api.model};
    struct error error = {0};
    fuzz_outcome(flags_parse(&command, count, arguments.items, &storage, &error) &&
                     apply(&options, &error),
                 &error);

    lora_flags_free(&options.lora);
    array_free(&arguments);
    flags_free_storage(&storage);
}
