/* A model that is ready for requests: its engine, tokenizer, chat template and defaults. This is
 * what every front (the server, the terminal chat) starts from; call.h is how it is asked. */
#pragma once

#include "api/defaults.h"
#include "api/settings.h"
#include "api/statistics.h"
#include "engine/engine.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/tokenizer.h"

/* The strings must outlive the api. */
struct api_options {
    const char *model;     /* a folder or a Hugging Face id */
    const char *tokenizer; /* the same, if it is not the model's */
    const char *revision, *tokenizer_revision, *download_folder, *hub_token;
    const char *const *names; /* what requests may call the model; by default `model` */
    int name_count;
    bool skip_tokenizer;          /* prompts are then token ids, and answers have no text */
    struct api_settings settings; /* starts as api_default_settings */
    struct engine_options engine; /* all but the folder */
};

/* What requests change. */
struct api_counters {
    _Atomic int open_choices;
    _Atomic uint64_t unseeded_requests;
};

/* Never changes once created, so any thread may use it. */
struct api {
    const char *model;
    const char *const *names; /* responses carry the first */
    int name_count;
    struct api_settings settings;
    struct engine *engine;
    struct tokenizer *tokenizer;    /* NULL with skip_tokenizer */
    struct chat_template *template; /* likewise */
    struct defaults defaults;
    struct statistics *statistics;
    struct api_counters *counters;
};

/* Finds or downloads the model, and loads it. */
struct api *api_create(const struct api_options *options, struct error *error);

/* Every call and generation must have been freed. */
void api_free(struct api *api);

/* Fails, and names `field`, if the tokenizer was skipped. */
bool api_need_tokenizer(const struct api *api, const char *field, struct error *error);

/* Appends the JSON of /v1/models. */
void api_write_models(const struct api *api, struct buffer *out);
