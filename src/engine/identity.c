/* Hashes a plan, and samples of its tensors as float32, so that the files' format plays no part. */
#include "engine/identity.h"

#include <openssl/sha.h>

enum {
    SAMPLES = 4,
    SAMPLE_FLOATS = 64,
};

struct record {
    struct buffer layout, weights;
    struct error *error;
};

static void add_tensor(struct record *record, const struct tensor *tensor)
{
    if (!tensor)
        return;
    const size_t size = tensor->shape[0] * (tensor->rank == 2 ? tensor->shape[1] : 1);
    const size_t count = MIN_OF(size, SAMPLE_FLOATS);
    float sample[SAMPLE_FLOATS] = {0};
    for (size_t i = 0; i < SAMPLES && !record->error->kind; i++) {
        tensor_read_floats(tensor, (size - count) * i / (SAMPLES - 1), count, sample,
                           record->error);
        buffer_append(&record->weights, STR_OF_ITEMS(sample, count));
    }
}

static void add_op(struct record *record, const struct plan *plan, const struct op *op)
{
    const struct plan_value *output = &plan->values.items[op->outputs[0]];
    const struct attention *attention = &op->attention;
    const double settings[] = {
        op->kind,
        output->width,
        output->axis.size,
        op->activation,
        op->factor,
        op->norm.eps,
        op->norm.plus_one,
        attention->window,
        attention->scale,
        attention->cap,
        op->rope ? op->rope->gain : 0,
    };
    buffer_append(&record->layout, STR_OF_ITEMS(settings, COUNT_OF(settings)));
    if (op->rope)
        buffer_append(&record->layout, STR_OF_ITEMS(op->rope->frequencies, op->rope->size / 2));
    if (attention->slopes)
        buffer_append(&record->layout, STR_OF_ITEMS(attention->slopes, output->axis.count));

    for (int i = 0; i < op->weight_count; i++) {
        add_tensor(record, op->weights[i].matrix);
        add_tensor(record, op->weights[i].bias);
    }
    add_tensor(record, op->norm.gain);
    add_tensor(record, op->norm.bias);
    add_tensor(record, attention->bias.table);
}

bool identity_of(const struct plan *whole, struct identity *identity, struct error *error)
{
    struct record record = {.error = error};
    const double settings[] = {whole->vocab_size, whole->logit_scale, whole->logit_cap,
                               whole->head_has_unit_rows};
    buffer_append(&record.layout, STR_OF_ITEMS(settings, COUNT_OF(settings)));
    add_tensor(&record, whole->head.matrix);
    for (size_t i = 0; i < whole->ops.count; i++)
        add_op(&record, whole, &whole->ops.items[i]);

    SHA256((const unsigned char *)record.layout.data, record.layout.size, identity->layout);
    SHA256((const unsigned char *)record.weights.data, record.weights.size, identity->weights);
    buffer_free(&record.layout);
    buffer_free(&record.weights);
    return error->kind == ERROR_NONE;
}

const char *identity_difference(const struct identity *a, const struct identity *b)
{
    if (memcmp(a->layout, b->layout, IDENTITY_SIZE) != 0)
        return "another architecture, shape or setting in config.json";
    return memcmp(a->weights, b->weights, IDENTITY_SIZE) != 0 ? "other weights" : NULL;
}
