/* Finds the tensors of a quantized module, and checks them against the config. */
#include "checkpoint/packing.h"

#include "checkpoint/checkpoint.h"

/* The first error sticks, and a tensor that was refused is NULL. */
struct module {
    const struct packing_source *source;
    struct str name;
    struct packing *packing;
    struct error *error;
};

static struct str module_of(const char *name)
{
    return (struct str){name, strlen(name) - strlen(".weight")};
}

struct tensor *packing_find_codes(const struct catalog *catalog, const char *name)
{
    if (!str_ends_with(str_from(name), STR(".weight")))
        return NULL;
    struct tensor *codes = catalog_find(catalog, name);
    if (codes)
        return codes->dtype == DTYPE_OTHER ? codes : NULL;
    codes = catalog_find_in(catalog, module_of(name), "qweight");
    return codes ? codes : catalog_find_in(catalog, module_of(name), "weight_packed");
}

static struct tensor *find(const struct module *module, const char *name)
{
    return catalog_find_in(module->source->catalog, module->name, name);
}

/* CODE_NONE asks for floats. */
static struct tensor *take(const struct module *module, const char *name, enum code_type type)
{
    struct tensor *tensor = find(module, name);
    const struct schemes *schemes = module->source->schemes;
    if (!tensor) {
        error_set(module->error, ERROR_MALFORMED, "%s: tensor %.*s.%s is missing, which %s needs",
                  schemes->path, STR_ARGS(module->name), name, schemes->method);
    } else if (type == CODE_NONE ? tensor->dtype == DTYPE_OTHER : tensor->code_type != type) {
        error_set(module->error, ERROR_UNSUPPORTED,
                  "%s: tensor %s has type %s, but the %s config implies %s", tensor->path,
                  tensor->name, tensor->dtype_text, schemes->method, code_type_name(type));
    } else {
        tensor->used = true;
    }
    return module->error->kind == ERROR_NONE ? tensor : NULL;
}

/* A vector if `rows` is 0. */
static const struct tensor *shaped(const struct module *module, const struct tensor *tensor,
                                   int rows, int columns)
{
    const struct tensor wanted = tensor_of_shape(NULL, rows, columns);
    return tensor && tensor_check_shape(tensor, &wanted, module->error) ? tensor : NULL;
}

/* The first version of GPTQ stores each zero point less one, and a config may name the wrong one.
 * That shows when the points are symmetric. */
static void check_version(const struct module *module)
{
    const struct packing *packing = module->packing;
    const uint32_t ones = packing->scheme.coding == CODING_INT4 ? 0x11111111 : 0x01010101;
    const uint32_t middles = packing->scheme.coding == CODING_INT4 ? 0x88888888 : 0x80808080;
    const uint32_t other = packing->scheme.zeros_less_one ? middles : middles - ones;
    uint32_t words[16];
    const size_t count = MIN_OF(tensor_elements(packing->zeros), COUNT_OF(words));
    bool mislabelled = tensor_read(packing->zeros, 0, count, words, module->error);
    for (size_t i = 0; mislabelled && i < count; i++)
        mislabelled = words[i] == other;
    if (mislabelled)
        error_set(module->error, ERROR_MALFORMED,
                  "%s: tensor %s has the zero points of checkpoint_format '%s', but the config "
                  "names the other",
                  packing->zeros->path, packing->zeros->name,
                  packing->scheme.zeros_less_one ? "gptq_v2" : "gptq");
}

static void take_by_input(const struct module *module)
{
    struct packing *packing = module->packing;
    const int per_word = packing_codes_per_word(packing);
    const int output_words = DIVIDE_UP(packing->outputs, per_word);
    const struct tensor *codes = take(module, "qweight", CODE_INT32);
    packing->codes =
        packing->scheme.layout == LAYOUT_AWQ
            ? shaped(module, codes, packing->inputs, output_words)
            : shaped(module, codes, DIVIDE_UP(packing->inputs, per_word), packing->outputs);
    packing->scales =
        shaped(module, take(module, "scales", CODE_NONE), packing->groups, packing->outputs);
    packing->zeros =
        shaped(module, take(module, "qzeros", CODE_INT32), packing->groups, output_words);
    if (packing->zeros && packing->scheme.layout == LAYOUT_GPTQ && packing->scheme.symmetric)
        check_version(module);

    /* AutoGPTQ gives every linear a bias. */
    struct tensor *bias = find(module, "bias");
    if (bias && tensor_is_zero(bias, module->error))
        bias->used = true;
}

/* Only these two are known to lie part after part. */
static bool split_fused(const struct module *module, uint64_t parts)
{
    struct packing *packing = module->packing;
    const int64_t outputs = packing->outputs;
    int64_t first = outputs / 2, second = outputs;
    if (parts == 3 && str_ends_with(module->name, STR(".qkv_proj"))) {
        struct config model = module->source->model;
        const int heads = config_size(&model, "num_attention_heads");
        const int kv_heads = config_size_or(&model, "num_key_value_heads", heads);
        first = outputs * heads / (heads + 2 * kv_heads);
        second = (first + outputs) / 2;
    } else if (parts != 2 || !str_ends_with(module->name, STR(".gate_up_proj"))) {
        return false;
    }
    packing->part_ends[0] = (int)first;
    packing->part_ends[1] = (int)second;
    packing->part_ends[2] = (int)outputs;
    return true;
}

/* A single column may also be a vector, and a single number may have any rank. */
static const struct tensor *shaped_as_scales(const struct module *module,
                                             const struct tensor *tensor)
{
    const struct packing *packing = module->packing;
    int rows = DIVIDE_UP(packing->outputs, packing->scheme.rows);
    if (packing->part_ends[0])
        rows = packing->part_ends[1] == packing->outputs ? 2 : 3;
    if (tensor && tensor->rank < 2 && packing->groups == 1 &&
        tensor_elements(tensor) == (uint64_t)rows)
        return tensor;
    return shaped(module, tensor, rows, packing->groups);
}

static void take_scales(const struct module *module)
{
    struct packing *packing = module->packing;

    /* In spite of its name, weight_scale_inv too is what a code is multiplied by. */
    const bool blocks =
        packing->scheme.rows > 1 && strcmp(module->source->schemes->method, "fp8") == 0;
    const bool inverse =
        find(module, "weight_scale_inv") || (blocks && !find(module, "weight_scale"));
    const struct tensor *scales =
        take(module, inverse ? "weight_scale_inv" : "weight_scale", CODE_NONE);
    if (!scales)
        return;
    if (packing->scheme.rows == ROWS_AS_STORED) {
        const uint64_t count = tensor_elements(scales);
        packing->scheme.rows = count == 1 || split_fused(module, count) ? WHOLE_AXIS : 1;
    }
    packing->scales = shaped_as_scales(module, scales);
}

/* Early versions of compressed-tensors stored symmetric points too, and packed none. */
static void take_zeros(const struct module *module)
{
    struct packing *packing = module->packing;
    const char *name = "weight_zero_point";
    struct tensor *zeros = find(module, name);
    if (packing->scheme.symmetric) {
        if (zeros && !tensor_is_zero(zeros, module->error))
            error_set(module->error, ERROR_MALFORMED,
                      "%s: tensor %s is not zero, but the config says that it is symmetric",
                      zeros->path, zeros->name);
        if (zeros)
            zeros->used = true;
    } else if (packing->scheme.layout == LAYOUT_WORDS && packing->scheme.rows == 1 &&
               !(zeros && zeros->code_type == CODE_INT8)) {
        packing->zeros =
            shaped(module, take(module, name, CODE_INT32),
                   DIVIDE_UP(packing->outputs, packing_codes_per_word(packing)), packing->groups);
    } else {
        packing->zeros = shaped_as_scales(module, take(module, name, CODE_INT8));
    }
}

static void check_stored_shape(const struct module *module)
{
    struct tensor *tensor = find(module, "weight_shape");
    if (!tensor)
        return;
    const bool wide = tensor->code_type != CODE_INT32;
    union {
        int64_t wide[2];
        int32_t narrow[2];
    } shape;
    if (!shaped(module, take(module, "weight_shape", wide ? CODE_INT64 : CODE_INT32), 0, 2) ||
        !tensor_read(tensor, 0, 2, &shape, module->error))
        return;
    const struct packing *packing = module->packing;
    if ((wide ? shape.wide[0] : shape.narrow[0]) != packing->outputs ||
        (wide ? shape.wide[1] : shape.narrow[1]) != packing->inputs)
        error_set(module->error, ERROR_MALFORMED,
                  "%s: tensor %s does not hold [%d, %d], which config.json implies", tensor->path,
                  tensor->name, packing->outputs, packing->inputs);
}

static void take_by_output(const struct module *module)
{
    struct packing *packing = module->packing;
    const struct scheme *scheme = &packing->scheme;
    const bool words = scheme->layout == LAYOUT_WORDS;
    const enum code_type byte = scheme->coding == CODING_FP8 ? CODE_FP8 : CODE_INT8;
    packing->codes = shaped(
        module, take(module, words ? "weight_packed" : "weight", words ? CODE_INT32 : byte),
        packing->outputs, DIVIDE_UP(packing->inputs, words ? packing_codes_per_word(packing) : 1));
    take_scales(module);
    if (!packing->scales)
        return;
    take_zeros(module);
    check_stored_shape(module);

    /* Activations are never rounded as coarsely as these would have them. */
    static const char *const unused[] = {"input_scale", "input_zero_point", "activation_scale",
                                         "output_scale", "output_zero_point"};
    for (size_t i = 0; i < COUNT_OF(unused); i++) {
        struct tensor *tensor = find(module, unused[i]);
        if (tensor)
            tensor->used = true;
    }
}

/* Sorts the inputs by their groups, each of which must come out full. */
static bool sort_inputs(const struct module *module, const struct tensor *tensor,
                        const int32_t *group_of, int32_t *order)
{
    const struct packing *packing = module->packing;
    const int size = packing->quantized.group;
    int *filled = memory_alloc(packing->groups, sizeof *filled);
    for (int input = 0; !module->error->kind && input < packing->inputs; input++) {
        const int group = group_of[input];
        if (group < 0 || group >= packing->groups)
            error_set(module->error, ERROR_MALFORMED,
                      "%s: tensor %s names group %d, but there are %d", tensor->path, tensor->name,
                      group, packing->groups);
        else if (filled[group] == MIN_OF(size, packing->inputs - group * size))
            error_set(module->error, ERROR_UNSUPPORTED,
                      "%s: tensor %s makes uneven groups: group %d has over %d inputs",
                      tensor->path, tensor->name, group, filled[group]);
        else
            order[group * size + filled[group]++] = input;
    }
    free(filled);
    return module->error->kind == ERROR_NONE;
}

static void take_order(const struct module *module)
{
    struct packing *packing = module->packing;
    const char *name = packing_is_by_input(packing) ? "g_idx" : "weight_g_idx";
    if (!find(module, name) && (!packing->scheme.reordered || packing->groups == 1))
        return;
    const int inputs = packing->inputs;
    const struct tensor *tensor = shaped(module, take(module, name, CODE_INT32), 0, inputs);
    if (!tensor)
        return;

    int32_t *group_of = memory_alloc(inputs, sizeof *group_of);
    int32_t *order = memory_alloc(inputs, sizeof *order);
    if (tensor_read(tensor, 0, inputs, group_of, module->error) &&
        sort_inputs(module, tensor, group_of, order)) {
        int place = 0;
        while (place < inputs && order[place] == place)
            place++;
        if (place < inputs)
            packing->quantized.order =
                memcpy(arena_alloc(module->source->arena, inputs, sizeof *order), order,
                       inputs * sizeof *order);
    }
    free(group_of);
    free(order);
}

static bool find_scheme(const struct module *module, const struct tensor *codes)
{
    const struct schemes *schemes = module->source->schemes;
    if (!schemes->method)
        return error_fail(module->error, ERROR_UNSUPPORTED,
                          "%s: tensor %s has type %s; only F32, F16 and BF16 are supported when "
                          "config.json has no quantization_config",
                          codes->path, codes->name, codes->dtype_text);
    module->packing->scheme = schemes_find(schemes, module->name.data, module->error);
    if (module->packing->scheme.layout == LAYOUT_NONE)
        error_set(module->error, ERROR_MALFORMED,
                  "%s: tensor %s is quantized, but %s leaves that module alone", codes->path,
                  codes->name, schemes->path);
    return module->error->kind == ERROR_NONE;
}

struct tensor *packing_take(const struct packing_source *source, const struct tensor *wanted)
{
    struct packing *packing = arena_alloc(source->arena, 1, sizeof *packing);
    const struct module module = {source, arena_copy(source->arena, module_of(wanted->name)),
                                  packing, source->model.error};
    const struct tensor *codes = packing_find_codes(source->catalog, wanted->name);
    if (!find_scheme(&module, codes))
        return NULL;

    packing->outputs = (int)wanted->shape[0];
    packing->inputs = (int)wanted->shape[1];
    packing->quantized.coding = packing->scheme.coding;
    packing->quantized.group = MIN_OF(packing->scheme.group, ROUND_UP(packing->inputs, GROUP_UNIT));
    packing->quantized.dtype = source->dtype;
    packing->groups = DIVIDE_UP(packing->inputs, packing->quantized.group);
    packing->stripes = source->stripes;
    if (packing_is_by_input(packing))
        take_by_input(&module);
    else
        take_by_output(&module);
    take_order(&module);
    if (module.error->kind != ERROR_NONE)
        return NULL;

    struct tensor *matrix = arena_alloc(source->arena, 1, sizeof *matrix);
    *matrix = *wanted;
    matrix->name = arena_format(source->arena, "%s", wanted->name);
    matrix->path = codes->path;
    matrix->descriptor = codes->descriptor;
    matrix->dtype = DTYPE_F32;
    matrix->dtype_text = codes->dtype_text;
    matrix->quantized = &packing->quantized;
    return matrix;
}
