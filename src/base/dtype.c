/* Names and bulk conversions of floating-point types. */
#include "base/dtype.h"

#include "base/memory.h"

static const struct {
    const char *name;
    enum dtype dtype;
} names[] = {
    {"float32", DTYPE_F32}, {"float16", DTYPE_F16}, {"bfloat16", DTYPE_BF16},
    {"float", DTYPE_F32},   {"half", DTYPE_F16},
};

const char *dtype_name(enum dtype dtype)
{
    return dtype == DTYPE_OTHER ? "other" : names[dtype].name;
}

enum dtype dtype_from_name(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(names); i++) {
        if (strcmp(name, names[i].name) == 0)
            return names[i].dtype;
    }
    return DTYPE_OTHER;
}

void dtype_widen(float *to, const void *from, enum dtype dtype, size_t count)
{
    const uint16_t *halves = from;
    if (dtype == DTYPE_F32) {
        memcpy(to, from, count * sizeof *to);
        return;
    }
    for (size_t i = 0; i < count; i++)
        to[i] = dtype == DTYPE_BF16 ? float_from_bf16(halves[i]) : float_from_f16(halves[i]);
}

void dtype_narrow(void *to, const float *from, enum dtype dtype, size_t count)
{
    uint16_t *halves = to;
    if (dtype == DTYPE_F32) {
        memcpy(to, from, count * sizeof *from);
        return;
    }
    for (size_t i = 0; i < count; i++)
        halves[i] = dtype == DTYPE_BF16 ? float_to_bf16(from[i]) : float_to_f16(from[i]);
}
