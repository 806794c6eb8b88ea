/* Reads a tensor's elements, wherever they are: in either kind of file, as codes, or invented. */
#include "base/random.h"
#include "checkpoint/dequantize.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/torch_view.h"

enum {
    PIECE = 4096 /* elements handled at a time */
};

/* Matrices are uniform with a standard deviation of 0.018, and vectors lie around 1. */
static void invent_elements(const struct tensor *tensor, size_t first, size_t count, char *to)
{
    float center = tensor->rank == 1 ? 1 : 0;
    float values[PIECE];
    for (size_t done = 0; done < count; done += PIECE) {
        size_t piece = MIN_OF(count - done, PIECE);
        for (size_t i = 0; i < piece; i++)
            values[i] = center + 0x1p-20f * (int16_t)random_at(tensor->offset, first + done + i);
        dtype_narrow(to + done * dtype_size(tensor->dtype), values, tensor->dtype, piece);
    }
}

bool tensor_read(const struct tensor *tensor, size_t first, size_t count, void *to,
                 struct error *error)
{
    for (; tensor->stored; tensor = tensor->stored)
        first += tensor->skipped;
    if (tensor->cancelled && *tensor->cancelled)
        return error_fail(error, ERROR_UNAVAILABLE, "the load was cancelled");
    if (tensor->quantized)
        return dequantize(tensor, first, count, to, error);
    if (tensor->view)
        return torch_view_read(tensor, first, count, to, error);
    if (tensor->descriptor >= 0)
        return safetensors_read(tensor, first, count, to, error);
    invent_elements(tensor, first, count, to);
    return true;
}

bool tensor_read_floats(const struct tensor *tensor, size_t first, size_t count, float *to,
                        struct error *error)
{
    if (tensor->dtype == DTYPE_F32)
        return tensor_read(tensor, first, count, to, error);
    uint16_t halves[1 << 14];
    for (size_t done = 0; done < count; done += COUNT_OF(halves)) {
        const size_t piece = MIN_OF(count - done, COUNT_OF(halves));
        if (!tensor_read(tensor, first + done, piece, halves, error))
            return false;
        dtype_widen(to + done, halves, tensor->dtype, piece);
    }
    return true;
}

bool tensor_is_zero(const struct tensor *tensor, struct error *error)
{
    static const uint32_t zeros[PIECE];
    uint32_t piece[PIECE];
    const size_t size = tensor_element_size(tensor), count = tensor_elements(tensor);
    bool zero = size > 0 && tensor->code_type != CODE_INT64;
    for (size_t done = 0; zero && done < count; done += PIECE) {
        const size_t length = MIN_OF(count - done, PIECE);
        zero = tensor_read(tensor, done, length, piece, error) &&
               memcmp(piece, zeros, length * size) == 0;
    }
    return zero;
}

bool tensor_equal(const struct tensor *a, const struct tensor *b, struct error *error)
{
    const size_t count = tensor_elements(a);
    float left[4 * PIECE];
    float right[4 * PIECE];
    bool equal = a->dtype == b->dtype;
    for (size_t done = 0; equal && done < count; done += COUNT_OF(left)) {
        size_t piece = MIN_OF(count - done, COUNT_OF(left));
        equal = tensor_read(a, done, piece, left, error) &&
                tensor_read(b, done, piece, right, error) &&
                memcmp(left, right, piece * dtype_size(a->dtype)) == 0;
    }
    return equal;
}
