/* The ops that compute each row from the same row of their inputs. */
#include "backend/cpu/delta.h"
#include "base/numeric.h"

enum {
    TASK_FLOATS = 8192 /* less work than this is not worth handing to another core */
};

struct row_op {
    const struct cpu *cpu;
    const struct op *op;
    struct rows x, y, out;
    struct columns focus;
    int task_rows;
};

static const struct op_deltas *row_deltas(const struct row_op *r, int row)
{
    return deltas_of(r->cpu, r->out, row, (int)(r->op - r->cpu->base.plan->ops.items));
}

static void look_up(const struct row_op *r, int row, int index)
{
    const struct op_deltas *deltas = row_deltas(r, row);
    float *out = row_at(r->out, row);
    lookup_row(&cpu_weights(r->cpu, r->op)->matrix, deltas ? deltas->parts : NULL, index, out);
    if (deltas)
        lookup_adapt(r->cpu->kernels, deltas->parts, index, out);
}

static void embed_token(const struct row_op *r, int row)
{
    const struct step *step = r->cpu->step;
    struct step_token token = step_tokens(step)[row];
    if (token.token == TOKEN_PENDING)
        token.token = r->cpu->last_drawn[step_chunks(step)[token.chunk].slot];

    const int rank = r->cpu->base.plan->share.rank;
    const struct columns own = tokens_of_row(r->cpu, r->out, row, rank);
    if (token.token == TOKEN_GIVEN && rank == 0)
        memcpy(row_at(r->out, row), step_given(step, token.given), r->out.width * sizeof(float));
    else if (token.token >= own.first && token.token - own.first < own.count)
        look_up(r, row, token.token);
    else
        memset(row_at(r->out, row), 0, r->out.width * sizeof(float));
}

static void embed_position(const struct row_op *r, int row)
{
    const int position = step_tokens(r->cpu->step)[row].position;
    if (position < r->op->weights[0].columns)
        look_up(r, row, position);
    else
        memset(row_at(r->out, row), 0, r->out.width * sizeof(float));
}

static void take_given(const struct row_op *r, int row)
{
    memcpy(row_at(r->out, row), step_given(r->cpu->step, row), r->out.width * sizeof(float));
}

/* Rounded where transformers rounds. */
static void sinusoids(const struct row_op *r, int row)
{
    const float position = (float)step_tokens(r->cpu->step)[row].position;
    const int half = r->out.width / 2;
    const float fall = (float)(-numeric_log(10000) / (half - 1));
    float *out = row_at(r->out, row);
    for (int i = 0; i < half; i++) {
        const struct sincos turn = numeric_sincos(position * (float)numeric_exp(fall * (float)i));
        out[i] = (float)turn.sin;
        out[half + i] = (float)turn.cos;
    }
}

static void embed_type(const struct row_op *r, int row)
{
    look_up(r, row, step_tokens(r->cpu->step)[row].type);
}

static void angles(const struct row_op *r, int row)
{
    const struct rope *rope = r->op->rope;
    const struct step_token *token = &step_tokens(r->cpu->step)[row];
    float *out = row_at(r->out, row);
    const int half = rope->size / 2;
    const int by_width = half - rope->spatial[1], by_height = by_width - rope->spatial[0];
    for (int i = 0; i < half; i++) {
        const int offset = i < by_height ? 0 : token->offsets[i >= by_width];
        const float position = (float)(token->position + offset);
        struct sincos turn = numeric_sincos(position * rope->frequencies[i]);
        out[i] = (float)turn.cos * rope->gain;
        out[half + i] = (float)turn.sin * rope->gain;
    }
}

static void norm(const struct row_op *r, int row)
{
    const struct kernels *kernels = r->cpu->kernels;
    const struct op_deltas *deltas = row_deltas(r, row);
    const struct normalization *settings =
        deltas ? &deltas->norm : &cpu_weights(r->cpu, r->op)->norm;
    const float *x = row_at(r->x, row);
    if (r->op->inputs[1]) {
        float *sum = row_at(cpu_rows(r->cpu, r->op->outputs[1]), row);
        kernels->add(sum, x, row_at(r->y, row), r->op->factor, r->out.width);
        x = sum;
    }
    for (int done = 0; done < r->out.width; done += settings->size)
        kernels->normalize(row_at(r->out, row) + done, x + done, settings);
}

/* Puts the even dimensions first. */
static const float *part_pairs(float *halves, const float *pairs, int size)
{
    for (int i = 0; i < size / 2; i++) {
        halves[i] = pairs[2 * i];
        halves[size / 2 + i] = pairs[2 * i + 1];
    }
    return halves;
}

static void rotary(const struct row_op *r, int row)
{
    int head_size = r->cpu->base.plan->values.items[r->op->inputs[0]].axis.size;
    const float *x = row_at(r->x, row);
    float *out = row_at(r->out, row);
    if (r->y.width < head_size)
        memcpy(out, x, r->out.width * sizeof *out);

    _Alignas(LINE) float halves[MAX_HEAD_SIZE];
    for (int done = 0; done < r->out.width; done += head_size) {
        const float *head =
            r->op->interleaved ? part_pairs(halves, x + done, r->y.width) : x + done;
        r->cpu->kernels->rotate(out + done, head, row_at(r->y, row), r->y.width);
    }
}

static void concatenate(const struct row_op *r, int row)
{
    const struct axis heads = r->cpu->base.plan->values.items[r->op->outputs[0]].axis;
    const size_t x_size = r->x.width / heads.count, y_size = heads.size - x_size;
    float *out = row_at(r->out, row);
    for (int head = 0; head < heads.count; head++, out += heads.size) {
        memcpy(out, row_at(r->x, row) + head * x_size, x_size * sizeof *out);
        memcpy(out + x_size, row_at(r->y, row) + head * y_size, y_size * sizeof *out);
    }
}

static void add(const struct row_op *r, int row)
{
    r->cpu->kernels->add(row_at(r->out, row), row_at(r->x, row), row_at(r->y, row), r->op->factor,
                         r->out.width);
}

static void scale(const struct row_op *r, int row)
{
    const float factor = backend_factor_of(r->cpu->base.plan, r->op, r->cpu->dtype);
    float *out = memcpy(row_at(r->out, row), row_at(r->x, row), r->out.width * sizeof(float));
    r->cpu->kernels->scale(out, factor, ROUND_UP(r->out.width, CELL));
}

static void clamp(const struct row_op *r, int row)
{
    r->cpu->kernels->clamp(row_at(r->out, row), row_at(r->x, row), r->op->factor, r->out.width);
}

static void activate(const struct row_op *r, int row)
{
    const float *factor = r->op->kind == OP_GATE ? row_at(r->y, row) : NULL;
    cpu_activation(r->cpu, r->op->activation)(row_at(r->out, row), row_at(r->x, row), factor,
                                              ROUND_UP(r->out.width, CELL));
}

static void unit_length(const struct row_op *r, int row)
{
    numeric_unit_length(row_at(r->out, row), row_at(r->x, row), r->out.width);
}

static void select_row(const struct row_op *r, int row)
{
    memcpy(row_at(r->out, row), row_at(r->x, step_outputs(r->cpu->step)[row].row),
           r->out.width * sizeof(float));
}

static void run_rows(void *context, int task, int thread)
{
    static void (*const by_kind[OP_KINDS])(const struct row_op *, int row) = {
        [OP_EMBED_TOKENS] = embed_token,
        [OP_EMBED_POSITIONS] = embed_position,
        [OP_EMBED_TYPES] = embed_type,
        [OP_ANGLES] = angles,
        [OP_NORM] = norm,
        [OP_ROTARY] = rotary,
        [OP_ADD] = add,
        [OP_SCALE] = scale,
        [OP_CLAMP] = clamp,
        [OP_ACTIVATE] = activate,
        [OP_GATE] = activate,
        [OP_UNIT_LENGTH] = unit_length,
        [OP_SELECT] = select_row,
        [OP_CONCATENATE] = concatenate,
        [OP_GIVEN] = take_given,
        [OP_SINUSOIDS] = sinusoids,
    };
    const struct row_op *r = context;
    int end = MIN_OF((task + 1) * r->task_rows, r->focus.count);
    for (int row = task * r->task_rows; row < end; row++)
        by_kind[r->op->kind](r, r->focus.first + row);
}

void rows_op(struct backend *backend, const struct op *op)
{
    const struct cpu *cpu = cpu_of(backend);
    struct row_op r = {cpu, op, cpu_rows(cpu, op->inputs[0]), cpu_rows(cpu, op->inputs[1]),
                       cpu_rows(cpu, op->outputs[0])};
    r.task_rows = DIVIDE_UP(TASK_FLOATS, r.out.width);
    r.focus = cpu_focus(cpu, r.out);
    pool_run(cpu->pool, DIVIDE_UP(r.focus.count, r.task_rows), run_rows, &r);
}
