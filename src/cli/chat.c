/* `samewise chat`: a conversation in the terminal. Each turn is a chat request to the api layer, so
 * it gets the answer that the server would give. */
#include "api/lora/lora.h"
#include "api/media/media.h"
#include "api/vector/task.h"
#include "base/log.h"
#include "cli/attachments.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "flags/engine_flags.h"
#include "flags/environment.h"
#include "flags/lora_flags.h"

struct chat_options {
    const char *system_prompt;
    double temperature; /* negative for the default */
    struct text_list attachments;
    struct lora_module adapter;
    struct api_options api;
};

#define OPTION(member) FLAG_FIELD(struct chat_options, member)

static const struct flag chat_flags[] = {
    {"system-prompt", OPTION(system_prompt), .help = "Instructions that open the conversation"},
    {"temperature", OPTION(temperature), .max = 2, .default_text = "the model's",
     .help = "How freely tokens are drawn; 0 always takes the most likely"},
    {"attach", OPTION(attachments), .value_name = "FILE",
     .help = "Images, sounds or videos to send with the first message"},
    {"lora-path", OPTION(adapter.path), .value_name = "ADAPTER",
     .help = "Talk to this LoRA adapter of the model: a folder or a Hugging Face id"},
    LORA_DTYPE_FLAG(OPTION(api.engine.lora_dtype)),
    {0},
};

struct chat {
    const struct api *api;
    struct terminal *terminal;
    json_t *request, *messages; /* the request owns its messages */
    size_t opening_count;       /* the messages that /clear keeps */
    json_t *attached;           /* parts for the next message */
};

static bool add_message(struct chat *chat, const char *role, struct str text, struct error *error)
{
    json_t *message = json_pack("{s:s, s:s%}", "role", role, "content", text.data, text.size);
    if (!message)
        return error_fail(error, ERROR_MALFORMED, "The %s message is not UTF-8 text.", role);
    json_array_append_new(chat->messages, message);
    return true;
}

static void keep_messages(struct chat *chat, size_t count)
{
    while (json_array_size(chat->messages) > count)
        json_array_remove(chat->messages, json_array_size(chat->messages) - 1);
}

/* Prints the answer as it comes, until its end or Ctrl-C. */
static bool follow_answer(struct chat *chat, struct generation *generation, struct buffer *answer,
                          struct error *error)
{
    struct progress progress = {0};
    while (!generation_ended(generation, error) && terminal_wait(chat->terminal)) {
        while (generation_take(generation, &progress)) {
            terminal_print(chat->terminal, buffer_str(&progress.text));
            buffer_append(answer, buffer_str(&progress.text));
        }
    }

    terminal_print(chat->terminal,
                   terminal_is_interactive(chat->terminal) ? STR("\n\n") : STR("\n"));
    if (progress.finish == FINISH_LENGTH)
        fputs("The answer was cut off at the model's limit of length.\n", stderr);
    progress_free(&progress);
    return error->kind == ERROR_NONE;
}

static bool add_question(struct chat *chat, struct str line, struct error *error)
{
    if (!add_message(chat, "user", line, error))
        return false;
    if (json_array_size(chat->attached) == 0)
        return true;
    json_t *message = json_array_get(chat->messages, json_array_size(chat->messages) - 1);
    json_t *parts = json_copy(chat->attached);
    json_array_append(parts, json_object_get(message, "content"));
    json_object_set_new(message, "content", parts);
    return true;
}

static bool read_media(const struct chat *chat, struct fields *fields, struct error *error)
{
    const struct waker waker = {terminal_wake, chat->terminal};
    if (!media_job_start(&fields->media, chat->api, fields, waker, error))
        return false;
    while (fields->media && !media_job_has_ended(fields->media)) {
        if (!terminal_wait(chat->terminal))
            return error_fail(error, ERROR_INVALID, "The message was not sent.");
    }
    return !fields->media || media_job_layout(fields->media, error);
}

static bool prepare(const struct chat *chat, struct task *task, struct error *error)
{
    struct fields fields;
    struct error cause = {0};
    const bool ok = fields_read(&fields, chat->api, ENDPOINT_CHAT, chat->request, &cause) &&
                    read_media(chat, &fields, &cause) &&
                    task_prepare(task, chat->api, &fields, &cause);
    if (fields.media)
        media_job_leave(fields.media);
    if (ok)
        return true;

    const int context = engine_max_model_len(chat->api->engine);
    const size_t length = task->prompts.count > 0 ? task->prompts.items[0].ids.count : 0;
    if (length < (size_t)context)
        return error_fail(error, cause.kind, "%s", cause.message);
    return error_fail(error, ERROR_TOO_LARGE,
                      "With that message the conversation has %zu tokens, too many for the model's "
                      "context of %d. Send a shorter one, or /clear to start again.",
                      length, context);
}

static bool take_turn(struct chat *chat, struct str line, struct error *error)
{
    struct task task = {0};
    struct generation *generation = NULL;
    const struct waker waker = {terminal_wake, chat->terminal};
    if (add_question(chat, line, error) && prepare(chat, &task, error))
        generation = generation_start(chat->api, &task, waker, error);
    json_array_clear(chat->attached);
    task_free(&task);
    if (!generation)
        return false;

    struct buffer answer = {0};
    const bool ok = follow_answer(chat, generation, &answer, error) &&
                    add_message(chat, "assistant", buffer_str(&answer), error);
    generation_free(generation);
    buffer_free(&answer);
    return ok;
}

static bool obey(struct chat *chat, struct str line, struct error *error)
{
    if (str_equal(line, STR("/clear"))) {
        keep_messages(chat, chat->opening_count);
        json_array_clear(chat->attached);
        return true;
    }
    const struct str attach = STR("/attach");
    if (str_equal(line, attach) || str_starts_with(line, STR("/attach ")))
        return attachments_add_typed(chat->attached, str_slice(line, attach.size, line.size),
                                     error);
    return take_turn(chat, line, error);
}

/* A person can try again after a turn that failed. A script's later lines would make no sense. */
static bool converse(struct chat *chat, struct error *error)
{
    const bool interactive = terminal_is_interactive(chat->terminal);
    if (interactive)
        fprintf(stderr, "Ctrl-C stops an answer, /clear starts again, and Ctrl-D leaves.%s\n\n",
                chat->api->media ? "\n/attach FILE sends a file with the next message." : "");

    for (struct str line; terminal_read(chat->terminal, &line);) {
        const size_t count = json_array_size(chat->messages);
        if (!obey(chat, line, error)) {
            if (!interactive || !engine_check(chat->api->engine, error))
                return false;
            fprintf(stderr, "%s\n\n", error->message);
            *error = (struct error){0};
            keep_messages(chat, count);
        }
    }
    return true;
}

static bool run_chat(const struct api *api, const struct chat_options *options, struct error *error)
{
    if (!api_need_tokenizer(api, "messages", error))
        return false;
    if (!chat_template_exists(api->template))
        return error_fail(error, ERROR_UNSUPPORTED,
                          "%s has no chat template: choose a model that is tuned for chat, or give "
                          "--chat-template",
                          api->model);

    struct chat chat = {.api = api, .messages = json_array(), .attached = json_array()};
    chat.request = json_pack("{s:o, s:b}", "messages", chat.messages, "stream", true);
    if (options->temperature >= 0)
        json_object_set_new(chat.request, "temperature", json_real(options->temperature));

    bool ok = !options->system_prompt ||
              add_message(&chat, "system", str_from(options->system_prompt), error);
    for (int i = 0; ok && i < options->attachments.count; i++)
        ok = attachments_add(chat.attached, options->attachments.items[i], error);
    if (ok) {
        chat.opening_count = json_array_size(chat.messages);
        chat.terminal = terminal_open();
        ok = converse(&chat, error);
        terminal_close(chat.terminal);
    }
    json_decref(chat.attached);
    json_decref(chat.request);
    return ok;
}

static bool choose_and_chat(const struct api *model, const struct chat_options *options,
                            struct error *error)
{
    if (!vector_task_check_endpoint(model, ENDPOINT_CHAT, error))
        return false;
    if (!model->lora)
        return run_chat(model, options, error);
    struct lora_claim *claim =
        lora_claim(model->lora, str_from(options->adapter.name), (struct waker){0});
    const struct api *api = lora_claim_api(claim, error);
    const bool ok = api && run_chat(api, options, error);
    lora_claim_free(claim);
    return ok;
}

int command_chat(int argc, char **argv)
{
    struct chat_options options = {.temperature = -1, .api = {.settings = api_default_settings}};
    const struct flag_group groups[] = {
        {"Chat", chat_flags, &options},
        ENGINE_FLAG_GROUPS(&options.api),
        {0},
    };
    const struct command_line command = {
        .name = "chat",
        .summary = "Talks to a model in the terminal, with no server. Each line is a message.",
        .groups = groups,
        .model = &options.api.model,
    };
    flags_parse_or_exit(&command, argc, argv);
    commands_follow_if_a_rank(&options.api);
    log_set_level(LOG_WARNING);
    options.adapter.name = "--lora-path";
    options.api.engine.enable_lora = options.adapter.path != NULL;
    options.api.lora = (struct lora_options){&options.adapter, 1};

    struct error error = {0};
    struct api *api =
        environment_apply(&options.api, &error) ? api_create(&options.api, &error) : NULL;
    const bool ok = api && choose_and_chat(api, &options, &error);
    if (api)
        api_free(api);
    if (!ok)
        log_error("%s", error.message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
