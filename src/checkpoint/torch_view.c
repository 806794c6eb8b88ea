/* Gathers a range of a strided tensor. The range is cut into boxes, and a box is halved until one
 * read can fetch it without much that lies between its elements. */
#include "checkpoint/torch_view.h"

enum {
    WINDOW = 1 << 14, /* the most elements that one read fetches */
    MAX_SPARSITY =
        32, /* elements fetched for each that is wanted; beyond it, more reads are faster */
};

struct gather {
    const struct tensor *tensor;
    size_t size;                    /* of an element */
    int64_t steps[MAX_TENSOR_RANK]; /* the strides of row-major order */
    char *window;
    struct error *error;
};

struct box {
    int64_t extents[MAX_TENSOR_RANK];
    int64_t from; /* its first element, counted in the file from the tensor's first */
    char *to;
};

static bool fetch(const struct gather *gather, int64_t from, size_t count, void *to)
{
    return tensor_file_read(gather->tensor->descriptor, to, count * gather->size,
                            gather->tensor->offset + (uint64_t)from * gather->size, gather->error);
}

static void scatter(const struct gather *gather, const int64_t *extents, int axis, const char *from,
                    char *to)
{
    const size_t stride = (size_t)gather->tensor->view->strides[axis] * gather->size;
    const size_t step = (size_t)gather->steps[axis] * gather->size;
    for (size_t i = 0; i < (size_t)extents[axis]; i++) {
        if (axis + 1 < gather->tensor->rank)
            scatter(gather, extents, axis + 1, from + i * stride, to + i * step);
        else if (gather->size == 4)
            memcpy(to + i * step, from + i * stride, 4);
        else if (gather->size == 2)
            memcpy(to + i * step, from + i * stride, 2);
        else
            memcpy(to + i * step, from + i * stride, gather->size);
    }
}

static bool read_box(const struct gather *gather, struct box box)
{
    const int64_t *strides = gather->tensor->view->strides;
    int64_t count = 1;
    int64_t span = 1;
    int widest = 0; /* the axis with the longest stride, of those that can be halved */
    for (int axis = 0; axis < gather->tensor->rank; axis++) {
        count *= box.extents[axis];
        span += (box.extents[axis] - 1) * strides[axis];
        if (box.extents[widest] == 1 || (box.extents[axis] > 1 && strides[axis] > strides[widest]))
            widest = axis;
    }

    if (span <= WINDOW && span / MAX_SPARSITY <= count) {
        if (!fetch(gather, box.from, (size_t)span, gather->window))
            return false;
        scatter(gather, box.extents, 0, gather->window, box.to);
        return true;
    }

    struct box rest = box;
    const int64_t half = box.extents[widest] / 2;
    box.extents[widest] = half;
    rest.extents[widest] -= half;
    rest.from += half * strides[widest];
    rest.to += (size_t)(half * gather->steps[widest]) * gather->size;
    return read_box(gather, box) && read_box(gather, rest);
}

/* The largest box that starts at `first` and ends by `end`. Returns its count of elements. */
static int64_t next_box(const struct gather *gather, int64_t first, int64_t end, struct box *box)
{
    const struct tensor *tensor = gather->tensor;
    int64_t count = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const int64_t step = gather->steps[axis];
        const int64_t index = first / step % tensor->shape[axis];
        box->from += index * tensor->view->strides[axis];
        box->extents[axis] = count ? tensor->shape[axis] : 1;
        if (!count && first % step == 0 && end - first >= step) {
            box->extents[axis] = MIN_OF((end - first) / step, tensor->shape[axis] - index);
            count = box->extents[axis] * step;
        }
    }
    return count;
}

static bool read_range(struct gather *gather, int64_t first, int64_t end, char *to)
{
    const struct tensor *tensor = gather->tensor;
    bool contiguous = true;
    int64_t step = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        contiguous &= tensor->shape[axis] == 1 || tensor->view->strides[axis] == step;
        gather->steps[axis] = step;
        step *= tensor->shape[axis];
    }
    if (contiguous)
        return fetch(gather, first, (size_t)(end - first), to);

    gather->window = memory_resize(NULL, WINDOW, gather->size);
    bool ok = true;
    for (int64_t at = first; ok && at < end;) {
        struct box box = {.to = to + (size_t)(at - first) * gather->size};
        at += next_box(gather, at, end, &box);
        ok = read_box(gather, box);
    }
    free(gather->window);
    return ok;
}

static void swap_bytes(char *elements, size_t count, size_t size)
{
    for (char *element = elements; element < elements + count * size; element += size)
        for (size_t i = 0; i < size / 2; i++) {
            const char byte = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = byte;
        }
}

bool torch_view_read(const struct tensor *tensor, size_t first, size_t count, void *to,
                     struct error *error)
{
    struct error cause = {0};
    struct gather gather = {tensor, tensor_element_size(tensor), .error = &cause};
    if (count > 0 && !read_range(&gather, (int64_t)first, (int64_t)(first + count), to))
        return error_fail(error, cause.kind, "%s: %s", tensor->path, cause.message);
    if (tensor->view->big_endian)
        swap_bytes(to, count, gather.size);
    return true;
}

bool torch_view_transpose(const struct tensor *matrix, struct tensor *transpose)
{
    const struct torch_view *view = matrix->view;
    if (!view || view->big_endian || view->strides[0] != 1 || view->strides[1] != matrix->shape[0])
        return false;
    *transpose = *matrix;
    transpose->shape[0] = matrix->shape[1];
    transpose->shape[1] = matrix->shape[0];
    transpose->view = NULL;
    return true;
}
