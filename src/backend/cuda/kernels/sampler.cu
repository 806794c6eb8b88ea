/* Turns rows of logits into tokens and their logprobs, as cpu/sampler.c does. The whole GPU finds
 * the maxima; then one block does all the rest for a row. */
#include "backend/cuda/kernels/draw.cuh"

DEVICE logits_row row_of(const sampler_args &args, int row)
{
    const seating &s = args.seating;
    const int count = s.seats ? s.adapters[s.seats[row]].vocab_size : args.vocab_size;
    return {args.logits + (size_t)row * args.stride, count, DIVIDE_UP(count, LOGITS_RUN),
            args.maxima + (size_t)row * (args.stride / LOGITS_RUN), 0};
}

/* Blocks: [runs / warps][rows]. */
KERNEL(sampler_survey, sampler_args, SURVEY_THREADS, 8)
{
    grid_follow();
    const logits_row row = row_of(args, blockIdx.y);
    const int run = (blockIdx.x * SURVEY_THREADS + threadIdx.x) / WARP;
    if (run >= row.runs)
        return;
    const float maximum = run_maximum(row, run);
    if (threadIdx.x % WARP == 0)
        row.maxima[run] = maximum;
}

DEVICE float clamp(double value)
{
    return (float)fmin(fmax(value, (double)-FLT_MAX), (double)FLT_MAX);
}

/* The mask is in the host's memory, so a warp fetches 32 words at once. */
DEVICE void apply_mask(logits_row &row, const token_value *edits, const step_edits &own)
{
    const uint32_t *mask = (const uint32_t *)(edits + STEP_MASK_AT(own));
    const int lane = threadIdx.x % WARP;
    for (int first = threadIdx.x - lane; first * 32 < row.count; first += blockDim.x) {
        const bool is_there = (first + lane) * 32 < own.masking * MASKED_PER_ENTRY;
        const uint32_t fetched = is_there ? mask[first + lane] : 0;
        for (int i = 0; i < WARP; i++) {
            const uint32_t word = __shfl_sync(ALL_LANES, fetched, i);
            const int token = (first + i) * 32 + lane;
            if (token < row.count && !(word >> lane & 1))
                row.values[token] = -INFINITY;
        }
    }
    logits_survey(row);
}

DEVICE void copy_allowed(const logits_row &raw, const token_value *allowed, int count, float *to)
{
    const float4 banned = make_float4(-INFINITY, -INFINITY, -INFINITY, -INFINITY);
    for (int i = threadIdx.x; i < DIVIDE_UP(raw.count, 4); i += blockDim.x)
        ((float4 *)to)[i] = count > 0 ? banned : ((const float4 *)raw.values)[i];
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const int token = allowed[i].token;
        to[token] = raw.values[token];
    }
}

/* A token may be listed several times, so one thread adds all of its biases, in their order. */
DEVICE void add_biases(float *values, const token_value *biases, int count)
{
    token_value *near = sampler_memory()->biases;
    for (int first = 0; first < count; first += blockDim.x) {
        const int taken = MIN_OF(count - first, (int)blockDim.x);
        __syncthreads();
        if ((int)threadIdx.x < taken)
            near[threadIdx.x] = biases[first + threadIdx.x];
        __syncthreads();
        for (int i = 0; i < taken; i++) {
            if ((near[i].token & (blockDim.x - 1)) == threadIdx.x)
                values[near[i].token] += near[i].value;
        }
    }
}

/* `count` is how often the output holds the token. No penalty bans a token, or lifts a ban. */
DEVICE float penalize(float logit, float count, const sampling &settings)
{
    if (!(fabsf(logit) <= FLT_MAX))
        return logit;
    const float repetition = settings.repetition_penalty;
    if (repetition != 0)
        logit = clamp(logit > 0 ? logit / repetition : logit * repetition);
    if (count > 0)
        logit = clamp(logit - settings.frequency_penalty * count - settings.presence_penalty);
    return logit;
}

DEVICE void edit(logits_row &row, const token_value *edits, const step_output &output)
{
    add_biases(row.values, edits, output.edits.biased);
    __syncthreads();
    for (int i = threadIdx.x; i < output.edits.seen; i += blockDim.x) {
        const token_value seen = edits[output.edits.biased + i];
        row.values[seen.token] = penalize(row.values[seen.token], seen.value, output.sampling);
    }
    logits_survey(row);
}

/* Makes the logits those of the distribution that was drawn from. */
DEVICE void apply_filters(logits_row &row, const nucleus &n)
{
    const float lowest = nucleus_edge(row, n);
    __syncthreads();
    for (int token = threadIdx.x; token < row.count; token += blockDim.x) {
        const float logit = row.values[token];
        row.values[token] = logit >= lowest ? clamp(logit / n.temperature) : -INFINITY;
    }
    logits_survey(row);
}

/* `spare` has room for all tokens. */
DEVICE void score(const logits_row &row, const step_output &output, int token, int32_t *spare,
                  scored_token *result)
{
    double normalizer = 0;
    if (!(output.sampling.logprobs_mode & LOGPROBS_AS_LOGITS))
        normalizer = row.maximum + log(logits_mass(row, 1, -INFINITY));

    const float chosen = row.values[token];
    const int above = logits_count_above(row, chosen);
    int count = 0;
    if (output.logprobs > 0) {
        count = logits_list(row, logits_select(row, output.logprobs), spare);
        logits_sort(row, spare, count);
    }
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        result->top[i] = {spare[i], clamp(row.values[spare[i]] - normalizer)};
    if (threadIdx.x == 0) {
        result->logprob = clamp(chosen - normalizer);
        result->rank = above + 1;
        result->top_count = count;
    }
}

struct verdict {
    int token;
    enum sampling_fault fault;
};

DEVICE verdict sample(const sampler_args &args, logits_row raw, const step_output &output)
{
    const sampling &settings = output.sampling;
    int token = MAX_OF(output.target, 0);
    if (!(fabsf(raw.maximum) <= FLT_MAX))
        return {token, FAULT_NOT_FINITE};
    if (output.edits.masking > 0)
        apply_mask(raw, args.edits, output.edits);

    const bool scores = output.logprobs != NO_LOGPROBS;
    const bool scores_raw = scores && !(settings.logprobs_mode & LOGPROBS_PROCESSED);
    float *spare = args.spare + (size_t)blockIdx.x * args.stride;
    logits_row row = raw;
    if (output.edits.allowed + output.edits.biased + output.edits.seen > 0) {
        const token_value *edits = args.edits + output.edits.first;
        if (scores_raw || output.edits.allowed > 0) {
            copy_allowed(raw, edits, output.edits.allowed, spare);
            row.values = spare;
            row.maxima += raw.runs;
        }
        edit(row, edits + output.edits.allowed, output);
    }
    if (!(fabsf(row.maximum) <= FLT_MAX))
        return {token, FAULT_NO_TOKEN};

    if (output.target == TOKEN_TO_DRAW)
        token = logits_favorite(row);
    if (settings.temperature > 0) {
        const nucleus n = nucleus_of(row, settings);
        if (output.target == TOKEN_TO_DRAW)
            token = draw_token(row, n,
                               {bits_at(settings.seed, output.index), 1.0 / settings.temperature,
                                n.lowest, token, raw.maxima + 2 * raw.runs});
        if (scores && !scores_raw)
            apply_filters(row, n);
    }
    if (scores) {
        row = scores_raw ? raw : row;
        score(row, output, token, (int32_t *)(row.values == spare ? raw.values : spare),
              &args.results[blockIdx.x]);
    }
    return {token, FAULT_NONE};
}

/* A block for each row, whose size is a power of two. */
KERNEL(sampler_draw, sampler_args, SAMPLER_THREADS, 1)
{
    grid_release();
    const int index = args.first_output + blockIdx.x;
    const step_output &output = args.step.outputs[index];
    const step_chunk &chunk = args.step.chunks[args.step.tokens[output.row].chunk];
    const int slot = index + 1 == chunk.first_output + chunk.output_count ? chunk.slot : -1;
    grid_wait();

    logits_row raw = row_of(args, blockIdx.x);
    float *maxima = (float *)(sampler_memory() + 1);
    for (int run = threadIdx.x; run < raw.runs; run += blockDim.x)
        maxima[run] = raw.maxima[run];
    raw.maxima = maxima;
    raw.maximum = block_max(own_maximum(raw), sampler_memory()->floats);

    const verdict v = sample(args, raw, output);
    if (threadIdx.x > 0)
        return;
    args.results[blockIdx.x].token = v.token;
    args.results[blockIdx.x].fault = v.fault;
    if (slot >= 0)
        args.step.last_drawn[slot] = v.token;
}
