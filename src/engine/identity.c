/* Hashes a plan, and its tensors' elements, so that the files' format plays no part. */
#include "engine/identity.h"

#include <xxhash.h>

enum {
    PIECE_ELEMENTS = 1 << 16,
    PIECE_OUTPUTS = 256,
};

struct record {
    struct buffer layout;
    struct buffer weights; /* the digest of each piece */
    bool reads;            /* the present layer's weights */
    const struct tensor *last;
    float *piece;
    struct error *error;
};

static void add_digest(struct record *record, const void *bytes, size_t size)
{
    const XXH128_hash_t digest = XXH3_128bits(bytes, size);
    buffer_append(&record->weights, STR_OF_ITEMS(&digest, 1));
}

/* Codes have another arithmetic than the floats that they stand for. */
static void add_codes(struct record *record, const struct tensor *matrix)
{
    const struct quantized *quantized = matrix->quantized;
    const size_t inputs = matrix->shape[1], groups = DIVIDE_UP(inputs, quantized->group);
    const int format[] = {quantized->coding, quantized->group, quantized->dtype};
    add_digest(record, format, sizeof format);
    if (quantized->order)
        add_digest(record, quantized->order, inputs * sizeof *quantized->order);

    struct codes piece = {.codes = memory_alloc(PIECE_OUTPUTS, inputs),
                          .zeros = memory_alloc(PIECE_OUTPUTS, groups),
                          .scales = memory_alloc(PIECE_OUTPUTS * groups, sizeof(float))};
    for (; piece.first < matrix->shape[0]; piece.first += PIECE_OUTPUTS) {
        piece.count = (int)MIN_OF(matrix->shape[0] - piece.first, PIECE_OUTPUTS);
        if (record->error->kind || !quantized_read(matrix, &piece, record->error))
            break;
        add_digest(record, piece.codes, piece.count * inputs);
        add_digest(record, piece.zeros, piece.count * groups);
        add_digest(record, piece.scales, piece.count * groups * sizeof(float));
    }
    free(piece.codes);
    free(piece.zeros);
    free(piece.scales);
}

static void add_tensor(struct record *record, const struct tensor *tensor)
{
    if (!tensor || !record->reads || tensor == record->last)
        return;
    record->last = tensor;
    if (tensor->quantized) {
        add_codes(record, tensor);
        return;
    }
    const size_t size = tensor_elements(tensor);
    for (size_t done = 0; done < size; done += PIECE_ELEMENTS) {
        const size_t count = MIN_OF(size - done, PIECE_ELEMENTS);
        if (record->error->kind || !tensor_read(tensor, done, count, record->piece, record->error))
            return;
        add_digest(record, record->piece, count * dtype_size(tensor->dtype));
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
        attention->in_windows,
        attention->latent,
        attention->cache_scales.keys,
        attention->cache_scales.values,
        op->rope ? op->rope->gain : 0,
        op->rope ? op->rope->spatial[0] : 0,
        op->rope ? op->rope->spatial[1] : 0,
        op->interleaved,
        op->bank.kind,
        op->routing.top_k,
        op->routing.scoring,
        op->routing.groups,
        op->routing.top_groups,
        op->routing.group_leaders,
        op->routing.normalizes,
        op->routing.factor,
    };
    buffer_append(&record->layout, STR_OF_ITEMS(settings, COUNT_OF(settings)));
    if (op->rope)
        buffer_append(&record->layout, STR_OF_ITEMS(op->rope->frequencies, op->rope->size / 2));
    if (attention->slopes)
        buffer_append(&record->layout, STR_OF_ITEMS(attention->slopes, output->axis.count));

    for (int i = 0; i < op->weight_count; i++)
        add_tensor(record, op->weights[i].matrix);
    for (int i = 0; i < op->weight_count; i++)
        add_tensor(record, op->weights[i].bias);
    add_tensor(record, op->norm.gain);
    add_tensor(record, op->norm.bias);
    add_tensor(record, attention->bias.table);
    add_tensor(record, op->routing.bias);
}

static void add_towers(struct record *record, const struct plan *whole)
{
    for (int kind = 0; kind < TOWER_KINDS; kind++) {
        const struct plan *tower = whole->towers[kind];
        for (size_t i = 0; tower && i < tower->ops.count; i++)
            add_op(record, tower, &tower->ops.items[i]);
    }
    if (!whole->senses)
        return;

    /* An item's own digest is of its bytes, and says nothing of these. */
    const struct sight *sight = &whole->senses->sight;
    const int cuts[] = {sight->window, whole->senses->hearing.chunk_frames};
    buffer_append(&record->layout, STR_OF_ITEMS(cuts, COUNT_OF(cuts)));
    buffer_append(&record->layout, STR_OF_ITEMS(sight->levels, COUNT_OF(sight->levels)));
}

static void finish(struct buffer *bytes, unsigned char *to)
{
    const XXH128_hash_t digest = XXH3_128bits(bytes->data, bytes->size);
    memcpy(to, &digest, IDENTITY_SIZE);
    buffer_free(bytes);
}

bool identity_of(const struct plan *whole, struct columns layers, struct identity *identity,
                 struct error *error)
{
    struct record record = {.piece = memory_alloc(PIECE_ELEMENTS, sizeof(float)), .error = error};
    const double settings[] = {whole->vocab_size, whole->logit_scale, whole->logit_cap,
                               whole->head_has_unit_rows};
    buffer_append(&record.layout, STR_OF_ITEMS(settings, COUNT_OF(settings)));
    if (whole->pooler.task != TASK_GENERATE)
        pooler_describe(&whole->pooler, &record.layout);

    int layer = 0;
    for (size_t i = 0; i < whole->ops.count; i++) {
        layer = MAX_OF(layer, whole->ops.items[i].layer);
        record.reads = layer >= layers.first && layer < layers.first + layers.count;
        add_op(&record, whole, &whole->ops.items[i]);
    }
    add_tensor(&record, whole->head.matrix);
    add_tensor(&record, whole->head.bias);
    if (layers.count == EVERY_LAYER.count)
        add_towers(&record, whole);

    finish(&record.layout, identity->layout);
    finish(&record.weights, identity->weights);
    free(record.piece);
    return error->kind == ERROR_NONE;
}

const char *identity_difference(const struct identity *a, const struct identity *b)
{
    if (memcmp(a->layout, b->layout, IDENTITY_SIZE) != 0)
        return "another architecture, shape or setting in config.json";
    return memcmp(a->weights, b->weights, IDENTITY_SIZE) != 0 ? "other weights" : NULL;
}
