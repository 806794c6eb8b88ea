/* What the probes share: each answers one JSON object a line, which describes a style. */
#pragma once

#include "text/reply/parser.h"

typedef json_t *answer_function(const struct reply_style *style, const json_t *request);

/* Until the end of the standard input. A request has `template`, and perhaps `parser`, `thought`,
 * `calls`, `is_single` and `tools`. Without the formats that it needs, the answer is null. */
void answer_requests(answer_function *answer);

/* Parses pieces that end at the `cuts` and at the text's end, and joins what comes out. The result
 * is null if some part is not UTF-8, or is out of order. */
json_t *parse_pieces(const struct reply_style *style, struct str text, const int_array *cuts);
