/* Puts a request's items into its prompt: which tokens stand for which of their towers' outputs,
 * and what position each token has. */
#pragma once

#include "base/array.h"
#include "media/item.h"

enum {
    NO_ITEM = -1
};

struct token_place {
    int32_t position;   /* in time */
    int32_t offsets[2]; /* from that, to the positions in height and in width */
    int32_t item;       /* or NO_ITEM */
    int32_t output;     /* among the item's */
};

/* Starts as `{0}`. */
struct media_layout {
    ARRAY(struct media_item) items;   /* in the order of the request */
    ARRAY(struct token_place) places; /* for each token of the prompt */
    int answer_position;
};

/* Replaces each placeholder in `ids` by the tokens of the next item of its kind. */
bool layout_make(struct media_layout *layout, const struct senses *senses, int_array *ids,
                 struct error *error);

/* Frees the items too. */
void layout_free(struct media_layout *layout);

/* Of any token, the answer's too. `layout` is NULL for a prompt of text alone. */
static inline struct token_place layout_place(const struct media_layout *layout, int token)
{
    if (!layout)
        return (struct token_place){token, .item = NO_ITEM};
    const int past_prompt = token - (int)layout->places.count;
    return past_prompt < 0
               ? layout->places.items[token]
               : (struct token_place){layout->answer_position + past_prompt, .item = NO_ITEM};
}

/* Appends, for a hash, all that sets those tokens apart from plain text with the same ids. That is
 * nothing for those before the first item. */
void layout_describe(const struct media_layout *layout, int first, int count, struct buffer *out);
