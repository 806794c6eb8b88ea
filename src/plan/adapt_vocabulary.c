/* Works out an adapter's vocabulary, and which rows of the embedding and the head it replaces. PEFT
 * saves both matrices whole for the sake of a few new tokens, so only rows that differ are kept. */
#include <inttypes.h>
#include <math.h>

#include "plan/adapt_parts.h"

enum {
    COMPARED_FLOATS = 1 << 16 /* at a time */
};

/* Where the rows of the embedding, or of the head, come from. Later ones cover earlier ones. */
struct sources {
    struct tensor *whole;    /* in place of the model's matrix */
    struct tensor *new_rows; /* after the model's */
    struct tensor *trained;  /* for the trainable tokens */
    const json_t *tokens;
};

static struct sources find_sources(const struct adapter_module *module,
                                   const struct adapter_module *tied)
{
    struct tensor *base = module->tensors[ROLE_BASE_WEIGHT];
    struct sources sources = {module->tensors[ROLE_OWN_WEIGHT],
                              .trained = module->tensors[ROLE_TOKENS],
                              .tokens = module->settings.tokens};
    if (base && sources.whole)
        base->used = true;
    if (!sources.whole)
        sources.whole = base || !tied ? base : tied->tensors[ROLE_BASE_WEIGHT];
    return sources;
}

static int64_t rows_of(const struct tensor *tensor)
{
    return tensor->rank == 2 ? MIN_OF(MAX_OF(tensor->shape[0], 1), MAX_CONFIG_SIZE) : 1;
}

static int count_rows(const struct fitting *fitting, const struct sources *sources,
                      const struct weight *weight)
{
    int64_t rows = sources->whole ? rows_of(sources->whole) : weight->columns;
    if (sources->new_rows && rows == weight->columns)
        rows += rows_of(sources->new_rows);

    const struct tensor *last = sources->new_rows ? sources->new_rows : sources->whole;
    if (!last || rows <= weight->columns + MAX_ADDED_TOKENS)
        return (int)rows;
    error_set(fitting->error, ERROR_TOO_LARGE,
              "%s: tensor %s adds %" PRId64 " tokens, and the most is %d", last->path, last->name,
              rows - weight->columns, MAX_ADDED_TOKENS);
    return weight->columns;
}

/* `rows` has an entry for each of the change's columns, here and below. */
static void cover_differing(const struct fitting *fitting, const struct change *change,
                            const struct tensor *whole, struct replacement *rows)
{
    const size_t width = change->weight->inputs;
    const int shared = MIN_OF((int)whole->shape[0], change->weight->columns);
    const int batch = (int)DIVIDE_UP(COMPARED_FLOATS, width);
    float *ours = memory_alloc(batch * width, sizeof *ours);
    float *theirs = memory_alloc(batch * width, sizeof *theirs);
    for (int done = 0; done < shared; done += batch) {
        const int count = MIN_OF(shared - done, batch);
        if (!tensor_read_floats(change->weight->matrix, done * width, count * width, ours,
                                fitting->error) ||
            !tensor_read_floats(whole, done * width, count * width, theirs, fitting->error))
            break;
        for (int i = 0; i < count; i++) {
            if (memcmp(ours + i * width, theirs + i * width, width * sizeof *ours) != 0)
                rows[done + i] = (struct replacement){done + i, done + i, whole};
        }
    }
    free(ours);
    free(theirs);

    for (int i = shared; i < whole->shape[0]; i++)
        rows[i] = (struct replacement){i, i, whole};
}

static void cover_trained(const struct fitting *fitting, const struct change *change,
                          const struct sources *sources, struct replacement *rows)
{
    const size_t count = json_array_size(sources->tokens);
    if (count == 0 || rows_of(sources->trained) != (int64_t)count) {
        error_set(fitting->error, ERROR_INVALID,
                  "%s: tensor %s does not have a row for each of the %zu trainable_token_indices",
                  sources->trained->path, sources->trained->name, count);
        return;
    }

    const struct tensor *trained =
        fitting_take(fitting, sources->trained, (int)count, change->weight->inputs);
    for (size_t i = 0; trained && i < count; i++) {
        const json_t *entry = json_array_get(sources->tokens, i);
        const double token = json_is_number(entry) ? json_number_value(entry) : -1;
        if (token >= 0 && token < change->columns && token == floor(token))
            rows[(int)token] = (struct replacement){(int)token, (int)i, trained};
        else
            error_set(fitting->error, ERROR_INVALID,
                      "%s: entry %zu of trainable_token_indices is not a token id from 0 to %d",
                      trained->path, i, change->columns - 1);
    }
}

static void take_rows(const struct fitting *fitting, struct change *change,
                      const struct sources *sources)
{
    const struct weight *weight = change->weight;
    if (fitting->error->kind || (!sources->whole && !sources->new_rows && !sources->trained))
        return;
    struct replacement *rows = memory_alloc(change->columns, sizeof *rows);

    if (sources->whole &&
        fitting_take(fitting, sources->whole, (int)rows_of(sources->whole), weight->inputs))
        cover_differing(fitting, change, sources->whole, rows);
    const int added = change->columns - weight->columns;
    if (added > 0 && fitting_take(fitting, sources->new_rows, added, weight->inputs)) {
        for (int i = weight->columns; i < change->columns; i++)
            rows[i] = (struct replacement){i, i - weight->columns, sources->new_rows};
    }
    if (sources->trained)
        cover_trained(fitting, change, sources, rows);

    for (int i = 0; i < change->columns; i++) {
        if (rows[i].source)
            array_push(&change->replacements, rows[i]);
    }
    free(rows);
}

/* Where the head's rows come from; may add to `inputs`, if the two are tied. */
static struct sources find_head_sources(struct adapter_files *files, const struct change *embedding,
                                        const struct change *head, struct sources *inputs)
{
    const bool tied = embedding->weight->matrix == head->weight->matrix;
    const struct adapter_module input = adapter_files_find(files, embedding->weight->module);
    const struct adapter_module output = adapter_files_find(files, head->weight->module);
    inputs->whole = find_sources(&input, tied ? &output : NULL).whole;

    struct sources outputs = find_sources(&output, tied ? &input : NULL);
    outputs.new_rows = files->new_outputs || !tied ? files->new_outputs : files->new_inputs;

    /* A tied head follows the embedding's trainable tokens, unless it has its own. */
    if (tied && !outputs.trained && !output.tensors[ROLE_OWN_WEIGHT])
        outputs.trained = inputs->trained;
    if (tied && (!outputs.tokens || outputs.trained == inputs->trained))
        outputs.tokens = inputs->tokens;
    return outputs;
}

void fitting_take_vocabulary(const struct fitting *fitting, struct change *embedding,
                             struct change *head)
{
    struct adapter_files *files = fitting->files;
    const struct adapter_module input = adapter_files_find(files, embedding->weight->module);
    struct sources inputs = find_sources(&input, NULL);
    inputs.new_rows = files->new_inputs;
    const struct sources outputs =
        head ? find_head_sources(files, embedding, head, &inputs) : (struct sources){0};
    if (adapter_config_trains_tokens(files->config) && !inputs.trained && !outputs.trained)
        error_set(fitting->error, ERROR_MALFORMED,
                  "%s: the rows of trainable_token_indices are missing",
                  files->files.items[0].path);

    embedding->columns = count_rows(fitting, &inputs, embedding->weight);
    take_rows(fitting, embedding, &inputs);
    if (!head)
        return;

    head->columns = count_rows(fitting, &outputs, head->weight);
    if (embedding->columns != head->columns)
        error_set(fitting->error, ERROR_INVALID,
                  "%s: the adapter gives the embedding %d rows and the head %d; one that resizes "
                  "the vocabulary must save both",
                  array_last(&files->files).path, embedding->columns, head->columns);
    take_rows(fitting, head, &outputs);
}
