/* Applies the last activation, and lays the results out as vLLM does. */
#include "api/vector/answer.h"

#include <float.h>
#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <time.h>

#include "api/emit.h"
#include "base/numeric.h"

enum {
    NUMBER_SIZE = 22
};

void vector_answer_begin(const struct api *api, enum endpoint endpoint, struct str id,
                         struct buffer *out)
{
    const char *prefix = endpoint == ENDPOINT_EMBEDDINGS ? "embd-"
                         : endpoint == ENDPOINT_POOLING  ? "pool-"
                         : endpoint == ENDPOINT_CLASSIFY ? "classify-"
                                                         : "score-";
    emit_object(out, NULL);
    emit_id(out, prefix, id);
    if (endpoint != ENDPOINT_RERANK) {
        emit_string(out, "object", "list");
        emit_int(out, "created", time(NULL));
    }
    emit_string(out, "model", api->names[0]);
    emit_array(out, endpoint == ENDPOINT_RERANK ? "results" : "data");
}

static double exponential(double x)
{
    return numeric_exp(fmin(fmax(x, -600), 600));
}

static void softmax(float *row, int count)
{
    double largest = -INFINITY, sum = 0;
    for (int i = 0; i < count; i++)
        largest = fmax(largest, row[i]);
    for (int i = 0; i < count; i++)
        sum += exponential(row[i] - largest);
    for (int i = 0; i < count; i++)
        row[i] = (float)(exponential(row[i] - largest) / sum);
}

/* A vector is cut before it gets unit length, as Matryoshka models are trained. */
static void finish_row(const struct vector_task *task, float *row)
{
    const struct pooler *pooler = task->model.pooler;
    for (int i = 0; pooler_classifies(pooler) && i < task->dimensions; i++) {
        const double score = (row[i] - pooler->logit_mean) / pooler->logit_sigma;
        row[i] =
            (float)(task->finishing == FINISHING_SIGMOID ? 1 / (1 + exponential(-score))
                                                         : fmin(fmax(score, -FLT_MAX), FLT_MAX));
    }
    if (task->finishing == FINISHING_SOFTMAX)
        softmax(row, task->dimensions);
    if (task->finishing == FINISHING_UNIT_LENGTH)
        numeric_unit_length(row, row, task->dimensions);
}

static void write_numbers(const char *key, const float *row, int count, struct buffer *out)
{
    emit_array(out, key);
    for (int i = 0; i < count; i++)
        emit_float(out, NULL, row[i]);
    emit_array_end(out);
}

/* Both architectures that we build for are little-endian. */
static void write_base64(const struct vector_task *task, const float *rows, size_t count,
                         struct buffer *out)
{
    const size_t each = dtype_size(task->binary);
    const size_t size = count * task->dimensions * each;
    unsigned char *bytes = memory_alloc(size, 1);
    for (size_t i = 0; i < count; i++)
        dtype_narrow(bytes + i * task->dimensions * each, rows + i * task->model.width,
                     task->binary, task->dimensions);
    for (size_t at = 0; task->big_endian && at < size; at += each) {
        for (size_t i = at, j = at + each - 1; i < j; i++, j--) {
            const unsigned char low = bytes[i];
            bytes[i] = bytes[j];
            bytes[j] = low;
        }
    }

    unsigned char *text = memory_alloc(DIVIDE_UP(size, 3) * 4 + 1, 1);
    EVP_EncodeBlock(text, bytes, (int)size);
    buffer_format(out, "\"%s\"", text);
    free(text);
    free(bytes);
}

static void write_vectors(const struct vector_task *task, const float *rows, size_t count,
                          struct buffer *out)
{
    const bool is_embedding = task->endpoint == ENDPOINT_EMBEDDINGS;
    emit_string(out, "object", is_embedding ? "embedding" : "pooling");
    emit_key(out, is_embedding ? STR("embedding") : STR("data"));
    if (task->binary != DTYPE_OTHER) {
        write_base64(task, rows, count, out);
    } else if (!pooler_is_per_token(task->model.pooler)) {
        write_numbers(NULL, rows, task->dimensions, out);
    } else {
        emit_array(out, NULL);
        for (size_t i = 0; i < count; i++)
            write_numbers(NULL, rows + i * task->model.width, task->dimensions, out);
        emit_array_end(out);
    }
}

/* transformers names the labels that the config does not. */
static void write_labels(const struct vector_task *task, const float *row, struct buffer *out)
{
    int best = 0;
    for (int i = 1; i < task->dimensions; i++)
        best = row[i] > row[best] ? i : best;
    char usual[32];
    snprintf(usual, sizeof usual, "LABEL_%d", best);
    const json_t *name = json_object_get(task->model.pooler->labels, usual + strlen("LABEL_"));

    emit_text(out, "label", json_is_string(name) ? str_from_json(name) : str_from(usual));
    write_numbers("probs", row, task->dimensions, out);
    emit_int(out, "num_classes", task->dimensions);
}

static void write_items(const struct vector_task *task, const float *rows, struct buffer *out)
{
    for (size_t i = 0; i < task->inputs.items.count; i++) {
        emit_object(out, NULL);
        emit_int(out, "index", (int64_t)i);
        if (task->endpoint == ENDPOINT_CLASSIFY)
            write_labels(task, rows, out);
        else
            write_vectors(task, rows, vector_task_rows(task, i), out);
        emit_object_end(out);
        rows += vector_task_rows(task, i) * task->model.width;
    }
}

static float cosine(const float *a, const float *b, int count)
{
    double product = 0, squares_a = 0, squares_b = 0;
    for (int i = 0; i < count; i++) {
        product += (double)a[i] * b[i];
        squares_a += (double)a[i] * a[i];
        squares_b += (double)b[i] * b[i];
    }
    return (float)(product / fmax(sqrt(squares_a * squares_b), 1e-16));
}

struct ranked {
    float score;
    int index;
};

static int best_first(const void *first, const void *second)
{
    const struct ranked *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score)
                                : a->index - b->index;
}

static void write_score(const struct vector_task *task, struct ranked item, struct buffer *out)
{
    emit_object(out, NULL);
    emit_int(out, "index", item.index);
    if (task->endpoint == ENDPOINT_RERANK) {
        emit_object(out, "document");
        emit_text(out, "text", task->documents.items[item.index]);
        emit_null(out, "multi_modal");
        emit_object_end(out);
        emit_float(out, "relevance_score", item.score);
    } else {
        emit_string(out, "object", "score");
        emit_float(out, "score", item.score);
    }
    emit_object_end(out);
}

static void write_scores(const struct vector_task *task, const float *rows, struct buffer *out)
{
    const size_t queries = task->inputs.queries, width = task->model.width;
    size_t count = task->inputs.items.count - queries;
    struct ranked *items = memory_alloc(count, sizeof *items);
    for (size_t i = 0; i < count; i++) {
        const float *own = rows + (queries + i) * width;
        const float *query = rows + (queries == 1 ? 0 : i) * width;
        items[i] = (struct ranked){queries ? cosine(query, own, task->dimensions) : *own, (int)i};
    }

    if (task->endpoint == ENDPOINT_RERANK) {
        qsort(items, count, sizeof *items, best_first);
        count = task->top_n;
    }
    for (size_t i = 0; i < count; i++)
        write_score(task, items[i], out);
    free(items);
}

static void write_ids(const struct inputs *inputs, struct buffer *out)
{
    emit_array(out, "token_ids");
    for (size_t i = 0; i < inputs->items.count; i++) {
        const struct engine_input *input = &inputs->items.items[i];
        emit_ints(out, NULL, &(int_array){(int32_t *)input->ids, input->length});
    }
    emit_array_end(out);
}

void vector_answer_end(const struct vector_task *task, float *values, struct buffer *out)
{
    for (size_t at = 0; at < task->values; at += task->model.width)
        finish_row(task, values + at);
    if (task->endpoint & ENDPOINTS_OF_PAIRS)
        write_scores(task, values, out);
    else
        write_items(task, values, out);
    emit_array_end(out);
    if (task->reports_ids)
        write_ids(&task->inputs, out);

    int64_t tokens = 0;
    for (size_t i = 0; i < task->inputs.items.count; i++)
        tokens += task->inputs.items.items[i].length;
    emit_object(out, "usage");
    emit_int(out, "prompt_tokens", tokens);
    emit_int(out, "total_tokens", tokens);
    if (task->endpoint != ENDPOINT_RERANK) {
        emit_int(out, "completion_tokens", 0);
        emit_null(out, "prompt_tokens_details");
    }
    emit_object_end(out);
    emit_object_end(out);
}

size_t vector_answer_size(const struct vector_task *task)
{
    size_t size = task->values * (task->binary == DTYPE_OTHER ? NUMBER_SIZE : sizeof(float));
    for (size_t i = 0; i < task->documents.count; i++)
        size += task->documents.items[i].size;
    return size;
}
