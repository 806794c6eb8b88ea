/* One tier's kernel table. The build compiles this file for each, and defines KERNELS and
 * KERNELS_NAME. */
#include "backend/cpu/kernels/activations.h"
#include "backend/cpu/kernels/filling.h"
#include "backend/cpu/kernels/low_rank.h"
#include "backend/cpu/kernels/probes.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/kernels/rowwise.h"
#include "backend/cpu/kernels/softmax.h"

const struct kernels KERNELS = {
    .name = KERNELS_NAME,
    .tile_rows = TILE_ROWS,
    .one_pass_rows = WHOLE_PANEL_ROWS,
    .packs_pairs = HAS_PAIR_PRODUCTS,
    .pack = pack,
    .multiply = multiply,
    .fill_cell = fill_cell,
    .narrow = narrow,
    .widen = widen,
    .make_lean = make_lean,
    .restore = restore,
    .shrink = shrink,
    .expand = expand,
    .add = add,
    .clamp = clamp,
    .scale = scale_by,
    .soft_cap = soft_cap,
    .normalize = normalize,
    .silu = silu,
    .gelu = gelu,
    .gelu_tanh = gelu_tanh,
    .gelu_quick = gelu_quick,
    .relu = relu,
    .tanh = hyperbolic_tangent,
    .sigmoid = sigmoid,
    .rotate = rotate,
    .maximum = maximum,
    .tilt = tilt,
    .exponentiate = exponentiate,
    .weigh = weigh,
    .merge = merge,
    .probe_memory = probe_memory,
    .probe_arithmetic = probe_arithmetic,
};
