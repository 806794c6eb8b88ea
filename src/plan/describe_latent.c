/* Records the parts of latent attention. Its up-projection becomes two banks of heads. */
#include "plan/describe_latent.h"

#include <assert.h>

#include "plan/recorder.h"

struct head_parts linear_in_parts(scope s, const char *name, value x, struct axis first,
                                  int second_size)
{
    assert(!s.transposed);
    s = scope_in(s, name);
    const struct axis both = axis_heads(first.count, first.size + second_size);
    struct weight weight = recorder_take_linear(s, x, recorder_width(s, both));
    weight.period = both.size;

    struct head_parts parts;
    weight.run = first.size;
    parts.first = recorder_add_linear(s, x, weight, 0, first);
    weight.run = second_size;
    parts.second =
        recorder_add_linear(s, x, weight, first.size, axis_heads(first.count, second_size));
    return parts;
}

value concatenate(scope s, value x, value y)
{
    struct axis heads = recorder_axis(s, x);
    heads.size += recorder_axis(s, y).size;
    recorder_width(s, heads);
    return recorder_add(s, (struct op){OP_CONCATENATE, .inputs = {x.index, y.index}}, heads);
}

/* Each of these makes a head's weight from the whole matrix's. */
typedef struct weight weight_of_head(scope s, struct weight whole, struct up_projection shape,
                                     int head);

static struct weight keys_of_head(scope s, struct weight whole, struct up_projection shape,
                                  int head)
{
    const int first = head * (shape.key_size + shape.value_size);
    return (struct weight){
        .matrix = recorder_rows(s, whole.matrix, first, shape.key_size),
        .transposed = true,
        .inputs = shape.key_size,
        .columns = shape.latent_size,
        .module = whole.module,
        .role = WEIGHT_ABSORBED,
    };
}

static struct weight values_of_head(scope s, struct weight whole, struct up_projection shape,
                                    int head)
{
    whole.first = head * (shape.key_size + shape.value_size) + shape.key_size;
    whole.columns = shape.value_size;
    return whole;
}

static value project_heads(scope s, value x, struct up_projection shape, weight_of_head *weight_of)
{
    const int rows = recorder_width(s, axis_heads(shape.heads, shape.key_size + shape.value_size));
    recorder_width(s, axis_heads(shape.heads, shape.latent_size));
    const struct weight whole = {recorder_take(s, "weight", rows, shape.latent_size),
                                 .inputs = shape.latent_size, .module = s.path};
    if (recorder_failed(s))
        return (value){NO_VALUE};

    struct weight *weights = memory_alloc(shape.heads, sizeof *weights);
    for (int head = 0; head < shape.heads; head++)
        weights[head] = weight_of(s, whole, shape, head);
    const value y =
        recorder_add_bank(s, x, weights, (struct bank){BANK_HEADS, .count = shape.heads},
                          axis_heads(shape.heads, weights->columns));
    free(weights);
    return y;
}

value absorb_keys(scope s, const char *name, value q, struct up_projection shape)
{
    return project_heads(scope_in(s, name), q, shape, keys_of_head);
}

value expand_values(scope s, const char *name, value x, struct up_projection shape)
{
    return project_heads(scope_in(s, name), x, shape, values_of_head);
}

value attend_latent(scope s, value q, value k, struct attention settings)
{
    return attend(s, q, k, (value){NO_VALUE}, settings);
}
