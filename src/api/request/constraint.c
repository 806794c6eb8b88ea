/* Finds the one constraint of a request, and has it compiled. */
#include "api/request/constraint.h"

#include <strings.h>

#include "api/errors.h"
#include "api/request/body.h"
#include "api/request/grammars.h"
#include "text/grammar/ebnf.h"
#include "text/grammar/regex.h"
#include "text/reply/phrases.h"

enum constraint_kind {
    CONSTRAINT_NONE,
    CONSTRAINT_OBJECT, /* any */
    CONSTRAINT_SCHEMA,
    CONSTRAINT_REGEX,
    CONSTRAINT_CHOICE,
    CONSTRAINT_EBNF,
};

struct constraint {
    enum constraint_kind kind;
    const char *field;
    json_t *source; /* its own reference */
    struct schema_options options;
    const struct reply_style *style;
};

static const struct {
    const char *field;
    enum constraint_kind kind;
} sources[] = {
    {"structured_outputs.json", CONSTRAINT_SCHEMA},
    {"structured_outputs.json_object", CONSTRAINT_OBJECT},
    {"structured_outputs.regex", CONSTRAINT_REGEX},
    {"structured_outputs.choice", CONSTRAINT_CHOICE},
    {"structured_outputs.grammar", CONSTRAINT_EBNF},
    {"guided_json", CONSTRAINT_SCHEMA},
    {"guided_regex", CONSTRAINT_REGEX},
    {"guided_choice", CONSTRAINT_CHOICE},
    {"guided_grammar", CONSTRAINT_EBNF},
};

/* A dotted flag leaves Python's True as a text. */
static bool spells(const json_t *value, const char *word)
{
    return json_is_string(value) && strcasecmp(json_string_value(value), word) == 0;
}

bool constraint_read_config(struct api_settings *settings, struct error *error)
{
    const char *key;
    json_t *value;
    json_object_foreach (settings->structured_outputs_config, key, value) {
        const struct str name = str_from(key);
        if (json_is_null(value) || json_is_false(value) || spells(value, "false") ||
            spells(value, "") || str_is_among(name, STR("backend|disable_fallback")))
            continue;
        if (str_equal(name, STR("disable_any_whitespace")) &&
            (json_is_true(value) || spells(value, "true")))
            settings->compacts_json = true;
        else if (str_equal(name, STR("reasoning_parser")) && json_is_string(value))
            settings->reasoning_parser =
                settings->reasoning_parser ? settings->reasoning_parser : json_string_value(value);
        else
            return error_fail(error, ERROR_UNSUPPORTED,
                              "--structured-outputs-config: %.60s is not supported with that value",
                              key);
    }
    return true;
}

static bool are_strings(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_string(json_array_get(list, i)))
            return false;
    }
    return json_array_size(list) > 0;
}

/* NULL if the source has the right type. */
static const char *wanted_type(enum constraint_kind kind, const json_t *source)
{
    if (kind == CONSTRAINT_OBJECT)
        return json_is_true(source) ? NULL : "true or false";
    if (kind == CONSTRAINT_SCHEMA)
        return json_is_object(source) || json_is_string(source) || json_is_true(source)
                   ? NULL
                   : "a JSON Schema, or its text";
    if (kind == CONSTRAINT_CHOICE)
        return are_strings(source) ? NULL : "a list of one or more strings";
    return json_is_string(source) ? NULL : "a string";
}

/* `found` does not own its source. */
static bool take(struct constraint *constraint, struct constraint found, const struct api *api,
                 struct error *error)
{
    const char *type = wanted_type(found.kind, found.source);
    if (type)
        return field_fail(error, ERROR_MALFORMED, found.field, "must be %s", type);
    if (constraint->kind)
        return field_fail(error, ERROR_INVALID, found.field,
                          "cannot be given beside `%s`: an answer has one form", constraint->field);

    *constraint = found;
    if (found.kind != CONSTRAINT_SCHEMA || !json_is_string(found.source)) {
        json_incref(found.source);
        return true;
    }
    struct error cause = {0};
    constraint->source = body_parse(str_from_json(found.source), &api->settings.limits, &cause);
    return constraint->source ||
           field_fail(error, cause.kind, found.field,
                      "is a string, and must then hold a schema as a body holds a request. %s",
                      cause.message);
}

static bool read_response_format(struct constraint *constraint, const struct api *api,
                                 const struct fields *fields, struct error *error)
{
    const struct str type = str_from_json(json_object_get(fields->response_format, "type"));
    if (!fields->response_format || str_equal(type, STR("text")))
        return true;
    if (str_equal(type, STR("json_object"))) {
        /* llama.cpp's clients put a schema here. */
        const char *own = "response_format.schema";
        const struct constraint with_schema = {CONSTRAINT_SCHEMA, own,
                                               fields_find(fields->body, own)};
        const struct constraint any = {CONSTRAINT_OBJECT, "response_format", json_true()};
        return take(constraint, with_schema.source ? with_schema : any, api, error);
    }
    if (!str_equal(type, STR("json_schema")))
        return field_fail(error, ERROR_UNSUPPORTED, "response_format.type",
                          "must be text, json_object or json_schema, not '%.*s'",
                          (int)MIN_OF(type.size, 40), type.size ? type.data : "");

    const char *field = "response_format.json_schema.schema";
    return take(constraint,
                (struct constraint){CONSTRAINT_SCHEMA, field, fields_find(fields->body, field)},
                api, error);
}

static bool read_constraint(struct constraint *constraint, const struct api *api,
                            const struct fields *fields, struct error *error)
{
    if (!read_response_format(constraint, api, fields, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        const struct constraint found = {sources[i].kind, sources[i].field,
                                         fields_find(fields->body, sources[i].field)};
        const bool is_off = found.kind == CONSTRAINT_OBJECT && json_is_false(found.source);
        if (found.source && !is_off && !take(constraint, found, api, error))
            return false;
    }

    constraint->options.is_compact = fields->disable_any_whitespace || api->settings.compacts_json;
    return constraint->kind || !fields->structured_outputs || fields->disable_any_whitespace ||
           field_fail(error, ERROR_INVALID, "structured_outputs",
                      "needs one of json, json_object, regex, choice and grammar");
}

static phrase write_choice(struct phrasebook *book, const json_t *list)
{
    phrase_list texts = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        array_push(&texts, phrase_text(book, str_from_json(json_array_get(list, i))));
    const phrase choice = phrase_choice(book, texts.items, texts.count);
    array_free(&texts);
    return choice;
}

static phrase write_content(struct phrasebook *book, const struct constraint *constraint)
{
    json_t *source = constraint->source;
    switch (constraint->kind) {
    case CONSTRAINT_NONE:
        return NO_TEXT;
    case CONSTRAINT_OBJECT:
        return schema_object_phrase(book, source, constraint->options);
    case CONSTRAINT_SCHEMA:
        return schema_phrase(book, source, constraint->options);
    case CONSTRAINT_REGEX:
        return regex_whole(book, str_from_json(source));
    case CONSTRAINT_CHOICE:
        return write_choice(book, source);
    default:
        return ebnf_read(book, str_from_json(source));
    }
}

static phrase write_constraint(struct phrasebook *book, const void *context)
{
    const struct constraint *constraint = context;
    const phrase content = write_content(book, constraint);
    return reply_phrase(book, constraint->style, content, constraint->options);
}

static bool compile(struct token_rules *rules, const struct api *api,
                    const struct constraint *constraint, struct error *error)
{
    json_t *parts = json_pack("[ibO?o]", constraint->kind, constraint->options.is_compact,
                              constraint->source, reply_phrase_key(constraint->style));
    char *key = json_dumps(parts, JSON_COMPACT);
    const struct grammar_order order = {api->tokenizer, str_from(key), write_constraint,
                                        constraint};
    rules->grammar = grammars_get(api->grammars, &order, error);
    rules->grammar_tokens = grammars_tokens(api->grammars, api->tokenizer);
    free(key);
    json_decref(parts);
    if (rules->grammar || error->field[0])
        return rules->grammar != NULL;
    error_prefix(error, "`%s`", constraint->field);
    error_name_field(error, constraint->field);
    return false;
}

/* A complete answer can only be followed by a token that ends it. */
static bool check_end(const struct api *api, const struct fields *fields, const char *field,
                      struct error *error)
{
    if (json_array_size(fields->stop_token_ids) > 0)
        return true;
    if (fields->ignore_eos)
        return field_fail(error, ERROR_INVALID, "ignore_eos",
                          "cannot be true with `%s`, since nothing may follow a complete answer",
                          field);
    return api->defaults.eos_tokens.count > 0 ||
           field_fail(error, ERROR_INVALID, field,
                      "needs `stop_token_ids`, since the model has no token that ends an answer");
}

/* True if anything is constrained. */
static bool add_style(struct constraint *constraint, struct reply_style *style)
{
    constraint->style = style;
    if (constraint->kind && (style->calls == CALLS_FREE || style->calls == CALLS_AFTER_TEXT))
        style->calls = CALLS_OR_CONTENT;
    if (!constraint->kind && (style->calls == CALLS_ONLY || style->calls == CALLS_AFTER_TEXT))
        constraint->field = "tools";
    return constraint->field != NULL;
}

bool constraint_settle(struct token_rules *rules, struct reply_style *style, const struct api *api,
                       const struct fields *fields, struct error *error)
{
    struct constraint constraint = {0};
    const bool ok =
        read_constraint(&constraint, api, fields, error) &&
        (!add_style(&constraint, style) || (api_need_tokenizer(api, constraint.field, error) &&
                                            check_end(api, fields, constraint.field, error) &&
                                            compile(rules, api, &constraint, error)));
    json_decref(constraint.source);
    return ok;
}
