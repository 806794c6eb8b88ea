/* Terms name sets of JSON values without working them out: a schema in the document, a literal,
 * what several terms have in common, or what one leaves out. Equal terms are one object, so a
 * recursive schema leads back to a term that has been seen. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "text/grammar/phrase.h"

enum {
    MAX_SCHEMA_DEPTH = 256 /* of the document's JSON, and of schemas that apply to one value */
};

/* We know some sets only roughly, such as the strings that pass for addresses. What we write must
 * lie within the true set, so what we take away from it must lie around its own. */
enum fit {
    FIT_WITHIN,
    FIT_AROUND,
    FIT_LOOSELY, /* around, and with nothing taken away: enough to tell most sets apart */
    FITS
};

static inline enum fit fit_opposite(enum fit fit)
{
    return fit == FIT_WITHIN ? FIT_AROUND : FIT_WITHIN;
}

enum term_kind {
    TERM_SCHEMA,
    TERM_LITERAL,
    TERM_ALL,
    TERM_NOT,
};

struct term {
    enum term_kind kind;
    int number;

    /* A schema or a literal is the member `key` of its parent. A negation keeps the keyword that
     * asked for it, and that keyword's schema, in the same two fields. */
    json_t *json;
    struct term *parent;
    const char *key;
    int depth;
    const char *base; /* the URI that its references start from */

    struct term **parts;
    size_t part_count;

    /* What others have worked out. */
    const struct values *values[FITS];
    bool is_being_read[FITS];
    bool is_written;
    phrase written;
};

/* What is kept while one document is compiled. Errors go to the book, and the first one sticks. */
struct compiler {
    struct phrasebook *book;
    struct arena arena;
    json_t *memo;
    ARRAY(void *) remembered;

    const char *id_keyword; /* of the document's draft */
    struct term *root, *anything, *nothing;
    int terms;
    int depth;       /* of the terms being read */
    int unions;      /* so far */
    bool is_indexed; /* the document's identifiers are in the memo */

    phrase any_character, any_text;
    const struct values *every_value, *no_value;
};

/* A keyword that is being read. */
struct reading {
    struct compiler *compiler;
    enum fit fit;
    struct term *schema;
    const char *keyword;
};

void compiler_start(struct compiler *compiler, struct phrasebook *book, json_t *document);
void compiler_finish(struct compiler *compiler);
bool compiler_has_failed(struct compiler *compiler);

/* Zeroed, paid for, and freed with the compiler. */
void *compiler_alloc(struct compiler *compiler, size_t count, size_t item_size)
    __attribute__((returns_nonnull));

/* A table for whatever is worth making only once. Recalling gives NULL for a new key. */
void *compiler_recall(struct compiler *compiler, const char *key);
void compiler_remember(struct compiler *compiler, const char *key, void *thing);

/* The term of a member or an item of `parent`, which is a literal if the parent is. */
struct term *term_member(struct compiler *compiler, struct term *parent, const char *key);
struct term *term_item(struct compiler *compiler, struct term *parent, size_t index);

/* The keyword's value as a literal. */
struct term *term_literal(const struct reading *reading);

struct term *term_both(struct compiler *compiler, struct term *a, struct term *b);
struct term *term_not(const struct reading *reading, struct term *term);

/* True if it is plain from the terms alone that every value of `a` is one of `b`. */
bool term_implies(struct compiler *compiler, struct term *a, struct term *b);

/* As a JSON pointer, such as "#/properties/age". */
const char *term_place(struct compiler *compiler, const struct term *term);

/* The same reading at another keyword, and the value there or NULL. */
struct reading reading_at(const struct reading *reading, const char *keyword);
json_t *reading_value(const struct reading *reading);

/* The keyword's value as a term. It may also be a list or a table of schemas. */
struct term *reading_term(const struct reading *reading);

/* The count under a keyword, at most INT32_MAX; `otherwise` if there is none. */
int32_t reading_count(const struct reading *reading, const char *keyword, int32_t otherwise);

/* Both name the keyword and its place. `fault` goes on from there, as in "must be a list"; `reason`
 * follows "cannot be enforced: ". */
void reading_reject(const struct reading *reading, const char *fault);
void reading_refuse(const struct reading *reading, const char *reason);
