/* Reads an adapter's tensors, however they are cut, turned or sliced. */
#include "backend/changes.h"

void change_reader_free(struct change_reader *reader)
{
    array_free(&reader->floats);
    array_free(&reader->stored);
    array_free(&reader->a.floats);
    array_free(&reader->b.floats);
}

enum dtype change_held_as(enum dtype adapter_dtype, enum dtype dtype, enum dtype stored)
{
    if (adapter_dtype != DTYPE_OTHER)
        return adapter_dtype;
    return dtype == DTYPE_BF16 || dtype == DTYPE_F16 ? dtype : stored;
}

enum dtype change_replaced_dtype(const struct change *change)
{
    const replacement_array *list = &change->replacements;
    enum dtype dtype = list->items[0].source->dtype;
    for (size_t i = 0; i < list->count; i++)
        dtype = list->items[i].source->dtype == dtype ? dtype : DTYPE_F32;
    return dtype;
}

/* Valid until the next call. */
static const float *read_floats(struct change_reader *reader, const struct tensor *tensor,
                                size_t first, size_t count)
{
    array_reserve(&reader->floats, count);
    if (reader->error->kind ||
        !tensor_read_floats(tensor, first, count, reader->floats.items, reader->error))
        memset(reader->floats.items, 0, count * sizeof(float));
    return reader->floats.items;
}

static struct weight_slice outputs_in(const struct change *change, const struct tensor *tensor)
{
    return (struct weight_slice){change->weight, tensor, 0, change_outputs(change)};
}

/* The same for what a tensor holds for a change's outputs, in its own type. */
static const void *read_stored(struct change_reader *reader, const struct change *change,
                               const struct tensor *tensor)
{
    const size_t count = weight_slice_elements(outputs_in(change, tensor));
    void *stored = array_reserve(&reader->stored, count);
    if (reader->error->kind ||
        !weight_slice_read(outputs_in(change, tensor), stored, reader->error))
        memset(stored, 0, count * sizeof(float));
    return stored;
}

static const float *read_outputs(struct change_reader *reader, const struct change *change,
                                 const struct tensor *tensor)
{
    const size_t count = weight_slice_elements(outputs_in(change, tensor));
    const void *stored = read_stored(reader, change, tensor);
    dtype_widen(array_reserve(&reader->floats, count), stored, tensor->dtype, count);
    return reader->floats.items;
}

/* Fills a row from one of the tensor's. */
static void fill_row(struct change_reader *reader, const struct weight_rows *rows, int index,
                     const struct tensor *tensor, int source_index)
{
    const size_t length = tensor->shape[1];
    char *row = weight_row(rows, index);
    if (tensor->dtype == rows->dtype && !reader->error->kind)
        tensor_read(tensor, source_index * length, length, row, reader->error);
    else
        dtype_narrow(row, read_floats(reader, tensor, source_index * length, length), rows->dtype,
                     length);
}

/* Fills all rows from the tensor's columns, from `first` on. */
static void fill_transposed(struct change_reader *reader, const struct weight_rows *rows,
                            const struct tensor *tensor, int first)
{
    for (int64_t i = 0; i < tensor->shape[0]; i++) {
        const float *floats =
            read_floats(reader, tensor, i * tensor->shape[1] + first, rows->count);
        for (int row = 0; row < rows->count; row++)
            dtype_narrow(weight_row(rows, row) + i * dtype_size(rows->dtype), floats + row,
                         rows->dtype, 1);
    }
}

void change_read_replaced(struct change_reader *reader, const struct change *change,
                          const struct weight_rows *to)
{
    const struct replacement *list = change->replacements.items;
    if (change->weight->transposed)
        fill_transposed(reader, to, list->source, list->source_index);
    for (int i = 0; !change->weight->transposed && i < to->count; i++)
        fill_row(reader, to, i, list[i].source, list[i].source_index);
}

static const float *hold(struct held_tensor *held, const struct tensor *tensor, struct error *error)
{
    const size_t count = (size_t)(tensor->shape[0] * tensor->shape[1]);
    float *floats = array_reserve(&held->floats, count);
    if (held->tensor != tensor &&
        (error->kind || !tensor_read_floats(tensor, 0, count, floats, error)))
        memset(floats, 0, count * sizeof *floats);
    held->tensor = tensor;
    return floats;
}

static float element_of(const float *tensor, struct cut cut, int row, int column)
{
    return tensor[cut.first + row * cut.row_step + column * cut.column_step];
}

static void fill_cut_down(struct change_reader *reader, const struct change *change,
                          const struct weight_rows *to)
{
    const float *a = hold(&reader->a, change->a, reader->error);
    const int inputs = change->weight->inputs;
    float *row = array_reserve(&reader->floats, inputs);
    for (int i = 0; i < change->rank; i++) {
        for (int input = 0; input < inputs; input++)
            row[input] = element_of(a, change->a_cut, i, input);
        dtype_narrow(weight_row(to, i), row, to->dtype, inputs);
    }
}

void change_read_down(struct change_reader *reader, const struct change *change,
                      const struct weight_rows *to)
{
    if (change->a_cut.row_step != 0) {
        fill_cut_down(reader, change, to);
    } else if (change->is_table) {
        fill_transposed(reader, to, change->a, 0);
    } else {
        for (int i = 0; i < change->rank; i++)
            fill_row(reader, to, i, change->a, i);
    }
}

const float *change_read_up(struct change_reader *reader, const struct change *change)
{
    if (change->b_cut.row_step == 0)
        return read_outputs(reader, change, change->b);

    const float *b = hold(&reader->b, change->b, reader->error);
    float *next = array_reserve(&reader->floats, (size_t)change->columns * change->rank);
    for (int column = 0; column < change->columns; column++) {
        const int output = weight_output(change->weight, column);
        for (int i = 0; i < change->rank; i++)
            *next++ = element_of(b, change->b_cut, output, i);
    }
    return reader->floats.items;
}

const void *change_read_stored_up(struct change_reader *reader, const struct change *change)
{
    return change->b_cut.row_step == 0 ? read_stored(reader, change, change->b) : NULL;
}

void change_read_bias(struct change_reader *reader, const struct change *change, float *to)
{
    const int outputs = change_outputs(change);
    if (change->weight->bias)
        memcpy(to, read_outputs(reader, change, change->bias ? change->bias : change->weight->bias),
               outputs * sizeof *to);
    const float *own = change->b_bias ? read_outputs(reader, change, change->b_bias) : NULL;
    for (int i = 0; own && i < outputs; i++)
        to[i] += change->scale * own[i];
}

void change_read_magnitude(struct change_reader *reader, const struct change *change, float *to)
{
    memcpy(to, read_outputs(reader, change, change->magnitude),
           change_outputs(change) * sizeof *to);
}

void change_read_vectors(struct change_reader *reader, const struct change *change,
                         const struct op *op, float *gain, float *bias)
{
    if (change->bias)
        tensor_read_floats(change->bias, 0, change->bias->shape[0], bias, reader->error);
    if (!change->gain)
        return;
    tensor_read_floats(change->gain, 0, op->norm.size, gain, reader->error);
    for (int i = 0; op->norm.plus_one && i < op->norm.size; i++)
        gain[i] += 1;
}
