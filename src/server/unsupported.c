/* The table of unsupported routes. */
#include "server/unsupported.h"

#include "base/memory.h"
#include "base/str.h"

/* A path stands also for those below it. */
static const struct {
    const char *paths[4];
    const char *feature;
} routes[] = {
    {{"/v1/chat/completions/render", "/v1/chat/completions/derender", "/v1/completions/render",
      "/v1/completions/derender"},
     "rendering"},
    {{"/v1/responses"}, "the Responses API"},
    {{"/v1/messages"}, "the Messages API"},
    {{"/v1/chat/completions/batch"}, "batches of chats"},
    {{"/v1/audio"}, "transcription"},
    {{"/v1/realtime"}, "the Realtime API"},
    {{"/v2/embed"}, "Cohere's interface"},
    {{"/generative_scoring"}, "scoring by generation"},
    {{"/sleep", "/wake_up"}, "sleep mode"},
    {{"/pause", "/resume", "/is_paused"}, "pausing"},
    {{"/start_profile", "/stop_profile"}, "profiling"},
    {{"/invocations"}, "SageMaker's interface"},
    {{"/inference/v1/generate"}, "the token interface"},
    {{"/cohere"}, "Cohere's interface"},
    {{"/openapi.json", "/docs"}, "the OpenAPI description"},
};

static bool is_under(const char *path, const char *top)
{
    const size_t size = strlen(top);
    return strncmp(path, top, size) == 0 && (path[size] == '\0' || path[size] == '/');
}

const char *unsupported_feature(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        for (size_t j = 0; j < COUNT_OF(routes[i].paths) && routes[i].paths[j]; j++) {
            if (is_under(path, routes[i].paths[j]))
                return routes[i].feature;
        }
    }
    return NULL;
}
