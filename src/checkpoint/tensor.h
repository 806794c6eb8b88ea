/* A tensor in a file, and what the readers of all formats share. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "base/dtype.h"

enum {
    MAX_TENSOR_RANK = 8
};

/* The types besides floats that quantized checkpoints use. */
enum code_type {
    CODE_NONE,
    CODE_INT8,
    CODE_INT32,
    CODE_INT64,
    CODE_FP8, /* E4M3 */
};

/* By the name that safetensors or PyTorch gives it. */
enum code_type code_type_from_name(const char *name);
const char *code_type_name(enum code_type type);

struct tensor {
    const char *name;
    const char *path; /* of its file */
    int descriptor;   /* of its file; -1 for an invented tensor */
    uint64_t offset;  /* of its first byte in the file; an invented tensor's seed */
    enum dtype dtype;
    const char *dtype_text; /* as the file's format spells it */
    int rank;
    int64_t shape[MAX_TENSOR_RANK];
    bool used;
    const struct torch_view *view; /* how it lies in a PyTorch file; otherwise NULL */
    const struct tensor *stored;   /* if this is a part or a shape of that one; otherwise NULL */
    uint64_t skipped;              /* so many of the elements of `stored` come before ours */
    const struct quantized *quantized; /* of a matrix that is stored as codes; otherwise NULL */
    enum code_type code_type;          /* where `dtype` is DTYPE_OTHER */
    const _Atomic bool *cancelled;     /* once true, reading fails; or NULL */
};

typedef ARRAY(struct tensor *) tensor_array;

/* In bytes; 0 for a type that we cannot read. */
size_t tensor_element_size(const struct tensor *tensor);

static inline uint64_t tensor_elements(const struct tensor *tensor)
{
    uint64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= tensor->shape[axis];
    return elements;
}

/* Only a name and a shape: [rows][columns], or [columns] if `rows` is 0. */
static inline struct tensor tensor_of_shape(const char *name, int rows, int columns)
{
    return rows ? (struct tensor){name, .rank = 2, .shape = {rows, columns}}
                : (struct tensor){name, .rank = 1, .shape = {columns}};
}

/* Appends such as "576, 64". */
void tensor_format_shape(const struct tensor *tensor, struct buffer *text);

/* Fails unless it has the shape of `wanted`, which the config implies. */
bool tensor_check_shape(const struct tensor *tensor, const struct tensor *wanted,
                        struct error *error);

/* The same elements as a matrix, which refers to `stored`. `rows` must divide their count. */
static inline struct tensor tensor_as_matrix(const struct tensor *stored, int64_t rows)
{
    struct tensor matrix = {stored->name, stored->path, stored->descriptor, .dtype = stored->dtype};
    matrix.rank = 2;
    matrix.shape[0] = rows;
    matrix.shape[1] = (int64_t)(tensor_elements(stored) / rows);
    matrix.stored = stored;
    return matrix;
}

/* Some rows of a matrix, which refer to it. They read as floats even if it is quantized. */
static inline struct tensor tensor_rows(const struct tensor *matrix, int64_t first, int64_t count)
{
    struct tensor rows = tensor_as_matrix(matrix, matrix->shape[0]);
    rows.shape[0] = count;
    rows.skipped = first * matrix->shape[1];
    return rows;
}

/* Opens a file of weights and gives its size. Returns the descriptor, or -1 for what is not a
 * regular file or is a Git LFS pointer. Errors here do not name the file. */
int tensor_file_open(const char *path, uint64_t *size, struct error *error);

/* Reads exactly `size` bytes. Any thread may call. */
bool tensor_file_read(int descriptor, void *to, size_t size, uint64_t offset, struct error *error);

/* tensor_read.c */

/* Reads elements [first, first + count) in the tensor's own type. Any thread may call. */
bool tensor_read(const struct tensor *tensor, size_t first, size_t count, void *to,
                 struct error *error);

/* The same, widened. */
bool tensor_read_floats(const struct tensor *tensor, size_t first, size_t count, float *to,
                        struct error *error);

/* Whether all its bytes are zero. False for a type that is neither a float nor a code. */
bool tensor_is_zero(const struct tensor *tensor, struct error *error);

/* Whether two matrices of one shape hold the same bytes. */
bool tensor_equal(const struct tensor *a, const struct tensor *b, struct error *error);
