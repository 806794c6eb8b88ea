/* One picture, video or sound, decoded and sized for a model. Any thread may call; calls block. */
#pragma once

#include "media/senses.h"

enum {
    ITEM_DIGEST_SIZE = 32,
    ITEM_MAX_ASPECT = 200,
};

struct media_item {
    enum media_kind kind;
    int tokens;
    uint8_t digest[ITEM_DIGEST_SIZE]; /* SHA-256 of all that the tower will see */

    int frames;        /* of pictures, or of features */
    int width, height; /* of pictures */
    uint8_t *pixels;   /* [frames][height][width][3] */
    float *features;   /* [frames][bands] */
    size_t bytes;      /* of either */

    double pixels_read;   /* from files of pictures, before scaling */
    double slice_seconds; /* of a video */
    bool is_track;        /* the sound of the video before it */
    int end;              /* of its tokens in the prompt, once that is laid out */
};

/* What a request may choose. A zero leaves it to the model. */
struct item_options {
    struct pixel_range pixels[MEDIA_KINDS];
    double fps;
    int frames, max_frames;
    bool with_sound; /* a video's sound is heard too */
};

struct item_order {
    const struct senses *senses;
    const struct item_options *options;
    int max_tokens;         /* that are left of the context */
    int max_picture_tokens; /* that the tower has room for */
    double pixels_before;   /* that the request's earlier items have read */
    const atomic_bool *cancelled;
};

/* Each fills a zeroed item, which must be freed even on failure. An item that would be too large is
 * refused before its memory is taken. */
bool item_read_image(struct media_item *item, struct str file, const struct item_order *order,
                     struct error *error);
bool item_read_sound(struct media_item *item, struct str file, const struct item_order *order,
                     struct error *error);

/* Also fills `track`, if the file has sound and that is wanted. */
bool item_read_video(struct media_item *item, struct media_item *track, struct str file,
                     const struct item_order *order, struct error *error);

/* A video that comes as a picture for each frame. */
bool item_read_frames(struct media_item *item, const struct str *files, int count,
                      const struct item_order *order, struct error *error);

void item_free(struct media_item *item);
