/* Checks the values of flags, and stores them in their fields. */
#include <ctype.h>
#include <limits.h>
#include <math.h>

#include "base/log.h"
#include "flags/flags_parts.h"

enum {
    MAX_DOTTED_KEYS = 32
};

static const char *shown(const struct flag *flag, const char *text)
{
    return flag->secret ? "(hidden)" : text;
}

/* A decimal number with an optional size suffix, which must come to a whole number. */
static bool read_whole(const char *text, double *number)
{
    static const char suffixes[] = "kmgt";
    char *end;
    *number = strtod(text, &end);
    if (end == text || end != text + strspn(text, "+-.0123456789"))
        return false;

    if (*end != '\0') {
        const char *suffix = strchr(suffixes, tolower((unsigned char)*end));
        if (!suffix || end[1] != '\0')
            return false;
        for (const char *step = suffixes; step <= suffix; step++)
            *number *= isupper((unsigned char)*end) ? 1024 : 1000;
        *number = round(*number);
    }
    return *number == floor(*number);
}

static bool read_real(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && *end == '\0' && !isnan(*number);
}

static bool store_number(const struct flag *flag, const char *text, void *field,
                         struct error *error)
{
    if (flag->allows_auto && (strcmp(text, "auto") == 0 || strcmp(text, "-1") == 0)) {
        *(int *)field = 0;
        return true;
    }

    double number;
    const bool real = flag->kind == FLAG_REAL;
    if (!(real ? read_real(text, &number) : read_whole(text, &number)))
        return error_fail(error, ERROR_MALFORMED, "--%s takes %s%s, not '%s'", flag->name,
                          real ? "a number" : "a whole number such as 512, 8k or 4G",
                          flag->allows_auto ? ", or auto" : "", shown(flag, text));

    const double widest = real ? INFINITY : flag->kind == FLAG_INT ? INT_MAX : 0x1p53;
    const double max = flag->max != 0 ? flag->max : widest;
    if (number < flag->min || number > max)
        return error_fail(error, ERROR_INVALID, "--%s must be at %s %.16g, not %s", flag->name,
                          number > max ? "most" : "least", number > max ? max : flag->min,
                          shown(flag, text));

    if (real)
        *(double *)field = number;
    else if (flag->kind == FLAG_INT)
        *(int *)field = (int)number;
    else
        *(size_t *)field = (size_t)number;
    return true;
}

static bool store_text(const struct flag *flag, const char *text, const char **field,
                       struct error *error)
{
    if (flag->choices && !str_is_among(str_from(text), str_from(flag->choices)))
        return error_fail(error, ERROR_INVALID, "--%s must be one of %s, not '%s'", flag->name,
                          flag->choices, shown(flag, text));
    *field = text;
    return true;
}

static json_t *keep(struct flag_storage *storage, json_t *object)
{
    if (!storage->objects)
        storage->objects = json_array();
    json_array_append_new(storage->objects, object);
    return object;
}

static bool store_object(const struct flag *flag, const char *text, json_t **field,
                         struct flag_storage *storage, struct error *error)
{
    json_error_t why;
    json_t *json = json_loads(text, JSON_DECODE_ANY, &why);
    if (!json)
        return error_fail(error, ERROR_MALFORMED, "--%s is not valid JSON at character %d: %s",
                          flag->name, why.position, shown(flag, why.text));
    if (!json_is_object(keep(storage, json)))
        return error_fail(error, ERROR_MALFORMED, "--%s takes a JSON object", flag->name);
    *field = json;
    return true;
}

/* JSON if it is that, else a size such as 80g, else text. NULL if it is not UTF-8. */
static json_t *read_dotted_value(const char *text)
{
    json_t *json = json_loads(text, JSON_DECODE_ANY, NULL);
    if (json)
        return json;
    double number;
    if (read_whole(text, &number) && fabs(number) <= 0x1p53)
        return json_integer((json_int_t)number);
    return json_string(text);
}

static json_t *split_at_commas(const char *text)
{
    json_t *list = json_array();
    do {
        const size_t size = strcspn(text, ",");
        if (json_array_append_new(list, json_stringn(text, size)) != 0) {
            json_decref(list);
            return NULL;
        }
        text += size;
    } while (*text++);
    return list;
}

/* Objects are merged and lists are joined; anything else is replaced. */
static void merge(json_t *object, json_t *update)
{
    const char *key;
    json_t *value;
    json_object_foreach (update, key, value) {
        json_t *old = json_object_get(object, key);
        if (json_is_object(old) && json_is_object(value))
            merge(old, value);
        else if (json_is_array(old) && json_is_array(value))
            json_array_extend(old, value);
        else
            json_object_set(object, key, value);
    }
}

/* `--flag.a.b 1` is {"a": {"b": 1}}, and `--flag.a+ x,y` is {"a": ["x", "y"]}. */
static bool store_dotted(const struct mention *mention, struct flag_storage *storage,
                         struct error *error)
{
    struct known_flag *known = mention->known;
    struct str keys = mention->keys;
    const bool appends = str_ends_with(keys, STR("+"));
    keys.size -= appends;

    const char *text = mention->values.items[0];
    json_t *json = appends ? split_at_commas(text) : read_dotted_value(text);
    for (int depth = 0; json && keys.size > 0; depth++) {
        const char *dot = memrchr(keys.data, '.', keys.size);
        const struct str key = str_slice(keys, dot + 1 - keys.data, keys.size);
        if (key.size == 0 || depth == MAX_DOTTED_KEYS) {
            json_decref(json);
            return error_fail(error, ERROR_MALFORMED,
                              "--%s takes up to %d keys, each after one dot", known->flag->name,
                              MAX_DOTTED_KEYS);
        }
        json = json_pack("{s%:o}", key.data, key.size, json);
        keys.size -= key.size + 1;
    }
    if (!json)
        return error_fail(error, ERROR_MALFORMED, "--%s is not UTF-8 text", known->flag->name);

    if (!known->dotted)
        known->dotted = keep(storage, json_object());
    merge(known->dotted, json);
    json_decref(json);
    return true;
}

static size_t scalar_size(const struct flag *flag)
{
    static const size_t sizes[] = {[FLAG_INT] = sizeof(int),
                                   [FLAG_SIZE] = sizeof(size_t),
                                   [FLAG_TEXT] = sizeof(char *),
                                   [FLAG_JSON] = sizeof(json_t *)};
    return sizes[flag->kind];
}

bool flags_is_unset(const struct flag *flag, const void *field)
{
    return scalar_size(flag) > 0 && memcmp(field, &(uint64_t){0}, scalar_size(flag)) == 0;
}

bool flags_store(const struct mention *mention, struct flag_storage *storage, struct error *error)
{
    const struct flag *flag = mention->known->flag;
    void *field = mention->known->field;
    const char *text = mention->values.count > 0 ? mention->values.items[0] : "";
    if (mention->known->optional && mention->keys.size == 0 &&
        str_is_among(str_from(text), STR("|None"))) {
        memset(field, 0, scalar_size(flag));
        return true;
    }

    switch (flag->kind) {
    case FLAG_BOOL:
        *(bool *)field = mention->negated == flag->inverted;
        return true;
    case FLAG_LIST:
        *(struct text_list *)field = mention->values;
        return true;
    case FLAG_TEXT:
        return store_text(flag, text, field, error);
    case FLAG_JSON:
        return mention->keys.size > 0 ? store_dotted(mention, storage, error)
                                      : store_object(flag, text, field, storage, error);
    default:
        return store_number(flag, text, field, error);
    }
}

void flags_finish_dotted(const struct known_flag *known)
{
    if (!known->dotted)
        return;
    json_t **field = known->field;
    if (json_object_size(*field) > 0)
        log_warning(
            "--%s is given whole and by dotted keys: as in vLLM, only the dotted keys count",
            known->flag->name);
    *field = known->dotted;
}
