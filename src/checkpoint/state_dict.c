/* Reads a state dict from the calls that would rebuild it: those of torch/_utils.py. */
#include "checkpoint/state_dict.h"

#include <jansson.h>

enum {
    MAX_KEY_SIZE = 1024
};

static const struct element_type {
    const char *storage; /* NULL for the newer types, whose storage is untyped */
    const char *name;
    int size;
} element_types[] = {
    {"torch.FloatStorage", "torch.float32", 4},
    {"torch.HalfStorage", "torch.float16", 2},
    {"torch.BFloat16Storage", "torch.bfloat16", 2},
    {"torch.DoubleStorage", "torch.float64", 8},
    {"torch.LongStorage", "torch.int64", 8},
    {"torch.IntStorage", "torch.int32", 4},
    {"torch.ShortStorage", "torch.int16", 2},
    {"torch.CharStorage", "torch.int8", 1},
    {"torch.ByteStorage", "torch.uint8", 1},
    {"torch.storage.UntypedStorage", "torch.uint8", 1},
    {"torch.BoolStorage", "torch.bool", 1},
    {"torch.ComplexFloatStorage", "torch.complex64", 8},
    {"torch.ComplexDoubleStorage", "torch.complex128", 16},
    {NULL, "torch.uint16", 2},
    {NULL, "torch.uint32", 4},
    {NULL, "torch.uint64", 8},
    {NULL, "torch.float8_e4m3fn", 1},
    {NULL, "torch.float8_e4m3fnuz", 1},
    {NULL, "torch.float8_e5m2", 1},
    {NULL, "torch.float8_e5m2fnuz", 1},
    {NULL, "torch.float8_e8m0fnu", 1},
};

enum callable {
    ORDERED_DICT,
    TENSOR_CLASS,
    TENSOR_V2,            /* (storage, offset, shape, strides, requires_grad, hooks[, flags]) */
    TENSOR_V3,            /* the same, with the type before the flags */
    TENSOR_WITH_STATE,    /* (one of those two, class, its arguments, attributes) */
    PARAMETER,            /* (tensor, requires_grad, hooks) */
    PARAMETER_WITH_STATE, /* the same, and attributes */
    NOT_CALLABLE,
};

static const char *const callables[] = {
    [ORDERED_DICT] = "collections.OrderedDict",
    [TENSOR_CLASS] = "torch.Tensor",
    [TENSOR_V2] = "torch._utils._rebuild_tensor_v2",
    [TENSOR_V3] = "torch._utils._rebuild_tensor_v3",
    [TENSOR_WITH_STATE] = "torch._tensor._rebuild_from_type_v2",
    [PARAMETER] = "torch._utils._rebuild_parameter",
    [PARAMETER_WITH_STATE] = "torch._utils._rebuild_parameter_with_state",
};

static enum callable find_callable(struct str global)
{
    enum callable callable = 0;
    while (callable < NOT_CALLABLE && !str_equal(global, str_from(callables[callable])))
        callable++;
    return callable;
}

/* By its own name or its storage's. */
static const struct element_type *find_type(struct str global)
{
    for (size_t i = 0; i < COUNT_OF(element_types); i++) {
        const struct element_type *type = &element_types[i];
        if (str_equal(global, str_from(type->name)) ||
            (type->storage && str_equal(global, str_from(type->storage))))
            return type;
    }
    return NULL;
}

static bool allows(struct str global)
{
    return find_callable(global) != NOT_CALLABLE || find_type(global);
}

static enum callable called(const struct pickle_value *value)
{
    return value->kind == PICKLE_CALL ? find_callable(value->text) : NOT_CALLABLE;
}

static const struct element_type *read_type(const struct pickle_value *value)
{
    return value->kind == PICKLE_GLOBAL ? find_type(value->text) : NULL;
}

static bool read_size(const struct pickle_value *value, int64_t *size)
{
    *size = value->integer;
    return value->kind == PICKLE_INTEGER && *size >= 0;
}

const char *state_dict_key(const struct pickle_value *value)
{
    const bool ok = value->kind == PICKLE_TEXT && value->text.size <= MAX_KEY_SIZE &&
                    strlen(value->text.data) == value->text.size;
    return ok ? value->text.data : NULL;
}

/* The id is ("storage", type, key, device, count), and a None in the legacy format. Returns the
 * type, or NULL. */
static const struct element_type *read_storage(struct state_entry *entry,
                                               const struct pickle_value *storage)
{
    if (storage->kind != PICKLE_PERSISTENT)
        return NULL;
    const struct pickle_value *id = storage->arguments;
    const struct element_type *type = read_type(pickle_item(id, 1));
    entry->storage = state_dict_key(pickle_item(id, 2));
    int64_t count;
    if (!str_equal(pickle_item(id, 0)->text, STR("storage")) || !type || !entry->storage ||
        !read_size(pickle_item(id, 4), &count) || pickle_item(id, 5)->kind != PICKLE_NONE ||
        __builtin_mul_overflow(count, type->size, &entry->storage_size))
        return NULL;
    entry->storage_item_size = type->size;
    return type;
}

static bool read_shape(struct state_entry *entry, const struct pickle_value *shape,
                       const struct pickle_value *strides)
{
    if (shape->kind != PICKLE_TUPLE || strides->kind != PICKLE_TUPLE ||
        shape->count > MAX_TENSOR_RANK || strides->count != shape->count)
        return false;
    entry->tensor.rank = (int)shape->count;
    entry->elements = 1;
    for (size_t axis = 0; axis < shape->count; axis++) {
        int64_t *extent = &entry->tensor.shape[axis];
        if (!read_size(shape->items[axis], extent) ||
            !read_size(strides->items[axis], &entry->view.strides[axis]) ||
            __builtin_mul_overflow(entry->elements, *extent, &entry->elements))
            return false;
        if (*extent == 1)
            entry->view.strides[axis] = 0;
    }
    return true;
}

static bool fits_storage(const struct state_entry *entry, int64_t first, int element_size)
{
    int64_t last = first;
    for (int axis = 0; axis < entry->tensor.rank; axis++) {
        int64_t reach;
        if (__builtin_mul_overflow(entry->tensor.shape[axis] - 1, entry->view.strides[axis],
                                   &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    }
    return last < entry->storage_size / element_size;
}

static bool read_view(struct state_entry *entry, enum callable rebuild,
                      const struct pickle_value *arguments, struct error *error)
{
    struct tensor *tensor = &entry->tensor;
    const struct element_type *type = read_storage(entry, pickle_item(arguments, 0));
    if (type && rebuild == TENSOR_V3)
        type = read_type(pickle_item(arguments, 6));
    int64_t first;
    if (!type || !read_size(pickle_item(arguments, 1), &first) ||
        !read_shape(entry, pickle_item(arguments, 2), pickle_item(arguments, 3)))
        return error_fail(error, ERROR_MALFORMED, "the entry of tensor %s is damaged",
                          tensor->name);
    if (entry->elements > 0 && !fits_storage(entry, first, type->size))
        return error_fail(error, ERROR_MALFORMED, "tensor %s reaches past the end of its storage",
                          tensor->name);
    if (pickle_item(arguments, rebuild == TENSOR_V3 ? 7 : 6)->count > 0)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "tensor %s is a negated or conjugated view; save a clone of it",
                          tensor->name);

    tensor->dtype_text = type->name + strlen("torch.");
    tensor->dtype = dtype_from_name(tensor->dtype_text);
    tensor->code_type = code_type_from_name(tensor->dtype_text);
    tensor->offset = entry->elements > 0 ? (uint64_t)(first * type->size) : 0;
    return true;
}

static bool read_tensor(struct state_entry *entry, const struct pickle_value *value,
                        struct error *error)
{
    if (called(value) == PARAMETER || called(value) == PARAMETER_WITH_STATE)
        value = pickle_item(value->arguments, 0);
    enum callable rebuild = called(value);
    const struct pickle_value *arguments = value->arguments;
    if (rebuild == TENSOR_WITH_STATE) {
        rebuild = find_callable(pickle_item(arguments, 0)->text);
        arguments = pickle_item(arguments, 2);
    }

    if (rebuild == TENSOR_V2 || rebuild == TENSOR_V3)
        return read_view(entry, rebuild, arguments, error);
    return error_fail(error, ERROR_UNSUPPORTED,
                      "its entry '%s' is not a tensor; the file must hold a state dict and no more",
                      entry->tensor.name);
}

struct walk {
    state_dict *entries;
    json_t *names; /* an object whose keys are the names so far */
    struct error *error;
};

static bool add_entry(struct walk *walk, const struct pickle_value *key,
                      const struct pickle_value *value)
{
    const char *name = state_dict_key(key);
    if (name && json_object_get(walk->names, name))
        return error_fail(walk->error, ERROR_MALFORMED, "it has two tensors named %s", name);
    if (!name || json_object_set_new(walk->names, name, json_true()) != 0)
        return error_fail(walk->error, ERROR_MALFORMED,
                          "a tensor's name is not UTF-8 text of at most %d bytes", MAX_KEY_SIZE);

    struct state_entry entry = {{name}};
    if (!read_tensor(&entry, value, walk->error))
        return false;
    array_push(walk->entries, entry);
    return true;
}

static bool add_entries(struct walk *walk, const struct pickle_value *dict)
{
    if (dict->kind != PICKLE_DICT && called(dict) != ORDERED_DICT)
        return error_fail(walk->error, ERROR_UNSUPPORTED, "it does not hold a dict of tensors");

    /* Python 2 gave an OrderedDict its items as a list of pairs. */
    const struct pickle_value *pairs = dict->arguments ? pickle_item(dict->arguments, 0) : NULL;
    bool ok = true;
    for (size_t i = 0; ok && pairs && i < pairs->count; i++) {
        const struct pickle_value *pair = pickle_item(pairs, i);
        ok = add_entry(walk, pickle_item(pair, 0), pickle_item(pair, 1));
    }
    for (size_t i = 0; ok && i < dict->count; i += 2)
        ok = add_entry(walk, dict->items[i], dict->items[i + 1]);
    return ok;
}

bool state_dict_load(FILE *file, uint64_t size, struct arena *arena, state_dict *entries,
                     struct error *error)
{
    const struct pickle_value *dict =
        pickle_load((struct pickle_source){file, size, allows}, arena, error);
    struct walk walk = {entries, json_object(), error};
    const bool ok = dict && add_entries(&walk, dict);
    json_decref(walk.names);
    return ok;
}
