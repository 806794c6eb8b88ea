/* Reduces each kind of post-processor to the ids before a single text and those after it. */
#include "text/tokenizer/post_processor.h"

static void check_is_first(const struct post_processor *post_processor, struct error *error)
{
    if (post_processor->before.count + post_processor->after.count > 0)
        error_set(error, ERROR_UNSUPPORTED, "only one post-processor may add tokens");
}

static void add_special_token(int_array *ids, struct component template, struct str name)
{
    const json_t *tokens = json_object_get(template.json, "special_tokens");
    const json_t *list = json_object_get(json_object_get(tokens, name.data), "ids");
    if (!json_is_array(list))
        error_set(template.error, ERROR_MALFORMED, "\"special_tokens\" has no ids for \"%.*s\"",
                  STR_ARGS(name));
    for (size_t i = 0; i < json_array_size(list); i++)
        array_push(ids, component_number(json_array_get(list, i), "an id", template.error));
}

static void read_template(void *target, struct component template)
{
    struct post_processor *post_processor = target;
    check_is_first(post_processor, template.error);

    const json_t *pieces = component_array(template, "single");
    int texts = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        if (json_object_get(piece, "Sequence")) {
            texts++;
            continue;
        }
        const struct component token = {json_object_get(piece, "SpecialToken"), template.error};
        add_special_token(texts == 0 ? &post_processor->before : &post_processor->after, template,
                          component_string(token, "id"));
    }
    if (texts != 1)
        error_set(template.error, ERROR_UNSUPPORTED, "\"single\" must hold the text exactly once");
}

/* "cls" and "sep" are each a spelling and an id. */
static void read_cls_and_sep(void *target, struct component component)
{
    struct post_processor *post_processor = target;
    check_is_first(post_processor, component.error);

    const json_t *cls = json_array_get(component_array(component, "cls"), 1);
    const json_t *sep = json_array_get(component_array(component, "sep"), 1);
    array_push(&post_processor->before, component_number(cls, "the id of cls", component.error));
    array_push(&post_processor->after, component_number(sep, "the id of sep", component.error));
}

/* It changes only the tokens' offsets in the text, which we do not report. */
static void read_byte_level(void *target, struct component component)
{
    (void)target;
    (void)component;
}

bool post_processor_load(struct post_processor *post_processor, const json_t *root,
                         struct error *error)
{
    static const struct component_type types[] = {
        {"TemplateProcessing", read_template},
        {"BertProcessing", read_cls_and_sep},
        {"RobertaProcessing", read_cls_and_sep},
        {"ByteLevel", read_byte_level},
        {0},
    };
    static const struct component_stage stage = {"post_processor", "processors", types};
    return component_read_stage(root, &stage, post_processor, error);
}

void post_processor_free(struct post_processor *post_processor)
{
    array_free(&post_processor->before);
    array_free(&post_processor->after);
}
