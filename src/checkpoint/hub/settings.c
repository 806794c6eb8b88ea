/* Reads the Hub's settings, with the precedence that huggingface_hub gives them. */
#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/hub/layout.h"

enum {
    DEFAULT_STALL_SECONDS = 10,
    MAX_STALL_SECONDS = 86400,
};

/* An empty setting counts as unset. */
static const char *text_or(const char *text, const char *fallback)
{
    return text && *text ? text : fallback;
}

static const char *variable_or(const char *name, const char *fallback)
{
    return text_or(getenv(name), fallback);
}

static bool is_true(const char *value)
{
    static const char *const spellings[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; value && i < COUNT_OF(spellings); i++)
        if (strcasecmp(value, spellings[i]) == 0)
            return true;
    return false;
}

/* NULL for a path that starts at the home folder of a user who has none. */
static const char *expand_home(struct arena *arena, const char *path)
{
    if (strcmp(path, "~") != 0 && !str_starts_with(str_from(path), STR("~/")))
        return path;

    const char *home = variable_or("HOME", NULL);
    struct passwd entry;
    struct passwd *user = NULL;
    char strings[4096];
    if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &user) == 0 && user)
        home = user->pw_dir;
    return home ? arena_format(arena, "%s%s", home, path + 1) : NULL;
}

static const char *read_endpoint(struct arena *arena)
{
    struct str endpoint = str_from(variable_or("HF_ENDPOINT", "https://huggingface.co"));
    while (str_ends_with(endpoint, STR("/")))
        endpoint.size--;
    return arena_copy(arena, endpoint).data;
}

bool hub_settings_read(struct hub_settings *settings, struct hub_request request,
                       struct arena *arena, struct error *error)
{
    static const _Atomic bool never = false;
    const char *caches = variable_or("XDG_CACHE_HOME", "~/.cache");
    const char *home = variable_or("HF_HOME", arena_format(arena, "%s/huggingface", caches));
    const char *cache = variable_or("HUGGINGFACE_HUB_CACHE", arena_format(arena, "%s/hub", home));
    const char *token_path = variable_or("HF_TOKEN_PATH", arena_format(arena, "%s/token", home));
    const long stall = strtol(variable_or("HF_HUB_DOWNLOAD_TIMEOUT", "0"), NULL, 10);

    *settings = (struct hub_settings){
        .cache =
            expand_home(arena, text_or(request.cache_folder, variable_or("HF_HUB_CACHE", cache))),
        .endpoint = read_endpoint(arena),
        .token = text_or(request.token, NULL),
        .token_name = text_or(request.token, NULL) ? "--hf-token" : "HF_TOKEN",
        .ca_file = variable_or("SSL_CERT_FILE", NULL),
        .stall_seconds = stall > 0 ? MIN_OF(stall, MAX_STALL_SECONDS) : DEFAULT_STALL_SECONDS,
        .offline = is_true(variable_or("HF_HUB_OFFLINE", getenv("TRANSFORMERS_OFFLINE"))),
        .hide_progress = is_true(getenv("HF_HUB_DISABLE_PROGRESS_BARS")),
        .shares_log = request.adapter,
        .noun = layout_of(request).noun,
        .cancelled = request.cancelled ? request.cancelled : &never,
    };
    if (!settings->token && !is_true(getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) {
        settings->token = variable_or("HF_TOKEN", variable_or("HUGGING_FACE_HUB_TOKEN", NULL));
        settings->token_path = expand_home(arena, token_path);
    }
    return settings->cache ||
           error_fail(error, ERROR_NOT_FOUND, "this user has no home folder: set HF_HOME");
}

bool hub_settings_load_token(struct hub_settings *settings, struct arena *arena,
                             struct error *error)
{
    const char *source = settings->token_name;
    struct buffer text = {0};
    bool ok = true;
    if (settings->token) {
        buffer_append(&text, str_from(settings->token));
    } else if (settings->token_path && file_exists(settings->token_path)) {
        source = settings->token_path;
        ok = file_read_text(source, &text, error);
    }

    const struct str token = str_trim(buffer_str(&text));
    for (size_t i = 0; ok && i < token.size; i++)
        if (token.data[i] <= ' ' || token.data[i] > '~')
            ok = error_fail(error, ERROR_MALFORMED, "%s: a token is one word of ASCII", source);
    settings->token = token.size > 0 ? arena_copy(arena, token).data : NULL;
    buffer_free(&text);
    return ok;
}
