/* SentencePiece's precompiled character map, which is how its models carry their normalization. */
#pragma once

#include "base/str.h"

/* Never changes, so threads may share it. */
struct character_map;

/* `base64` is the map as tokenizer.json holds it. */
struct character_map *character_map_load(struct str base64, struct error *error);

/* `bytes` is the map as tokenizer.model holds it. */
struct character_map *character_map_from_bytes(struct str bytes, struct error *error);
void character_map_free(struct character_map *map);

/* Appends what valid UTF-8 `text` maps to, which is valid UTF-8 whatever the map holds. It goes by
 * grapheme clusters, as `tokenizers` does. */
void character_map_apply(const struct character_map *map, struct str text, struct buffer *output);

/* SentencePiece's own way: the size of the longest key that valid UTF-8 `text` begins with, or 0.
 * The key is whole characters, and `replacement` is set to valid UTF-8 if there is one. */
size_t character_map_longest(const struct character_map *map, struct str text,
                             struct str *replacement);
