/* Finds an attention module's scales. The spellings are those that vLLM remaps. */
#include "checkpoint/cache_scales.h"

#include <math.h>

/* Takes the next of `names` that the module has. */
static struct tensor *take_next(const struct catalog *catalog, struct str module, struct str *names)
{
    while (names->size > 0) {
        const struct str choice = str_next_choice(names);
        char *name = memory_copy(choice.data, choice.size);
        struct tensor *tensor = catalog_find_in(catalog, module, name);
        free(name);
        if (tensor) {
            tensor->used = true;
            return tensor;
        }
    }
    return NULL;
}

static float take_scale(const struct catalog *catalog, struct str module, struct str names,
                        struct error *error)
{
    const struct tensor *tensor = take_next(catalog, module, &names);
    float scale = 0;
    if (tensor &&
        (tensor->dtype == DTYPE_OTHER || tensor_elements(tensor) != 1 ||
         !tensor_read_floats(tensor, 0, 1, &scale, error) || !isnormal(scale) || scale < 0))
        error_set(error, ERROR_UNSUPPORTED, "%s: tensor %s must be one positive, finite number",
                  tensor->path, tensor->name);
    return scale;
}

struct cache_scales cache_scales_take(const struct catalog *catalog, struct str module,
                                      struct error *error)
{
    struct cache_scales scales;
    scales.keys = take_scale(catalog, module,
                             STR("k_scale|attn.k_scale|k_proj.k_scale|qkv_proj.k_scale|"
                                 "k_proj.output_scale|kv_scale|attn.kv_scale"),
                             error);
    scales.values = take_scale(catalog, module,
                               STR("v_scale|attn.v_scale|v_proj.v_scale|qkv_proj.v_scale|"
                                   "v_proj.output_scale|kv_scale|attn.kv_scale"),
                               error);
    if ((scales.keys == 0) != (scales.values == 0))
        error_set(error, ERROR_MALFORMED,
                  "the checkpoint has no %s for %.*s, though it has the other",
                  scales.keys == 0 ? "k_scale" : "v_scale", STR_ARGS(module));

    struct str zeros = STR("k_zero_point|v_zero_point|q_zero_point");
    for (const struct tensor *tensor; (tensor = take_next(catalog, module, &zeros));)
        if (!tensor_is_zero(tensor, error))
            error_set(error, ERROR_UNSUPPORTED, "%s: tensor %s must be zero", tensor->path,
                      tensor->name);

    /* Queries and softmax weights are never rounded to FP8. */
    struct str unused = STR("q_scale|attn.q_scale|q_proj.q_scale|q_proj.output_scale|prob_scale|"
                            "attn.prob_scale|prob_output_scale");
    while (take_next(catalog, module, &unused))
        continue;
    return error->kind == ERROR_NONE ? scales : (struct cache_scales){0};
}
