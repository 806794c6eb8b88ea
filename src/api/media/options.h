/* What the operator and a request may say about media, in vLLM's words. */
#pragma once

#include <jansson.h>

#include "engine/engine.h"

/* The operator's. */
struct media_settings {
    json_t *limits; /* of the items of each kind in a prompt */
    bool language_only;
    json_t *processor_kwargs, *io_kwargs;
    const char *local_path;
    struct text_list domains;
    size_t max_size; /* of a file */
    double fetch_seconds[MEDIA_KINDS];
    double cache_gib; /* negative for the engine's default */
};

/* Gives the limits, and tells the engine which towers they leave it to load. */
bool media_options_settle(const struct media_settings *settings, int limits[MEDIA_KINDS],
                          struct engine_options *engine, struct error *error);

/* Each changes what its object names, which may be NULL. An unknown key is refused, since it might
 * have changed the answer. The message goes on from the object's name. */
bool media_options_read_processor(struct item_options *options, const struct senses *senses,
                                  json_t *kwargs, struct error *error);
bool media_options_read_io(struct item_options *options, json_t *kwargs, struct error *error);
