/* The requests of `samewise verify`, and how a set of them is served. */
#pragma once

#include "api/api.h"
#include "cli/verify_answer.h"

enum {
    VERIFY_LONGEST_SEQUENCE = 288 /* a prompt and its answer */
};

struct verify_request {
    const char *name;                   /* "the long prompt" */
    const char *adapter;                /* or NULL */
    const struct verify_request *plain; /* the same request with no adapter, or NULL */
    bool is_brief;                      /* so brief that the slowest kernels can serve it */
    bool is_stranger;                   /* only there to be in the others' way */
    json_t *body;
    struct verify_answer reference; /* for the caller to fill */
};

struct verify_requests {
    struct verify_request *items;
    int count;
};

/* Seeded requests that suit the model's task and context, for it and for each of the adapters. */
struct verify_requests verify_requests_create(const struct api *api,
                                              const struct lora_options *adapters);
void verify_requests_free(struct verify_requests *requests);

struct verify_call {
    struct verify_request *request;
    json_t *changes; /* fields that replace the body's, or NULL */
    struct verify_answer answer;
};

/* Starts the calls together, in order, and waits for their answers. */
bool verify_serve(const struct api *api, struct verify_call *calls, int count, struct error *error);
