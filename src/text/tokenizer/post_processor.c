/* Reduces each kind of post-processor to two layouts: one for a single text, and one for a pair. */
#include "text/tokenizer/post_processor.h"

static void check_is_first(const struct post_processor *post_processor, struct error *error)
{
    if (post_processor->single.count > 1)
        error_set(error, ERROR_UNSUPPORTED, "only one post-processor may add tokens");
}

static void set_layout(piece_array *layout, const struct piece *pieces, size_t count)
{
    layout->count = 0;
    for (size_t i = 0; i < count; i++)
        array_push(layout, pieces[i]);
}

static size_t count_pieces(const piece_array *layout, int32_t id)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->count; i++)
        count += layout->items[i].id == id;
    return count;
}

static void read_piece(piece_array *layout, struct component template, const json_t *json)
{
    static const char *const texts[] = {"A", "B", NULL};
    struct error *error = template.error;
    const json_t *text = json_object_get(json, "Sequence");
    const struct component piece = {text ? text : json_object_get(json, "SpecialToken"), error};
    const json_t *type_id = json_object_get(piece.json, "type_id");
    const int32_t type = type_id ? component_number(type_id, "\"type_id\"", error) : 0;
    if (text) {
        const int32_t id = component_choice(piece, "id", texts) == 0 ? PIECE_FIRST : PIECE_SECOND;
        array_push(layout, (struct piece){id, type});
        return;
    }

    const struct str name = component_string(piece, "id");
    const json_t *tokens = json_object_get(template.json, "special_tokens");
    const json_t *list = json_object_get(json_object_get(tokens, name.data), "ids");
    if (!json_is_array(list))
        error_set(error, ERROR_MALFORMED, "\"special_tokens\" has no ids for \"%.*s\"",
                  STR_ARGS(name));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const int32_t id = component_number(json_array_get(list, i), "an id", error);
        array_push(layout, (struct piece){id, type});
    }
}

static void read_layout(piece_array *layout, struct component template, const json_t *pieces)
{
    layout->count = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++)
        read_piece(layout, template, json_array_get(pieces, i));
}

static void read_template(void *target, struct component template)
{
    struct post_processor *post_processor = target;
    piece_array *single = &post_processor->single, *pair = &post_processor->pair;
    check_is_first(post_processor, template.error);

    read_layout(single, template, component_array(template, "single"));
    if (count_pieces(single, PIECE_FIRST) != 1 || count_pieces(single, PIECE_SECOND) != 0)
        error_set(template.error, ERROR_UNSUPPORTED, "\"single\" must hold the text exactly once");

    /* A model that never sees a pair must not be refused for its template of pairs. */
    struct error unusable = {0};
    read_layout(pair, (struct component){template.json, &unusable},
                json_object_get(template.json, "pair"));
    if (unusable.kind || count_pieces(pair, PIECE_FIRST) != 1 ||
        count_pieces(pair, PIECE_SECOND) != 1)
        pair->count = 0;
}

/* "cls" and "sep" are each a spelling and an id. */
static int32_t read_id(struct component component, const char *key, const char *what)
{
    return component_number(json_array_get(component_array(component, key), 1), what,
                            component.error);
}

static void read_cls_and_sep(void *target, struct component component)
{
    struct post_processor *post_processor = target;
    check_is_first(post_processor, component.error);

    const int32_t cls = read_id(component, "cls", "the id of cls");
    const int32_t sep = read_id(component, "sep", "the id of sep");
    const struct piece single[] = {{cls}, {PIECE_FIRST}, {sep}};
    const struct piece bert[] = {{cls}, {PIECE_FIRST}, {sep}, {PIECE_SECOND, 1}, {sep, 1}};
    const struct piece roberta[] = {{cls}, {PIECE_FIRST}, {sep}, {sep}, {PIECE_SECOND}, {sep}};
    set_layout(&post_processor->single, single, COUNT_OF(single));
    if (str_equal(component_string(component, "type"), STR("BertProcessing")))
        set_layout(&post_processor->pair, bert, COUNT_OF(bert));
    else
        set_layout(&post_processor->pair, roberta, COUNT_OF(roberta));
}

/* It changes only the tokens' offsets in the text, which we do not report. */
static void read_byte_level(void *target, struct component component)
{
    (void)target;
    (void)component;
}

/* The first piece whose id is not in the vocabulary, or NULL. */
static const struct piece *find_stranger(const piece_array *layout, int vocabulary_size)
{
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->items[i].id >= vocabulary_size)
            return &layout->items[i];
    }
    return NULL;
}

bool post_processor_load(struct post_processor *post_processor, const json_t *root,
                         int vocabulary_size, struct error *error)
{
    static const struct component_type types[] = {
        {"TemplateProcessing", read_template},
        {"BertProcessing", read_cls_and_sep},
        {"RobertaProcessing", read_cls_and_sep},
        {"ByteLevel", read_byte_level},
        {0},
    };
    static const struct component_stage stage = {"post_processor", "processors", types};
    static const struct piece bare[] = {{PIECE_FIRST, 0}, {PIECE_SECOND, 1}};
    set_layout(&post_processor->single, bare, 1);
    set_layout(&post_processor->pair, bare, 2);
    if (!component_read_stage(root, &stage, post_processor, error))
        return false;

    if (find_stranger(&post_processor->pair, vocabulary_size))
        post_processor->pair.count = 0;
    const struct piece *stranger = find_stranger(&post_processor->single, vocabulary_size);
    return !stranger ||
           error_fail(error, ERROR_INVALID, "post_processor: the id %d is not in the vocabulary",
                      stranger->id);
}

void post_processor_free(struct post_processor *post_processor)
{
    array_free(&post_processor->single);
    array_free(&post_processor->pair);
}
