/* The parts of a message that bring an image, a video or a sound. */
#pragma once

#include <jansson.h>

#include "base/array.h"
#include "media/fetch.h"
#include "media/layout.h"

struct media_part {
    enum media_kind kind;
    const char *type; /* as requests spell it */
    json_t *source;   /* a string of the request; NULL if it has none */
    bool is_base64;   /* and not a URL */
    size_t message, index;
    bool is_beside; /* a prompt, and so in no message */
    bool is_track;  /* of the video before it */
};

typedef ARRAY(struct media_part) media_part_array;

/* False for any other part. */
bool media_part_read(json_t *json, struct media_part *part);

/* Appends those of all messages, in order. */
void media_part_list(json_t *messages, media_part_array *parts);

/* Appends those of `multi_modal_data`, which has a list of URLs for each kind. `with_sound` makes
 * the sounds the tracks of those videos that come as frames. */
bool media_part_list_beside(json_t *data, bool with_sound, media_part_array *parts,
                            struct error *error);

/* Puts the part's place before an error's message. */
void media_part_blame(const struct media_part *part, struct error *error);

/* One serves all of a request's parts. */
struct part_order {
    struct item_order item;
    struct fetch fetch;            /* of the present part */
    const struct buffer *download; /* what that has given already, or NULL */
};

/* Appends the part's items: one, or a video and its sound. */
bool media_part_decode(const struct media_part *part, struct part_order *order,
                       struct media_layout *layout, struct error *error);
