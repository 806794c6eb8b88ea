/* What a component looks for in text: a string or a regular expression. */
#pragma once

#include "base/array.h"
#include "text/tokenizer/component.h"

/* Never changes, so threads may share it. */
struct pattern;

/* `text` is not empty, and must outlive the pattern. */
struct pattern *pattern_from_string(struct str text);

/* `source` is in Oniguruma's dialect. */
struct pattern *pattern_from_regex(struct str source, struct error *error);

/* A component's "pattern": {"String": ...} or {"Regex": ...}. */
struct pattern *pattern_read(struct component component);

void pattern_free(struct pattern *pattern);

struct span {
    size_t start, end;
};

/* One thread's working memory for searches, and the result of its last. Starts as `{0}`. */
struct search {
    ARRAY(struct span) matches;
    struct regex_state *regex;
};

/* Finds all matches in valid UTF-8, from left to right. Fails when a regular expression needs much
 * more than linear time. */
bool pattern_search(const struct pattern *pattern, struct str text, struct search *search,
                    struct error *error);

void search_free(struct search *search);
