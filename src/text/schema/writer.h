/* Writes sets of values as phrases of JSON text. */
#pragma once

#include "text/schema/schema.h"
#include "text/schema/values.h"

struct writer {
    struct compiler *compiler;
    struct phrasebook *book;
    phrase gap;          /* the white space inside a bracket */
    phrase comma, colon; /* with what follows them */
    phrase quote;

    int depth;
    ARRAY(struct postponed {
        enum shape_kind kind;
        struct shape *shape;
    })
    postponed;
};

void writer_start(struct writer *writer, struct compiler *compiler, struct schema_options options);

/* Defines the rules that its phrases still wait for, and frees it. */
void writer_finish(struct writer *writer);

phrase writer_values(struct writer *writer, const struct values *values);
