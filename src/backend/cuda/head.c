/* Runs the head on some rows at a time, and samples from their logits. The sampler reads its edits
 * from pinned memory and writes its results there, so no copy is queued. */
#include "backend/cuda/head.h"

#include "backend/cuda/adapting.h"
#include "backend/cuda/exchange.h"
#include "backend/cuda/kernels/head.h"
#include "backend/cuda/sampler.h"

enum {
    KEPT_LIST_ITEMS = 1 << 20 /* more room than this is given back once it is not needed */
};

/* What a step in flight shares with the device. */
struct mailbox {
    struct scored_token *results;
    struct token_value *lists; /* the step's edits, and then its results' tops */
    size_t capacity;

    struct scored_token *destination;
    int count;
};

struct cuda_head {
    int stride;
    float *logits, *spare, *maxima;
    float *gains; /* of each logit, if the head has unit rows; otherwise NULL */
    struct mailbox mailboxes[MAX_QUEUED_STEPS];
};

void cuda_head_lay_out(struct cuda *cuda, struct region *region)
{
    const struct plan *plan = cuda->base.plan;
    if (!cuda->sampling)
        cuda->sampling = memory_alloc(1, sizeof *cuda->sampling);

    struct cuda_head *head = cuda->sampling;
    const int added = cuda->limits.adapters > 0 ? MAX_ADDED_TOKENS : 0;
    head->stride = ROUND_UP(plan->vocab_size + added, LOGITS_RUN);
    const size_t logits = (size_t)MIN_OF(cuda->limits.tokens, CUDA_HEAD_ROWS) * head->stride;
    head->logits = gpu_take(region, logits, sizeof(float));
    head->spare = gpu_take(region, logits, sizeof(float));
    head->maxima = gpu_take(region, logits / LOGITS_RUN, sizeof(float));
    if (plan->head_has_unit_rows)
        head->gains = gpu_take(region, plan->head.columns, sizeof(float));
}

bool cuda_head_load(struct cuda *cuda, struct error *error)
{
    struct cuda_head *head = cuda->sampling;
    for (int i = 0; i < MAX_QUEUED_STEPS; i++) {
        head->mailboxes[i].results = gpu_pin(
            cuda->gpu, cuda->limits.tokens * sizeof(struct scored_token), "drawn tokens", error);
        if (!head->mailboxes[i].results)
            return false;
    }
    if (head->gains)
        gpu_launch(cuda->gpu, (struct launch){
                                  .kernel = "head_measure",
                                  .args = &(struct head_measure_args){cuda->head, head->gains},
                                  .blocks = {DIVIDE_UP(cuda->head.columns[0], HEAD_THREADS / WARP)},
                                  .threads = HEAD_THREADS,
                              });
    return gpu_check(cuda->gpu, error);
}

const float *cuda_head_gains(const struct cuda *cuda)
{
    return cuda->sampling->gains;
}

static bool reserve_lists(struct gpu *gpu, struct mailbox *mailbox, size_t count)
{
    const bool is_wasteful = count == 0 && mailbox->capacity > KEPT_LIST_ITEMS;
    if (mailbox->lists && count <= mailbox->capacity && !is_wasteful)
        return true;
    if (!gpu_finish_if_watched(gpu))
        return false;

    struct error error = {0};
    gpu_unpin(gpu, mailbox->lists);
    mailbox->capacity = count + MIN_OF(count, KEPT_LIST_ITEMS) + KEPT_LIST_ITEMS / 64;
    mailbox->lists = gpu_pin(gpu, mailbox->capacity * sizeof *mailbox->lists,
                             "masks, penalties and top logprobs", &error);
    if (!mailbox->lists)
        gpu_fail(gpu, &error);
    return mailbox->lists != NULL;
}

static bool post(struct cuda *cuda, struct mailbox *mailbox)
{
    const struct step *step = cuda->step;
    const struct step_output *outputs = step_outputs(step);
    size_t count = step->edit_count;
    for (int i = 0; i < step->output_count; i++)
        count += MAX_OF(outputs[i].logprobs, 0);
    if (!reserve_lists(cuda->gpu, mailbox, count))
        return false;

    memcpy(mailbox->lists, step_edits(step), step->edit_count * sizeof *mailbox->lists);
    struct token_value *top = mailbox->lists + step->edit_count;
    for (int i = 0; i < step->output_count; i++) {
        mailbox->results[i] = (struct scored_token){.top = top};
        top += MAX_OF(outputs[i].logprobs, 0);
    }
    mailbox->count = step->output_count;
    return true;
}

/* `first` is a multiple of SLAB_ROWS. */
static struct view some_rows(struct view view, struct columns rows)
{
    const size_t row_bytes = (view.type == DTYPE_F32 ? view.stride : SLAB) * dtype_size(view.type);
    view.data = (char *)view.data + rows.first * row_bytes;
    view.rows = rows.count;
    return view;
}

/* Those of this rank's tokens, at the start of each row. */
static struct view compute_logits(struct cuda *cuda, struct columns rows, struct seating seating)
{
    const struct plan *plan = cuda->base.plan;
    const struct cuda_head *head = cuda->sampling;
    const struct view hidden = some_rows(cuda_view(cuda, plan->result), rows);
    const struct view logits = {head->logits, DTYPE_F32, rows.count,
                                cuda_adapting_head_columns(cuda), head->stride};
    const struct cuda_product product = {
        .matrix = &cuda->head,
        .input = cuda_linear_input(cuda, &cuda->head, (struct bank){0}, hidden),
        .outputs = {logits},
    };
    cuda_adapting_multiply(cuda, &product, seating);

    const struct head_finish_args args = {
        .logits = logits,
        .columns = plan->head.columns,
        .seating = seating,
        .gains = head->gains,
        .scale = plan->logit_scale,
        .cap = plan->logit_cap,
    };
    if (args.gains || args.scale != 1 || args.cap > 0)
        gpu_launch(cuda->gpu, (struct launch){
                                  .kernel = "head_finish",
                                  .args = &args,
                                  .blocks = {DIVIDE_UP(logits.width, HEAD_THREADS), rows.count},
                                  .threads = HEAD_THREADS,
                              });
    return logits;
}

/* Every rank draws the same tokens, so that none has to wait for them before its next step. */
void cuda_head_sample(struct cuda *cuda, struct scored_token *results)
{
    const struct plan *plan = cuda->base.plan;
    struct cuda_head *head = cuda->sampling;
    struct mailbox *mailbox = &head->mailboxes[cuda->flight];
    mailbox->destination = results;
    mailbox->count = 0;
    if (!post(cuda, mailbox))
        return;

    for (int first = 0; first < cuda->step->output_count; first += CUDA_HEAD_ROWS) {
        const int count = MIN_OF(cuda->step->output_count - first, CUDA_HEAD_ROWS);
        struct seating seating = cuda_adapting_seating(cuda, NULL, plan->result);
        seating.seats = seating.seats ? seating.seats + first : NULL;
        const struct view logits = compute_logits(cuda, (struct columns){first, count}, seating);
        if (plan->share.ranks > 1)
            cuda_exchange_logits(cuda, logits);
        cuda_sampler_run(cuda->gpu, &(struct sampler_args){
                                        .step = cuda->on_device,
                                        .first_output = first,
                                        .rows = count,
                                        .logits = logits.data,
                                        .spare = head->spare,
                                        .maxima = head->maxima,
                                        .stride = logits.stride,
                                        .vocab_size = plan->vocab_size,
                                        .seating = seating,
                                        .edits = mailbox->lists,
                                        .results = mailbox->results + first,
                                    });
    }
}

void cuda_head_collect(struct cuda *cuda, int flight)
{
    const struct mailbox *mailbox = &cuda->sampling->mailboxes[flight];
    for (int i = 0; i < mailbox->count; i++) {
        struct scored_token result = mailbox->results[i];
        struct token_value *top = mailbox->destination[i].top;
        if (result.top_count > 0)
            memcpy(top, result.top, result.top_count * sizeof *top);
        result.top = top;
        mailbox->destination[i] = result;
    }
}

void cuda_head_free(struct cuda *cuda)
{
    for (int i = 0; cuda->sampling && i < MAX_QUEUED_STEPS; i++) {
        gpu_unpin(cuda->gpu, cuda->sampling->mailboxes[i].results);
        gpu_unpin(cuda->gpu, cuda->sampling->mailboxes[i].lists);
    }
    free(cuda->sampling);
}
