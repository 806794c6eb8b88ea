/* The post-processor: the special tokens that go around a text or a pair, such as BOS, and the type
 * id of each part. */
#pragma once

#include "base/array.h"
#include "text/tokenizer/component.h"

enum {
    PIECE_FIRST = -1,
    PIECE_SECOND = -2,
};

struct piece {
    int32_t id; /* a special token's, or PIECE_FIRST or PIECE_SECOND for a text */
    int32_t type;
};

typedef ARRAY(struct piece) piece_array;

/* Starts as `{0}`. Once loaded, each layout holds each of its texts once. */
struct post_processor {
    piece_array single;
    piece_array pair; /* empty if the file's template has no place for both texts */
};

/* Every id must be below `vocabulary_size`. */
bool post_processor_load(struct post_processor *post_processor, const json_t *root,
                         int vocabulary_size, struct error *error);
void post_processor_free(struct post_processor *post_processor);
