/* Reads what an adapter changes (plan/adapt.h) from its files, for a back end to pack. */
#pragma once

#include "backend/region.h"
#include "backend/weight_rows.h"
#include "plan/adapt.h"

/* A whole tensor, which is read once for all the ops of a bank that have a cut of it. */
struct held_tensor {
    const struct tensor *tensor;
    ARRAY(float) floats;
};

/* Starts as `{error}`. The first error sticks, and what is read after it means nothing. */
struct change_reader {
    struct error *error;
    ARRAY(float) floats, stored;
    struct held_tensor a, b;
};

void change_reader_free(struct change_reader *reader);

/* The type in which a stored weight is held, by the two types among the back end's options. */
enum dtype change_held_as(enum dtype adapter_dtype, enum dtype dtype, enum dtype stored);

/* A type that holds all the stored replacements, of which there are some. */
enum dtype change_replaced_dtype(const struct change *change);

/* The rows of B. A table's outputs are the places in its rows. */
static inline int change_outputs(const struct change *change)
{
    return change->is_table ? change->weight->inputs : change->columns;
}

static inline struct weight_rows change_take_rows(struct region *region, enum dtype dtype,
                                                  int count, int stride)
{
    return (struct weight_rows){dtype, count, stride,
                                region_take(region, (size_t)count * stride, dtype_size(dtype))};
}

/* These two fill zeroed rows: with A, as [rank][inputs] or, for a table, as [rows][rank]; and with
 * the replacements, in their order. */
void change_read_down(struct change_reader *reader, const struct change *change,
                      const struct weight_rows *to);
void change_read_replaced(struct change_reader *reader, const struct change *change,
                          const struct weight_rows *to);

/* B, as [outputs][rank]. It lasts until the next call. */
const float *change_read_up(struct change_reader *reader, const struct change *change);

/* The same in its stored type; or NULL if it is cut from a larger tensor. */
const void *change_read_stored_up(struct change_reader *reader, const struct change *change);

/* These two fill a zeroed float for each output: all that is added last; and DoRA's magnitude. */
void change_read_bias(struct change_reader *reader, const struct change *change, float *to);
void change_read_magnitude(struct change_reader *reader, const struct change *change, float *to);

/* For an op that is a norm or a routing. Fills only what the change has. */
void change_read_vectors(struct change_reader *reader, const struct change *change,
                         const struct op *op, float *gain, float *bias);
