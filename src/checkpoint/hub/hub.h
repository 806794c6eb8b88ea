/* Finds the files of a model or an adapter: in a folder, in the Hugging Face cache, or on the Hub.
 */
#pragma once

#include "base/error.h"
#include "base/str.h"

/* NULL or an empty text picks the default. A folder is taken as it is, whatever the rest says. */
struct hub_request {
    const char *model;        /* a folder, or an id such as "openai-community/gpt2" */
    const char *revision;     /* a branch, a tag, refs/pr/N or a commit; by default main */
    const char *cache_folder; /* holds models--OWNER--NAME; by default the environment's */
    const char *token;        /* by default the environment's */
    const char *load_format;  /* a model's "safetensors" or "pt" alone; by default either */
    bool refresh;             /* ask the Hub where the branch is now, unless it is set offline */
    bool skip_weights;        /* fetch the configs and the tokenizer only */
    bool skip_tokenizer;      /* fetch neither the tokenizer nor its template; they may be absent */
    bool tokenizer_only; /* fetch the tokenizer and its chat template; the rest may be absent */
    bool adapter; /* `model` names a PEFT adapter, whose tokenizer may be absent. Draws no bar */
    const _Atomic bool *cancelled; /* once true, a download fails within seconds; or NULL */
};

/* Appends the path of a folder that holds the model, downloading what the cache lacks. Any
 * thread may call, and several at once. */
bool hub_resolve(struct hub_request request, struct buffer *folder, struct error *error);
