/* The default settings: vLLM's, with limits above what real clients bring. */
#include "api/settings.h"

const struct api_settings api_default_settings = {
    .generation_config = "auto",
    .seed = -1,
    .logprobs_mode = "raw_logprobs",
    .content_format = "auto",
    .response_role = "assistant",
    .limits =
        {
            .max_choices = 1024,
            .max_logprobs = 20,
            .max_stop_strings = 32,
            .max_stop_length = 4096,
            .max_bad_words = 4096,
            .max_tools = 1024,
            .max_inputs = 16384,
            .max_vector_values = 1 << 25,
            .max_json_depth = 128,
            .max_json_values = 1 << 21,
            .max_template_steps = 200000000,
            .max_repeated_size = 32 << 20,
        },
    .media =
        {
            .max_size = 256 << 20,
            .fetch_seconds = {[MEDIA_IMAGE] = 5, [MEDIA_VIDEO] = 30, [MEDIA_AUDIO] = 10},
            .cache_gib = -1,
        },
};
