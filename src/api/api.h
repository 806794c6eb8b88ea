/* A model that is ready for requests: its engine, tokenizer, chat template and defaults. This is
 * what every front (server, subcommand, library) starts from; call.h is how it is asked. */
#pragma once

#include "api/defaults.h"
#include "api/settings.h"
#include "api/speculative_config.h"
#include "api/statistics.h"
#include "engine/engine.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/tokenizer.h"

struct lora_module {
    const char *name;
    const char *path;   /* a folder or a Hugging Face id */
    const char *parent; /* which of the model's names /v1/models gives; or NULL */
};

/* These count only with the engine's `enable_lora`. */
struct lora_options {
    const struct lora_module *modules;
    int module_count;
    const char *folder; /* holds adapters that are loaded on first use; or NULL */
    int max_resident;   /* 0 is no limit */
    size_t max_bytes;   /* 0 is half of the engine's spare memory */
};

/* The prefill servers that a decode server asks by itself. */
struct prefill_options {
    const char *const *urls;
    int url_count;
    const char *key; /* or NULL */
};

/* The strings must outlive the api. */
struct api_options {
    const char *model;     /* a folder or a Hugging Face id */
    const char *tokenizer; /* the same, if it is not the model's */
    const char *revision, *tokenizer_revision, *download_folder, *hub_token;
    struct text_list names;       /* what requests may call the model; by default `model` */
    bool skip_tokenizer;          /* prompts are then token ids, and answers have no text */
    struct api_settings settings; /* starts as api_default_settings */
    struct engine_options engine; /* all but the folder; `cancelled` ends downloads too */
    struct lora_options lora;
    struct prefill_options prefill;
    const char *engine_id;                 /* for answers that lend */
    struct speculative_config speculative; /* fills in the engine's `speculation` */
};

/* What requests change. */
struct api_counters {
    _Atomic int open_choices;
    _Atomic uint64_t unseeded_requests;
};

/* Never changes once created, so any thread may use it. An adapter answers through a copy that has
 * its own name, vocabulary, tokenizer, template and end tokens: see lora/lora.h. */
struct api {
    const char *model;
    const char *const *names; /* responses carry the first */
    int name_count;
    struct api_settings settings;
    struct engine *engine;
    int vocab_size;
    struct tokenizer *tokenizer;    /* NULL with skip_tokenizer */
    struct chat_template *template; /* likewise */
    struct defaults defaults;
    struct statistics *statistics;
    struct api_counters *counters;
    struct grammars *grammars;
    struct media *media; /* NULL for a model that knows only text */

    struct {
        bool lends, borrows;
        const char *engine_id;
        int tensor_parallel_size;
        struct prefill *prefill; /* or NULL */
    } transfer;

    struct lora *lora;            /* of the model, with `enable_lora`; otherwise NULL */
    struct adapter *adapter;      /* of an adapter; otherwise NULL */
    struct lora_version *version; /* likewise */
};

/* Finds or downloads the model, and loads it. */
struct api *api_create(const struct api_options *options, struct error *error);

/* In its place where engine_should_follow: finds or downloads the model, and runs a rank. */
bool api_follow(const struct api_options *options, struct error *error);

/* Every call and generation must have been freed. */
void api_free(struct api *api);

/* Fails, and names `field`, if the tokenizer was skipped. */
bool api_need_tokenizer(const struct api *api, const char *field, struct error *error);

/* A choice takes as much memory as a request, so it takes as much room in the queue. The caller
 * subtracts them from `open_choices` when it is done. */
bool api_take_room(const struct api *api, int choices, struct error *error);

/* The one of `names` that is spelled so, or NULL. */
const char *api_find_name(const struct api *api, struct str name);

/* The id of the tokenizer's eos_token, or -1. */
int32_t api_find_eos_token(const struct api *api);

/* Appends the JSON of /v1/models, or one entry of it. */
void api_write_models(const struct api *api, struct buffer *out);
void api_write_model(const struct api *api, const struct lora_module *entry, struct buffer *out);

/* Does so, and appends the JSON of /reset_prefix_cache. */
void api_reset_prefix_cache(const struct api *api, struct buffer *out);
