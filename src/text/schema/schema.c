/* A document becomes terms (term.h), a term is read as a set of values (keywords.h, values.h), and
 * a set is written as a phrase (writer.h), which reads the terms inside it in their turn. */
#include "text/schema/schema.h"

#include "text/schema/keywords.h"
#include "text/schema/writer.h"

struct job {
    struct compiler compiler;
    struct writer writer;
};

/* Returns the values of the whole document. */
static const struct values *start(struct job *job, struct phrasebook *book, json_t *document,
                                  struct schema_options options)
{
    compiler_start(&job->compiler, book, document);
    values_start(&job->compiler);
    writer_start(&job->writer, &job->compiler, options);
    return keywords_read(&job->compiler, job->compiler.root, FIT_WITHIN);
}

static void finish(struct job *job)
{
    writer_finish(&job->writer);
    compiler_finish(&job->compiler);
}

/* The required property for which nothing could be written, if the objects have just one shape. */
static const struct term *find_void_property(const struct values *values)
{
    const struct shapes objects = values->shapes[SHAPE_OBJECT];
    for (size_t i = 0; objects.count == 1 && i < objects.items[0]->object.count; i++) {
        const struct property *property = &objects.items[0]->object.properties[i];
        if (property->is_required && property->value->is_written &&
            property->value->written == NO_TEXT)
            return property->value;
    }
    return NULL;
}

/* Points as near to the contradiction as required properties lead. */
static void reject_as_void(struct job *job, const struct values *values, const char *what)
{
    const struct term *culprit = job->compiler.root;
    for (int depth = 0; depth < MAX_SCHEMA_DEPTH; depth++) {
        const struct term *inner = find_void_property(values);
        if (!inner || inner->kind != TERM_SCHEMA || !inner->values[FIT_WITHIN])
            break;
        culprit = inner;
        values = inner->values[FIT_WITHIN];
        what = "value";
    }
    error_set(phrasebook_error(job->compiler.book), ERROR_INVALID,
              "No %s satisfies the schema at %s.", what, term_place(&job->compiler, culprit));
}

phrase schema_phrase(struct phrasebook *book, json_t *document, struct schema_options options)
{
    struct job job;
    const struct values *values = start(&job, book, document, options);
    const phrase value = writer_values(&job.writer, values);
    if (value == NO_TEXT)
        reject_as_void(&job, values, "value");
    finish(&job);
    return value;
}

phrase schema_object_phrase(struct phrasebook *book, json_t *document,
                            struct schema_options options)
{
    struct job job;
    struct values objects = {0};
    objects.shapes[SHAPE_OBJECT] = start(&job, book, document, options)->shapes[SHAPE_OBJECT];
    const phrase object = writer_values(&job.writer, &objects);
    if (object == NO_TEXT)
        reject_as_void(&job, &objects, "object");
    finish(&job);
    return object;
}

static void list_properties(struct job *job, const struct object_shape *object,
                            schema_property_list *properties)
{
    struct phrasebook *book = job->compiler.book;
    int32_t required = 0, possible = 0;
    for (size_t i = 0; i < object->count; i++) {
        const struct property *property = &object->properties[i];
        struct values values = *keywords_read(&job->compiler, property->value, FIT_WITHIN);
        struct schema_property listed = {
            .name = property->name,
            .is_required = property->is_required,
            .characters = phrase_is_void(book, values.strings) ? NO_TEXT : values.strings,
            .admits_null = values.words & WORD_NULL,
            .admits_true = values.words & WORD_TRUE,
            .admits_false = values.words & WORD_FALSE,
        };
        values.strings = NO_TEXT;
        listed.other = writer_values(&job->writer, &values);

        if (listed.characters != NO_TEXT || listed.other != NO_TEXT) {
            array_push(properties, listed);
            required += listed.is_required;
            possible++;
        } else if (listed.is_required) {
            reject_as_void(job, job->compiler.no_value, "object");
        }
    }

    if (object->extent.least > required || object->extent.most < possible)
        error_set(phrasebook_error(book), ERROR_UNSUPPORTED,
                  "The schema's `%s` at # cannot be enforced where each argument is written by "
                  "itself.",
                  object->extent.least > required ? "minProperties" : "maxProperties");
}

void schema_list_properties(struct phrasebook *book, json_t *document,
                            struct schema_options options, schema_property_list *properties)
{
    struct job job;
    const struct shapes objects = start(&job, book, document, options)->shapes[SHAPE_OBJECT];
    if (objects.count == 1)
        list_properties(&job, &objects.items[0]->object, properties);
    else if (objects.count == 0)
        reject_as_void(&job, job.compiler.no_value, "object");
    else
        error_set(phrasebook_error(book), ERROR_UNSUPPORTED,
                  "The schema's properties depend on each other, by `anyOf`, `oneOf`, `if`, `not`, "
                  "`enum` or dependencies. That cannot be enforced where each argument is written "
                  "by itself.");
    finish(&job);
}
