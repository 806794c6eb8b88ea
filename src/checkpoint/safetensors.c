/* Reads safetensors files. */
#include "checkpoint/safetensors.h"

#include <endian.h>
#include <inttypes.h>
#include <jansson.h>
#include <unistd.h>

#include "base/json_size.h"
#include "base/machine.h"

enum {
    MAX_TABLE_SIZE = 100 * 1000 * 1000 /* the format's own limit */
};

struct reader {
    const char *path;
    int descriptor;
    uint64_t file_size, data_start;
    struct arena *arena;
    struct error *error;
};

static json_t *read_table(struct reader *reader)
{
    uint64_t size;
    if (!tensor_file_read(reader->descriptor, &size, sizeof size, 0, reader->error))
        return NULL;
    size = le64toh(size);
    if (size > MAX_TABLE_SIZE) {
        error_set(reader->error, ERROR_MALFORMED, "not a safetensors file");
        return NULL;
    }

    reader->data_start = sizeof size + size;
    if (!machine_check_room(size, reader->error))
        return NULL;
    char *text = memory_alloc(size, 1);
    json_t *table = NULL;
    if (tensor_file_read(reader->descriptor, text, size, sizeof size, reader->error) &&
        json_size_fits((struct str){text, size}, reader->error))
        table = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
    free(text);
    if (json_is_object(table))
        return table;
    error_set(reader->error, ERROR_MALFORMED, "not a safetensors file: its header is damaged");
    json_decref(table);
    return NULL;
}

static enum dtype parse_dtype(const char *text)
{
    const char *names[] = {[DTYPE_F32] = "F32", [DTYPE_F16] = "F16", [DTYPE_BF16] = "BF16"};
    enum dtype dtype = 0;
    while (dtype < DTYPE_OTHER && strcmp(text, names[dtype]) != 0)
        dtype++;
    return dtype;
}

/* Returns the number of elements, or -1. */
static int64_t parse_shape(struct tensor *tensor, json_t *shape)
{
    if (!json_is_array(shape) || json_array_size(shape) > MAX_TENSOR_RANK)
        return -1;
    int64_t elements = 1;
    for (; tensor->rank < (int)json_array_size(shape); tensor->rank++) {
        json_t *extent = json_array_get(shape, tensor->rank);
        tensor->shape[tensor->rank] = json_integer_value(extent);
        if (!json_is_integer(extent) || json_integer_value(extent) < 0 ||
            __builtin_mul_overflow(elements, json_integer_value(extent), &elements))
            return -1;
    }
    return elements;
}

static bool parse_tensor(struct reader *reader, struct tensor *tensor, json_t *entry)
{
    const char *dtype;
    json_t *shape;
    json_int_t begin;
    json_int_t end;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets",
                    &begin, &end) != 0 ||
        begin < 0 || end < begin)
        return error_fail(reader->error, ERROR_MALFORMED, "the entry of tensor %s is damaged",
                          tensor->name);

    tensor->dtype = parse_dtype(dtype);
    tensor->code_type = code_type_from_name(dtype);
    tensor->dtype_text = arena_format(reader->arena, "%s", dtype);
    tensor->offset = reader->data_start + (uint64_t)begin;
    int64_t elements = parse_shape(tensor, shape);
    const size_t element_size = tensor_element_size(tensor);
    int64_t size = end - begin;
    if (elements < 0 ||
        (element_size > 0 &&
         (__builtin_mul_overflow(elements, element_size, &size) || size != end - begin)))
        return error_fail(reader->error, ERROR_MALFORMED,
                          "the shape of tensor %s does not match its size", tensor->name);

    uint64_t needed = reader->data_start + (uint64_t)end;
    if (needed > reader->file_size)
        return error_fail(reader->error, ERROR_MALFORMED,
                          "the file is truncated: it has %" PRIu64
                          " bytes, but tensor %s ends at %" PRIu64 "; download it again",
                          reader->file_size, tensor->name, needed);
    return true;
}

static bool read_tensors(struct reader *reader, tensor_array *tensors)
{
    json_t *table = read_table(reader);
    if (!table)
        return false;

    bool ok = true;
    const char *name;
    json_t *entry;
    json_object_del(table, "__metadata__");
    json_object_foreach (table, name, entry) {
        struct tensor *tensor = arena_alloc(reader->arena, 1, sizeof *tensor);
        tensor->name = arena_format(reader->arena, "%s", name);
        tensor->path = reader->path;
        tensor->descriptor = reader->descriptor;
        array_push(tensors, tensor);
        ok = parse_tensor(reader, tensor, entry);
        if (!ok)
            break;
    }
    json_decref(table);
    return ok;
}

int safetensors_open(const char *path, struct arena *arena, tensor_array *tensors,
                     struct error *error)
{
    struct reader reader = {path, .arena = arena, .error = error};
    reader.descriptor = tensor_file_open(path, &reader.file_size, error);
    if (reader.descriptor >= 0 && read_tensors(&reader, tensors))
        return reader.descriptor;
    error_prefix(error, "%s", path);
    if (reader.descriptor >= 0)
        close(reader.descriptor);
    return -1;
}

bool safetensors_read(const struct tensor *tensor, size_t first, size_t count, void *to,
                      struct error *error)
{
    size_t size = tensor_element_size(tensor);
    struct error cause = {0};
    return tensor_file_read(tensor->descriptor, to, count * size, tensor->offset + first * size,
                            &cause) ||
           error_fail(error, cause.kind, "%s: %s", tensor->path, cause.message);
}
