/* Finds a checkpoint's files, and hands out its tensors. */
#include "checkpoint/checkpoint.h"

#include <unistd.h>

#include "base/file.h"
#include "checkpoint/cache_scales.h"
#include "checkpoint/dequantize.h"
#include "checkpoint/modules.h"
#include "checkpoint/overrides.h"
#include "checkpoint/packing.h"
#include "checkpoint/torch_file.h"

/* The best comes first. */
static const struct format {
    enum weight_source source;
    const char *single, *index;
    int (*open)(const char *path, struct arena *arena, tensor_array *tensors, struct error *error);
} formats[] = {
    {WEIGHTS_FROM_SAFETENSORS, "model.safetensors", "model.safetensors.index.json",
     safetensors_open},
    {WEIGHTS_FROM_PYTORCH, "pytorch_model.bin", "pytorch_model.bin.index.json", torch_file_open},
};

struct checkpoint {
    struct arena arena;
    const char *folder, *config_path;
    const char *weights_path;    /* the single file, or the index of the shards */
    const char *invented_module; /* with a final dot; or NULL */
    json_t *config;
    int max_model_len;
    const _Atomic bool *cancelled;
    enum weight_source source;
    enum dtype declared_dtype;
    int_array descriptors;
    struct catalog stored;

    struct schemes schemes;
    struct catalog quantized; /* the matrices that have been made of stored tensors */
    struct stripes *stripes;
};

/* The files of weights in one folder. */
struct weights_source {
    const char *folder;
    const char *prefix; /* for the names of their tensors */
    const struct format *format;
    const char *path; /* of the single file, or of the index of the shards */
};

static const char *path_of(struct checkpoint *checkpoint, const char *folder, const char *name)
{
    return arena_format(&checkpoint->arena, "%s/%s", folder, name);
}

static bool open_file(struct checkpoint *checkpoint, const struct weights_source *source,
                      const char *path, struct error *error)
{
    tensor_array tensors = {0};
    const int descriptor = source->format->open(path, &checkpoint->arena, &tensors, error);
    bool ok = descriptor >= 0;
    if (ok)
        array_push(&checkpoint->descriptors, descriptor);

    for (size_t i = 0; ok && i < tensors.count; i++) {
        struct tensor *tensor = tensors.items[i];
        tensor->cancelled = checkpoint->cancelled;
        if (*source->prefix)
            tensor->name = arena_format(&checkpoint->arena, "%s%s", source->prefix, tensor->name);
        const struct tensor *twin = catalog_find(&checkpoint->stored, tensor->name);
        if (twin)
            ok = error_fail(error, ERROR_MALFORMED, "%s: tensor %s is also in %s", path,
                            tensor->name, twin->path);
        else
            catalog_add(&checkpoint->stored, tensor);
    }
    array_free(&tensors);
    return ok;
}

static bool open_shards(struct checkpoint *checkpoint, const struct weights_source *source,
                        struct error *error)
{
    const char *path = source->path;
    json_t *index = file_read_json(path, error);
    json_t *weight_map = json_object_get(index, "weight_map");
    bool ok = json_is_object(weight_map) ||
              error_fail(error, ERROR_MALFORMED, "%s: weight_map is missing", path);

    json_t *opened = json_object();
    const char *name;
    json_t *entry;
    json_object_foreach (weight_map, name, entry) {
        const char *file = json_string_value(entry);
        if (!file || strchr(file, '/'))
            ok = error_fail(error, ERROR_MALFORMED, "%s: the shard of %s is not a file name", path,
                            name);
        if (ok && !json_object_get(opened, file)) {
            ok = open_file(checkpoint, source, path_of(checkpoint, source->folder, file), error);
            json_object_set(opened, file, entry);
        }
    }
    json_decref(opened);
    json_decref(index);
    return ok;
}

/* The best format that is allowed and present or, for the error's sake, the best that is allowed.
 */
static const struct format *choose_format(struct checkpoint *checkpoint, const char *folder)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        const struct format *format = &formats[i];
        const bool present = file_may_exist(path_of(checkpoint, folder, format->single)) ||
                             file_may_exist(path_of(checkpoint, folder, format->index));
        if (checkpoint->source == WEIGHTS_FROM_FILES ? present
                                                     : checkpoint->source == format->source)
            return format;
    }
    return &formats[0];
}

/* Returns the path of the single file or the index, or NULL. */
static const char *open_weights(struct checkpoint *checkpoint, const char *folder,
                                const char *prefix, struct error *error)
{
    struct weights_source source = {folder, prefix, choose_format(checkpoint, folder)};
    const char *single = path_of(checkpoint, folder, source.format->single);
    const char *index = path_of(checkpoint, folder, source.format->index);
    const bool sharded = !file_may_exist(single) && file_may_exist(index);
    source.path = sharded ? index : single;
    const bool ok = sharded ? open_shards(checkpoint, &source, error)
                            : open_file(checkpoint, &source, single, error);
    return ok ? source.path : NULL;
}

bool checkpoint_add_folder(struct checkpoint *checkpoint, const char *name, struct error *error)
{
    return checkpoint->source == WEIGHTS_INVENTED ||
           open_weights(checkpoint, path_of(checkpoint, checkpoint->folder, name),
                        arena_format(&checkpoint->arena, "%s.", name), error);
}

static bool read_config(struct checkpoint *checkpoint, const char *folder, const json_t *overrides,
                        struct error *error)
{
    checkpoint->config_path = path_of(checkpoint, folder, "config.json");
    checkpoint->config = file_read_json(checkpoint->config_path, error);
    if (!checkpoint->config)
        return false;

    if (json_object_size(overrides) > 0)
        checkpoint->config_path = path_of(checkpoint, folder, "config.json with --hf-overrides");
    struct config config = checkpoint_config(checkpoint, error);
    overrides_apply(&config, overrides);
    struct config quantization = schemes_section(&config);
    schemes_read(&checkpoint->schemes, &quantization);
    const char *dtype =
        config_text_or(&config, "dtype", config_text_or(&config, "torch_dtype", "float32"));
    checkpoint->declared_dtype =
        dtype_from_name(dtype) == DTYPE_OTHER ? DTYPE_F32 : dtype_from_name(dtype);
    return error->kind == ERROR_NONE;
}

static bool has_codes(const struct checkpoint *checkpoint, struct str suffix)
{
    for (size_t i = 0; i < checkpoint->stored.tensors.count; i++) {
        const struct tensor *tensor = checkpoint->stored.tensors.items[i];
        if (tensor->dtype == DTYPE_OTHER && str_ends_with(str_from(tensor->name), suffix))
            return true;
    }
    return false;
}

/* Other tools write files of these names too, so they count only beside packed tensors. */
static void read_legacy_schemes(struct checkpoint *checkpoint, const char *folder,
                                struct error *error)
{
    static const char *const names[] = {"quantize_config.json", "quant_config.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = path_of(checkpoint, folder, names[i]);
        if (!file_may_exist(path))
            continue;
        struct config file = {file_read_json(path, error), path, error};
        if (file.json)
            schemes_read_legacy(&checkpoint->schemes, &file);
        json_decref(file.json);
        return;
    }
}

static bool settle_quantization(struct checkpoint *checkpoint, const char *folder,
                                struct error *error)
{
    const bool has_qweight = has_codes(checkpoint, STR(".qweight"));
    if (!checkpoint->schemes.method && has_qweight)
        read_legacy_schemes(checkpoint, folder, error);
    if (schemes_first_coding(&checkpoint->schemes) && !has_qweight &&
        !has_codes(checkpoint, STR(".weight_packed")) && !has_codes(checkpoint, STR(".weight")))
        error_set(error, ERROR_MALFORMED,
                  "%s: quantization_config names %s, but no tensor is quantized; to drop it, pass "
                  "--hf-overrides '{\"quantization_config\": null}'",
                  checkpoint->config_path, checkpoint->schemes.method);
    return error->kind == ERROR_NONE;
}

enum weight_source checkpoint_source(const char *load_format)
{
    static const char *const names[] = {
        [WEIGHTS_FROM_SAFETENSORS] = "safetensors",
        [WEIGHTS_FROM_PYTORCH] = "pt",
        [WEIGHTS_INVENTED] = "dummy",
    };
    for (enum weight_source source = 0; load_format && source < COUNT_OF(names); source++)
        if (names[source] && strcmp(load_format, names[source]) == 0)
            return source;
    return WEIGHTS_FROM_FILES;
}

struct checkpoint *checkpoint_open(const char *folder, struct checkpoint_options options,
                                   struct error *error)
{
    struct checkpoint *checkpoint = memory_alloc(1, sizeof *checkpoint);
    checkpoint->folder = arena_format(&checkpoint->arena, "%s", folder);
    checkpoint->source = options.source;
    checkpoint->max_model_len = options.max_model_len;
    checkpoint->cancelled = options.cancelled;
    checkpoint->stripes = stripes_create();

    struct buffer found = {0};
    bool ok = modules_find_transformer(folder, &found, error) &&
              read_config(checkpoint, found.data, options.overrides, error);
    if (ok && options.source != WEIGHTS_INVENTED) {
        checkpoint->weights_path = open_weights(checkpoint, found.data, "", error);
        ok = checkpoint->weights_path && settle_quantization(checkpoint, found.data, error);
    }
    buffer_free(&found);
    if (ok)
        return checkpoint;
    checkpoint_free(checkpoint);
    return NULL;
}

void checkpoint_free(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->descriptors.count; i++)
        close(checkpoint->descriptors.items[i]);
    array_free(&checkpoint->descriptors);
    catalog_free(&checkpoint->stored);
    catalog_free(&checkpoint->quantized);
    schemes_free(&checkpoint->schemes);
    stripes_free(checkpoint->stripes);
    json_decref(checkpoint->config);
    arena_free(&checkpoint->arena);
    free(checkpoint);
}

struct config checkpoint_config(struct checkpoint *checkpoint, struct error *error)
{
    return (struct config){checkpoint->config, checkpoint->config_path, error,
                           checkpoint->max_model_len};
}

const char *checkpoint_folder(const struct checkpoint *checkpoint)
{
    return checkpoint->folder;
}

struct stored_quantization checkpoint_quantization(const struct checkpoint *checkpoint)
{
    const enum coding coding = schemes_first_coding(&checkpoint->schemes);
    return (struct stored_quantization){checkpoint->schemes.method, coding,
                                        .has_codes =
                                            coding && checkpoint->source != WEIGHTS_INVENTED};
}

void checkpoint_invent_module(struct checkpoint *checkpoint, const char *module)
{
    checkpoint->invented_module = arena_format(&checkpoint->arena, "%s.", module);
}

bool checkpoint_has(const struct checkpoint *checkpoint, const char *name)
{
    return catalog_find(&checkpoint->stored, name) || packing_find_codes(&checkpoint->stored, name);
}

static struct tensor *invent(struct checkpoint *checkpoint, const struct tensor *wanted)
{
    struct tensor *tensor = arena_alloc(&checkpoint->arena, 1, sizeof *tensor);
    *tensor = *wanted;
    tensor->name = arena_format(&checkpoint->arena, "%s", wanted->name);
    tensor->descriptor = -1;
    tensor->cancelled = checkpoint->cancelled;
    tensor->offset = checkpoint->stored.tensors.count;
    tensor->dtype = checkpoint->declared_dtype;
    catalog_add(&checkpoint->stored, tensor);
    return tensor;
}

static struct tensor *take_quantized(struct checkpoint *checkpoint, const struct tensor *wanted,
                                     struct error *error)
{
    struct tensor *matrix = catalog_find(&checkpoint->quantized, wanted->name);
    if (matrix)
        return tensor_check_shape(matrix, wanted, error) ? matrix : NULL;

    const struct packing_source source = {
        &checkpoint->stored, &checkpoint->schemes, checkpoint_config(checkpoint, error),
        checkpoint->stripes, &checkpoint->arena,   checkpoint->declared_dtype};
    matrix = packing_take(&source, wanted);
    if (matrix)
        catalog_add(&checkpoint->quantized, matrix);
    return matrix;
}

static const struct tensor *take(struct checkpoint *checkpoint, struct tensor wanted,
                                 struct error *error)
{
    const char *name = wanted.name;
    if (wanted.rank == 2 && packing_find_codes(&checkpoint->stored, name))
        return take_quantized(checkpoint, &wanted, error);

    struct tensor *tensor = catalog_find(&checkpoint->stored, name);
    const char *module = checkpoint->invented_module;
    if (!tensor && (checkpoint->source == WEIGHTS_INVENTED ||
                    (module && str_starts_with(str_from(name), str_from(module)))))
        tensor = invent(checkpoint, &wanted);

    if (!tensor) {
        error_set(error, ERROR_MALFORMED, "%s: tensor %s is missing", checkpoint->weights_path,
                  name);
    } else if (tensor->dtype == DTYPE_OTHER) {
        error_set(error, ERROR_UNSUPPORTED,
                  "%s: tensor %s has type %s; only F32, F16 and BF16 are supported", tensor->path,
                  name, tensor->dtype_text);
    } else if (tensor_check_shape(tensor, &wanted, error)) {
        tensor->used = true;
        return tensor;
    }
    return NULL;
}

const struct tensor *checkpoint_take(struct checkpoint *checkpoint, const char *name, int rows,
                                     int columns, struct error *error)
{
    return take(checkpoint, tensor_of_shape(name, rows, columns), error);
}

/* GPTQ's tools turn such a matrix before they pack it. The other formats do not say. */
const struct tensor *checkpoint_take_transposed(struct checkpoint *checkpoint, const char *name,
                                                int inputs, int outputs, struct error *error)
{
    const struct tensor *codes = packing_find_codes(&checkpoint->stored, name);
    const char *method = checkpoint->schemes.method;
    if (!codes || !method)
        return checkpoint_take(checkpoint, name, inputs, outputs, error);
    if (strcmp(method, "gptq") == 0)
        return checkpoint_take(checkpoint, name, outputs, inputs, error);
    error_set(error, ERROR_UNSUPPORTED,
              "%s: tensor %s belongs to a Conv1D, for which %s is not supported (only gptq)",
              codes->path, codes->name, method);
    return NULL;
}

const struct tensor *checkpoint_take_as_matrix(struct checkpoint *checkpoint, const char *name,
                                               const int *shape, int rows, struct error *error)
{
    struct tensor wanted = {name};
    for (; shape[wanted.rank] != 0; wanted.rank++)
        wanted.shape[wanted.rank] = shape[wanted.rank];
    const struct tensor *stored = take(checkpoint, wanted, error);
    if (!stored)
        return NULL;

    struct tensor *matrix = arena_alloc(&checkpoint->arena, 1, sizeof *matrix);
    *matrix = tensor_as_matrix(stored, rows);
    return matrix;
}

struct cache_scales checkpoint_take_cache_scales(struct checkpoint *checkpoint, const char *module,
                                                 struct error *error)
{
    return cache_scales_take(&checkpoint->stored, str_from(module), error);
}

void checkpoint_ignore(struct checkpoint *checkpoint, const char *prefix, const char *suffix)
{
    for (size_t i = 0; i < checkpoint->stored.tensors.count; i++) {
        struct tensor *tensor = checkpoint->stored.tensors.items[i];
        struct str name = str_from(tensor->name);
        tensor->used |=
            str_starts_with(name, str_from(prefix)) && str_ends_with(name, str_from(suffix));
    }
}

bool checkpoint_check_all_used(const struct checkpoint *checkpoint, struct error *error)
{
    for (size_t i = 0; i < checkpoint->stored.tensors.count; i++) {
        const struct tensor *tensor = checkpoint->stored.tensors.items[i];
        if (!tensor->used)
            return error_fail(error, ERROR_UNSUPPORTED,
                              "%s: tensor %s has no place in the model that config.json describes",
                              tensor->path, tensor->name);
    }
    return true;
}
