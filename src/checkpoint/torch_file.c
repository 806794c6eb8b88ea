/* Finds the pickle and the storages in either format of torch/serialization.py. */
#include "checkpoint/torch_file.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <unistd.h>

#include "checkpoint/state_dict.h"
#include "checkpoint/zip.h"

enum {
    LEGACY_VERSION = 1001
};

static const char legacy_magic[] = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

struct extent {
    uint64_t offset, size;
};

struct reader {
    int descriptor;
    FILE *stream; /* of the same file */
    uint64_t file_size;
    struct arena scratch;
    struct error *error;

    json_t *records; /* [offset, size] by name, such as "data/0" for a storage */
    state_dict entries;
    bool big_endian;
};

static bool damaged(struct reader *reader, const char *part)
{
    return error_fail(reader->error, ERROR_MALFORMED,
                      "the file is truncated or damaged, at %s; download it again", part);
}

static bool add_record(struct reader *reader, const char *name, struct extent extent)
{
    if (extent.offset > reader->file_size || extent.size > reader->file_size - extent.offset ||
        json_object_get(reader->records, name))
        return damaged(reader, name);
    json_object_set_new_nocheck(
        reader->records, name,
        json_pack("[II]", (json_int_t)extent.offset, (json_int_t)extent.size));
    return true;
}

static bool find_record(const struct reader *reader, const char *name, struct extent *extent)
{
    const json_t *record = json_object_get(reader->records, name);
    extent->offset = (uint64_t)json_integer_value(json_array_get(record, 0));
    extent->size = (uint64_t)json_integer_value(json_array_get(record, 1));
    return record != NULL;
}

static const char *storage_record(struct reader *reader, const char *key)
{
    return arena_format(&reader->scratch, "data/%s", key);
}

/* Every name starts with one folder, which is called as the file was when it was saved. */
static bool list_zip(struct reader *reader)
{
    zip_records records = {0};
    bool ok = zip_list(reader->stream, &reader->scratch, &records, reader->error);
    for (size_t i = 0; ok && i < records.count; i++) {
        const struct zip_record *record = &records.items[i];
        const char *slash = strchr(record->name, '/');
        if (slash && slash[1])
            ok = add_record(reader, slash + 1, (struct extent){record->offset, record->size});
    }
    array_free(&records);
    return ok;
}

/* Older files do not say, and are taken as little-endian. */
static bool read_byte_order(struct reader *reader)
{
    struct extent extent;
    if (!find_record(reader, "byteorder", &extent))
        return true;
    char text[8];
    const struct str order = {text, MIN_OF(extent.size, sizeof text)};
    if (!tensor_file_read(reader->descriptor, text, order.size, extent.offset, reader->error))
        return false;
    reader->big_endian = str_equal(order, STR("big"));
    return reader->big_endian || str_equal(order, STR("little")) || damaged(reader, "byteorder");
}

static bool seek(struct reader *reader, uint64_t offset)
{
    return fseeko(reader->stream, (off_t)offset, SEEK_SET) == 0 ||
           error_fail(reader->error, ERROR_SYSTEM, "%s", strerror(errno));
}

static bool read_zip(struct reader *reader)
{
    if (!list_zip(reader) || !read_byte_order(reader))
        return false;
    struct extent pickle;
    if (!find_record(reader, "data.pkl", &pickle))
        return error_fail(reader->error, ERROR_MALFORMED,
                          "not a PyTorch file: it is a zip without data.pkl; unpack it");
    return seek(reader, pickle.offset) &&
           state_dict_load(reader->stream, pickle.size, &reader->scratch, &reader->entries,
                           reader->error);
}

static uint64_t bytes_left(const struct reader *reader)
{
    return reader->file_size - MIN_OF((uint64_t)ftello(reader->stream), reader->file_size);
}

static bool allows_none(struct str global)
{
    return false;
}

static const struct pickle_value *next_pickle(struct reader *reader)
{
    const struct pickle_source source = {reader->stream, bytes_left(reader), allows_none};
    return pickle_load(source, &reader->scratch, reader->error);
}

/* A storage is a count of items and then the items, whose size only its tensors know. */
static bool list_legacy_storages(struct reader *reader, const struct pickle_value *keys)
{
    json_t *item_sizes = json_object();
    for (size_t i = 0; i < reader->entries.count; i++) {
        const struct state_entry *entry = &reader->entries.items[i];
        json_object_set_new(item_sizes, entry->storage, json_integer(entry->storage_item_size));
    }

    uint64_t offset = reader->file_size - bytes_left(reader);
    bool ok = true;
    for (size_t i = 0; ok && i < keys->count; i++) {
        const char *key = state_dict_key(pickle_item(keys, i));
        const json_int_t item_size = key ? json_integer_value(json_object_get(item_sizes, key)) : 0;
        uint64_t count = 0;
        struct extent extent = {offset + sizeof count};
        ok = tensor_file_read(reader->descriptor, &count, sizeof count, offset, reader->error);
        if (!item_size || __builtin_mul_overflow(le64toh(count), item_size, &extent.size))
            ok = damaged(reader, "its list of storages");
        ok = ok && add_record(reader, storage_record(reader, key), extent);
        offset = extent.offset + extent.size;
    }
    json_decref(item_sizes);
    return ok;
}

/* Five pickles: a magic number, a version, facts about the machine, the state dict and the keys of
 * its storages. The storages follow, little-endian on any machine. */
static bool read_legacy(struct reader *reader)
{
    const struct pickle_value *magic = next_pickle(reader);
    const struct pickle_value *version =
        magic && str_equal(magic->text, str_from(legacy_magic)) ? next_pickle(reader) : NULL;
    if (!version || version->integer != LEGACY_VERSION)
        return error_fail(reader->error, ERROR_MALFORMED,
                          "not a PyTorch file: torch.save did not write this pickle");
    if (!next_pickle(reader) || !state_dict_load(reader->stream, bytes_left(reader),
                                                 &reader->scratch, &reader->entries, reader->error))
        return false;
    const struct pickle_value *keys = next_pickle(reader);
    return keys && list_legacy_storages(reader, keys);
}

static bool read_contents(struct reader *reader)
{
    char bytes[8];
    if (!tensor_file_read(reader->descriptor, bytes, sizeof bytes, 0, reader->error))
        return false;
    const struct str start = {bytes, sizeof bytes};
    if (str_starts_with(start, STR("PK\3\4")))
        return read_zip(reader);
    if (start.data[0] == '\x80' && start.data[1] >= 2 && start.data[1] <= 5)
        return read_legacy(reader);
    return error_fail(reader->error, ERROR_MALFORMED, "not a PyTorch file%s",
                      str_starts_with(str_trim(start), STR("<"))
                          ? ", but a web page; download it again"
                          : ": neither a zip nor a pickle of protocol 2 to 5");
}

/* Makes the entry's offset count from the start of the file. */
static bool place(struct reader *reader, struct state_entry *entry)
{
    struct tensor *tensor = &entry->tensor;
    struct extent storage;
    if (!find_record(reader, storage_record(reader, entry->storage), &storage))
        return error_fail(reader->error, ERROR_MALFORMED, "the storage of tensor %s is missing",
                          tensor->name);
    if (storage.size < (uint64_t)entry->storage_size)
        return error_fail(reader->error, ERROR_MALFORMED,
                          "the storage of tensor %s has %" PRIu64 " bytes instead of %" PRId64,
                          tensor->name, storage.size, entry->storage_size);

    /* With a stride of 0, a few bytes could stand for more than any memory holds. Lists of
     * positions are saved like that, and never read. */
    const size_t size = tensor->code_type == CODE_INT64 ? 0 : tensor_element_size(tensor);
    if (size > 0 && (uint64_t)entry->elements > reader->file_size / size)
        return error_fail(reader->error, ERROR_TOO_LARGE,
                          "tensor %s repeats its elements to more than the file's size; save a "
                          "contiguous copy of it",
                          tensor->name);
    tensor->offset += storage.offset;
    entry->view.big_endian = reader->big_endian;
    return true;
}

static bool read_entries(struct reader *reader)
{
    const int copy = fcntl(reader->descriptor, F_DUPFD_CLOEXEC, 0);
    reader->stream = copy < 0 ? NULL : fdopen(copy, "rb");
    if (!reader->stream) {
        error_set(reader->error, ERROR_SYSTEM, "%s", strerror(errno));
        if (copy >= 0)
            close(copy);
        return false;
    }

    reader->records = json_object();
    bool ok = read_contents(reader);
    for (size_t i = 0; ok && i < reader->entries.count; i++)
        ok = place(reader, &reader->entries.items[i]);
    json_decref(reader->records);
    fclose(reader->stream);
    return ok;
}

static struct tensor *copy_tensor(const struct state_entry *entry, struct arena *arena)
{
    struct torch_view *view = arena_alloc(arena, 1, sizeof *view);
    struct tensor *tensor = arena_alloc(arena, 1, sizeof *tensor);
    *view = entry->view;
    *tensor = entry->tensor;
    tensor->name = arena_format(arena, "%s", tensor->name);
    tensor->view = view;
    return tensor;
}

int torch_file_open(const char *path, struct arena *arena, tensor_array *tensors,
                    struct error *error)
{
    struct reader reader = {.error = error};
    reader.descriptor = tensor_file_open(path, &reader.file_size, error);
    const bool ok = reader.descriptor >= 0 && read_entries(&reader);
    for (size_t i = 0; ok && i < reader.entries.count; i++) {
        struct tensor *tensor = copy_tensor(&reader.entries.items[i], arena);
        tensor->path = path;
        tensor->descriptor = reader.descriptor;
        array_push(tensors, tensor);
    }
    array_free(&reader.entries);
    arena_free(&reader.scratch);
    if (ok)
        return reader.descriptor;

    error_prefix(error, "%s", path);
    if (reader.descriptor >= 0)
        close(reader.descriptor);
    return -1;
}
