/* Folds, in order, the partial results of tokens whose keys were dealt to several blocks. A warp
 * takes MERGE_COLUMNS columns of one head of one token. */
#include "backend/cuda/kernels/attention.cuh"

enum {
    BATCH = 16 /* partial results that are fetched at once */
};

KERNEL(attention_merge_spans, merge_args, MERGE_WARPS *WARP, 3)
{
    grid_release();
    const attention_output &out = args.out;
    const attention_merge merge = args.merges[blockIdx.x];
    const int head = blockIdx.y * MERGE_WARPS + threadIdx.x / WARP;
    const int column = blockIdx.z * MERGE_COLUMNS + threadIdx.x % WARP * 4;
    grid_wait();
    if (merge.count == 0 || head >= out.heads || column >= out.size)
        return;

    softmax total = {NO_PEAK, 0};
    float4 mixed = make_float4(0, 0, 0, 0);
    for (int first = 0; first < merge.count; first += BATCH) {
        float4 values[BATCH];
        float2 notes[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            values[i] = make_float4(0, 0, 0, 0);
            notes[i] = make_float2(NO_PEAK, 0);
            if (first + i < merge.count) {
                const float *row = partial_row(out, merge.first + (first + i) * merge.stride, head);
                values[i] = *(const float4 *)(row + column);
                notes[i] = *(const float2 *)(row + out.padded_size);
            }
        }
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            const fold_factors factors = fold_softmax(total, {notes[i].x, notes[i].y});
            mixed = make_float4(
                fold(mixed.x, values[i].x, factors), fold(mixed.y, values[i].y, factors),
                fold(mixed.z, values[i].z, factors), fold(mixed.w, values[i].w, factors));
        }
    }
    const destination to = final_destination(out, merge.token, head, total.sum);
    write_pairs<2>(out, to,
                   {column, 2, {make_float2(mixed.x, mixed.y), make_float2(mixed.z, mixed.w)}});
}
