/* How BERT prepares text: the steps of BertNormalizer, and the classes of BertPreTokenizer. Each
 * step appends what valid UTF-8 `text` becomes. */
#pragma once

#include "base/str.h"

/* Drops control characters, and turns each kind of whitespace into a space. */
void bert_clean(struct str text, struct buffer *output);

/* Puts a space on both sides of each Chinese character. */
void bert_space_chinese(struct str text, struct buffer *output);

/* Decomposes the characters, and drops the marks that take no room of their own. */
void bert_strip_accents(struct str text, struct buffer *output);

bool bert_is_punctuation(int32_t code);
