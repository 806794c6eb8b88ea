/* The contents of tokenizer.json. Nearly all of the file is the model's "vocab" and "merges". As a
 * tree of JSON values they would cost most of the server's start-up time and memory, so they are
 * read straight into tables. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "text/tokenizer/model_proto.h"
#include "text/tokenizer/vocabulary.h"

struct document {
    json_t *root;                 /* all but the two tables */
    struct vocabulary vocabulary; /* model.vocab */
    ARRAY(double) scores;         /* by id, if that is an array of tokens and their scores */
    struct buffer merge_text;     /* model.merges: every left and right part, joined */
    ARRAY(uint32_t) merge_ends;   /* [merges][2]: where each part ends */

    /* Set before parsing. Scores are then the nearest doubles, as when Python reads the file, and
     * otherwise what `tokenizers` makes of them. The last bit decides ties, as between the ways to
     * cut "0000000". */
    bool exact_scores;

    /* Only if the document was made of a tokenizer.model. */
    struct model_proto proto;
    bool runs_library; /* the model is `sentencepiece_kind`, and `root` names none */
};

/* Fills a `{0}` document, which must be freed even after a failure. `text` is under 4 GiB, and is
 * followed by a NUL. */
bool document_parse(struct document *document, struct str text, struct error *error);

/* The same for a vocab.txt, which lists the tokens of a WordPiece model, one a line. */
bool document_parse_lines(struct document *document, struct str text, struct error *error);

/* What a finite score becomes when `tokenizers` writes it out and reads it again. */
double document_reread_score(double score);

void document_free(struct document *document);
