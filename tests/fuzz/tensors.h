/* What must hold for the tensors of a file that was accepted, in either format. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "fuzz/fuzz.h"

/* Each can be read, and gives the same bytes in two pieces as in one. */
static inline void check_tensors(const tensor_array *tensors, size_t file_size)
{
    for (size_t i = 0; i < tensors->count; i++) {
        const struct tensor *tensor = tensors->items[i];
        assert(fuzz_is_utf8(str_from(tensor->name)));
        const size_t size = tensor_element_size(tensor);
        size_t count = tensor_elements(tensor);

        /* A list of positions may repeat its elements without end. */
        if (tensor->code_type == CODE_INT64)
            count = MIN_OF(count, file_size / size);
        if (size == 0)
            continue;
        assert(count <= file_size / size);

        char *whole = memory_alloc(count, size), *joined = memory_alloc(count, size);
        const size_t cut = count / 3;
        struct error error = {0};
        tensor_read(tensor, 0, count, whole, &error);
        tensor_read(tensor, 0, cut, joined, &error);
        tensor_read(tensor, cut, count - cut, joined + cut * size, &error);
        assert(error.kind == ERROR_NONE && memcmp(whole, joined, count * size) == 0);
        free(whole);
        free(joined);
    }
}
