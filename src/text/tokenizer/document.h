/* The contents of tokenizer.json. Nearly all of the file is the model's "vocab" and "merges". As a
 * tree of JSON values they would cost most of the server's start-up time and memory, so they are
 * read straight into tables. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "text/tokenizer/vocabulary.h"

struct document {
    json_t *root;                 /* all but the two tables */
    struct vocabulary vocabulary; /* model.vocab, if it is an object */
    struct buffer merge_text;     /* model.merges: every left and right part, joined */
    ARRAY(uint32_t) merge_ends;   /* [merges][2]: where each part ends */
};

/* Fills a `{0}` document, which must be freed even after a failure. `text` is under 4 GiB. */
bool document_parse(struct document *document, struct str text, struct error *error);

void document_free(struct document *document);
