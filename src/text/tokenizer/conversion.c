/* Picks the class as AutoTokenizer does, and gathers the added and special tokens that it has. */
#include "text/tokenizer/conversion.h"

#include "text/tokenizer/default_tokens.h"
#include "text/tokenizer/settings.h"
#include "text/tokenizer/stages.h"

struct converter {
    void (*stages)(struct document *document, const json_t *settings, struct error *error);
    const char *class;    /* whose special tokens it has; NULL if the file names them */
    unsigned added_types; /* a bit for each type of piece that becomes an added token */
};

static const struct converter library = {stages_of_library, "BaichuanTokenizer"};
static const struct converter llama = {stages_of_llama, "LlamaTokenizer",
                                       1 << PIECE_CONTROL | 1 << PIECE_USER_DEFINED};
static const struct converter gemma = {stages_of_gemma, "GemmaTokenizer",
                                       1 << PIECE_CONTROL | 1 << PIECE_USER_DEFINED};
static const struct converter backend = {stages_of_backend, NULL, 1 << PIECE_CONTROL};

static const struct {
    const char *name; /* without "Fast" */
    const struct converter *converter;
} classes[] = {
    {"BaichuanTokenizer", &library},   {"BaiChuanTokenizer", &library},
    {"LlamaTokenizer", &llama},        {"GemmaTokenizer", &gemma},
    {"PreTrainedTokenizer", &backend}, {"TokenizersBackend", &backend},
};

/* The model type gives the class if the settings name none, and for some whatever they name. */
static const struct family {
    const char *model_type;
    const struct converter *converter;
    bool overrules;
} families[] = {
    {""},
    {"baichuan", &library},
    {"llama", &backend},
    {"gemma", &gemma},
    {"gemma2", &gemma},
    {"gemma3", &gemma},
    {"gemma3_text", &gemma},
    {"mistral", &backend, .overrules = true},
    {"ministral", &backend, .overrules = true},
    {"mixtral", &backend, .overrules = true},
    {"phi3", &backend, .overrules = true},
};

static const char *text_setting(const json_t *settings, const char *key)
{
    const char *text = json_string_value(json_object_get(settings, key));
    return text ? text : "";
}

static const struct converter *find_class(struct str name)
{
    if (str_ends_with(name, STR("Fast")))
        name.size -= STR("Fast").size;
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (str_equal(name, str_from(classes[i].name)))
            return classes[i].converter;
    }
    return NULL;
}

static const struct family *find_family(const char *model_type)
{
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (strcmp(model_type, families[i].model_type) == 0)
            return &families[i];
    }
    return NULL;
}

static const struct converter *find_converter(const json_t *settings, struct error *error)
{
    static const char *const advice = "save the tokenizer as tokenizer.json";
    const char *class = text_setting(settings, "tokenizer_class");
    const char *model_type = text_setting(settings, "model_type");
    const struct converter *named = find_class(str_from(class));
    const struct family *family = find_family(model_type);
    const json_t *code = json_object_get(settings, "auto_map");
    if (named == &library)
        return named;

    if (*class && !named)
        error_set(error, ERROR_UNSUPPORTED, "not supported for the tokenizer_class %.80s; %s",
                  class, advice);
    else if (json_is_array(code) || json_object_get(code, "AutoTokenizer"))
        error_set(error, ERROR_UNSUPPORTED, "not supported with the code that auto_map names; %s",
                  advice);
    else if (!family)
        error_set(error, ERROR_UNSUPPORTED, "not supported for the model_type %.80s; %s",
                  model_type, advice);
    else if (!named && !family->converter)
        error_set(error, ERROR_INVALID, "tokenizer_config.json must name its tokenizer_class");
    else
        return named && !family->overrules ? named : family->converter;
    return NULL;
}

static json_t *spelling_of(struct proto_special token)
{
    return token.id >= 0 ? json_stringn(token.spelling.data, token.spelling.size) : NULL;
}

static void set_defaults(const struct converter *converter, const struct model_proto *proto,
                         json_t *settings)
{
    json_t *defaults =
        converter->class ? default_tokens_of(converter->class)
                         : json_pack("{so* so* so*}", "unk_token", spelling_of(proto->unk),
                                     "bos_token", spelling_of(proto->bos), "eos_token",
                                     spelling_of(proto->eos));
    if (converter == &library)
        json_object_set_new(defaults, "add_bos_token", json_true());
    json_object_update_missing(settings, defaults);
    json_decref(defaults);
}

/* The pieces that become added tokens, except those that the settings number themselves. */
static json_t *added_pieces(const struct document *document, unsigned types, const json_t *settings)
{
    json_t *numbered = settings_token_ids(settings), *tokens = json_array();
    for (int32_t id = 0; (size_t)id < document->proto.pieces.count; id++) {
        const enum piece_type type = document->proto.pieces.items[id].type;
        if (!(types & 1u << type))
            continue;
        const struct str spelling = vocabulary_spelling(&document->vocabulary, id);
        json_t *content = json_stringn(spelling.data, spelling.size);
        if (!json_object_get(numbered, json_string_value(content)))
            json_array_append_new(tokens, json_pack("{sO sb sb}", "content", content, "special",
                                                    type == PIECE_CONTROL, "normalized", false));
        json_decref(content);
    }
    json_decref(numbered);
    return tokens;
}

/* Any setting such as "image_token" names a special token. Those of `list` follow them. */
static void set_further_tokens(json_t *settings, json_t *list)
{
    json_t *further = json_array(), *token;
    const char *key;
    json_object_foreach (settings, key, token) {
        if (str_ends_with(str_from(key), STR("_token")))
            json_array_append(further, token);
    }
    json_array_extend(further, list);
    json_object_set_new(settings, "additional_special_tokens", further);
}

/* A class in Python keeps the flags only of numbered tokens, takes only listed ones as special, and
 * normalizes none. TokenizersBackend keeps the dummy prefix off numbered tokens. */
static json_t *declared_tokens(const struct converter *converter, const struct model_proto *proto,
                               json_t *settings)
{
    json_t *numbered = settings_token_ids(settings), *special = settings_special_tokens(settings);
    json_t *declared = settings_tokens(settings), *tokens = json_array(), *entry;
    size_t index;
    json_array_foreach (declared, index, entry) {
        const char *content = text_setting(entry, "content");
        const bool in_python = converter == &library;
        const bool has_id = json_object_get(numbered, content) != NULL;
        json_t *token =
            in_python && !has_id ? json_pack("{ss}", "content", content) : json_copy(entry);
        if (in_python)
            json_object_set_new(token, "special", json_boolean(json_object_get(special, content)));
        if (in_python || (converter == &backend && proto->add_dummy_prefix && has_id))
            json_object_set_new(token, "normalized", json_false());
        json_array_append_new(tokens, token);
    }
    json_decref(numbered);
    json_decref(special);
    json_decref(declared);
    return tokens;
}

static void add_tokens(struct document *document, const struct converter *converter,
                       json_t *settings)
{
    /* The pieces take the place of any list of further special tokens but the config's own. */
    json_t *own = json_object_get(settings, SETTINGS_OWN_EXTRA_TOKENS);
    json_t *listed = json_object_get(settings, "additional_special_tokens");
    set_further_tokens(settings, own || converter != &library ? own : listed);
    json_t *tokens = added_pieces(document, own ? 0 : converter->added_types, settings);
    json_object_set_new(document->root, "added_tokens", tokens);

    json_t *declared = declared_tokens(converter, &document->proto, settings);
    json_array_extend(tokens, declared);
    json_decref(declared);
}

bool conversion_parse(struct document *document, struct str file, json_t *settings,
                      struct error *error)
{
    if (!model_proto_parse(&document->proto, &document->vocabulary, file, error))
        return false;
    const struct converter *converter = find_converter(settings, error);
    if (!converter)
        return false;

    set_defaults(converter, &document->proto, settings);
    converter->stages(document, settings, error);
    add_tokens(document, converter, settings);
    return !error->kind;
}

static void check_ids(const json_t *settings, const struct added_tokens *added, struct error *error)
{
    json_t *numbered = settings_token_ids(settings), *stated;
    const char *content;
    json_object_foreach (numbered, content, stated) {
        const int32_t id = vocabulary_find(&added->vocabulary, str_from(content));
        if (id != json_number_value(stated))
            error_set(error, ERROR_UNSUPPORTED,
                      "the settings give \"%.60s\" the id %.0f, and its place is %d", content,
                      json_number_value(stated), id);
    }
    json_decref(numbered);
}

/* The id of the token that `key` names, in a list; an empty one unless `flag` is set. */
static json_t *ids_if(struct component settings, const char *flag, const char *key,
                      const struct added_tokens *added)
{
    const struct str content = str_from_json(settings_token(settings.json, key));
    const int32_t id = vocabulary_find(&added->vocabulary, content);
    return component_flag(settings, flag, false) && id >= 0 ? json_pack("[i]", id) : json_array();
}

static void append_text(json_t *layout, const char *text, int type)
{
    const char *const parts[][2] = {
        {"SpecialToken", "bos"}, {"Sequence", text}, {"SpecialToken", "eos"}};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        json_array_append_new(
            layout, json_pack("{s{ss si}}", parts[i][0], "id", parts[i][1], "type_id", type));
}

bool conversion_finish(json_t *root, const json_t *settings, const struct added_tokens *added,
                       struct error *error)
{
    check_ids(settings, added, error);

    struct error of_settings = {0};
    const struct component options = {settings, &of_settings};
    json_t *bos = ids_if(options, "add_bos_token", "bos_token", added);
    json_t *eos = ids_if(options, "add_eos_token", "eos_token", added);
    if (of_settings.kind)
        error_set(error, of_settings.kind, "in its tokenizer_config.json, %s", of_settings.message);
    json_t *single = json_array(), *pair = json_array();
    append_text(single, "A", 0);
    append_text(pair, "A", 0);
    append_text(pair, "B", 1);
    json_object_set_new(root, "post_processor",
                        json_pack("{ss so so s{s{so} s{so}}}", "type", "TemplateProcessing",
                                  "single", single, "pair", pair, "special_tokens", "bos", "ids",
                                  bos, "eos", "ids", eos));
    return !error->kind;
}
