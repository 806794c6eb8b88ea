/* probe_torch_file FILE... prints a line of JSON for each file: its error, or each tensor's type,
 * shape and bytes in hexadecimal. It aborts if a tensor that was accepted cannot be read, or if
 * reading it in pieces gives other bytes. */
#include <assert.h>
#include <stdio.h>
#include <unistd.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/torch_file.h"

static json_t *read_elements(const struct tensor *tensor)
{
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= (size_t)tensor->shape[axis];
    const size_t size = dtype_size(tensor->dtype);
    unsigned char *whole = memory_alloc(count, size);
    struct error error = {0};
    tensor_read(tensor, 0, count, whole, &error);

    for (size_t first = 0, step = 1; first < count; first += step, step += step / 2 + 1) {
        const size_t piece_count = MIN_OF(step, count - first);
        char *piece = memory_alloc(piece_count, size);
        tensor_read(tensor, first, piece_count, piece, &error);
        assert(memcmp(piece, whole + first * size, piece_count * size) == 0);
        free(piece);
    }
    assert(error.kind == ERROR_NONE);

    struct buffer digits = {0};
    for (size_t i = 0; i < count * size; i++) {
        buffer_append_byte(&digits, "0123456789abcdef"[whole[i] >> 4]);
        buffer_append_byte(&digits, "0123456789abcdef"[whole[i] & 15]);
    }
    json_t *text = json_string(buffer_str(&digits).data);
    buffer_free(&digits);
    free(whole);
    return text;
}

static json_t *describe(const struct tensor *tensor)
{
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->rank; axis++)
        json_array_append_new(shape, json_integer(tensor->shape[axis]));
    return json_pack("[soo]", tensor->dtype_text, shape,
                     tensor->dtype == DTYPE_OTHER ? json_null() : read_elements(tensor));
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        struct arena arena = {0};
        tensor_array tensors = {0};
        struct error error = {0};
        const int descriptor = torch_file_open(argv[i], &arena, &tensors, &error);
        json_t *result = descriptor < 0 ? json_string(error.message) : json_object();
        for (size_t j = 0; j < tensors.count; j++)
            json_object_set_new(result, tensors.items[j]->name, describe(tensors.items[j]));
        json_dumpf(result, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
        putchar('\n');

        if (descriptor >= 0)
            close(descriptor);
        json_decref(result);
        array_free(&tensors);
        arena_free(&arena);
    }
}
