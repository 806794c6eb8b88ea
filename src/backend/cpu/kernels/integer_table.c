/* One tier's table of integer kernels. The build compiles this file for each, as it does table.c.
 */
#include "backend/cpu/kernels/integer_packing.h"
#include "backend/cpu/kernels/integer_product.h"
#include "backend/cpu/kernels/quantizing.h"

const struct integer_kernels KERNELS = {
    .name = KERNELS_NAME,
    .pack = pack,
    .multiply = multiply,
    .quantize = quantize,
    .place = place,
    .probe_arithmetic = probe_arithmetic,
};
