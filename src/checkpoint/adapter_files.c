/* Opens an adapter's files, and reads the names of its tensors. */
#include "checkpoint/adapter_files.h"

#include <errno.h>
#include <unistd.h>

#include "base/file.h"
#include "checkpoint/torch_file.h"

/* The first that ends a tensor's name applies. */
static const struct spelling {
    const char *suffix;
    enum role role;
} spellings[] = {
    {".lora_A.weight", ROLE_A},
    {".lora_B.weight", ROLE_B},
    {".lora_B.bias", ROLE_B_BIAS},
    {".lora_embedding_A", ROLE_EMBEDDING_A},
    {".lora_embedding_B", ROLE_EMBEDDING_B},
    {".lora_magnitude_vector", ROLE_MAGNITUDE},
    {".lora_magnitude_vector.weight", ROLE_MAGNITUDE},
    {".token_adapter.trainable_tokens_delta", ROLE_TOKENS},
    {".token_adapter.base_layer.weight", ROLE_BASE_WEIGHT},
    {".modules_to_save.weight", ROLE_OWN_WEIGHT},
    {".modules_to_save.bias", ROLE_BIAS},
    {".original_module.weight", ROLE_BASE_WEIGHT},
    {".original_module.bias", ROLE_BIAS},
    {".base_layer.weight", ROLE_BASE_WEIGHT},
    {".base_layer.bias", ROLE_BIAS},
    {".weight", ROLE_OWN_WEIGHT},
    {".bias", ROLE_BIAS},
    {".e_score_correction_bias", ROLE_BIAS},
};

static const char *without(const char *name, const char *prefix)
{
    return str_starts_with(str_from(name), str_from(prefix)) ? name + strlen(prefix) : name;
}

const char *adapter_short_name(const char *module)
{
    static const char *const wrappers[] = {
        "base_model.", "model.",      "language_model.", "transformer.", "bert.",
        "roberta.",    "distilbert.", "mpnet.",          "thinker.",     "vision_model."};
    for (const char *before = NULL; module != before;) {
        before = module;
        for (size_t i = 0; i < COUNT_OF(wrappers); i++)
            module = without(module, wrappers[i]);

        /* transformers 5 has dropped the "vision_model." that followed this. */
        if (*without(module, "vision_tower."))
            module = without(module, "vision_tower.");
    }
    return module;
}

/* transformers 5 has renamed Mixtral's mixture, so a checkpoint and an adapter may each have either
 * name. */
static const char old_name[] = ".block_sparse_moe.";

/* The caller frees the key. */
static struct buffer key_of(const char *module)
{
    const char *name = adapter_short_name(module), *old = strstr(name, old_name);
    struct buffer key = {0};
    if (old)
        buffer_format(&key, "%.*s.mlp.%s", (int)(old - name), name, old + strlen(old_name));
    else
        buffer_format(&key, "%s", name);
    return key;
}

static struct adapter_module *find(const struct adapter_files *files, const char *module)
{
    struct buffer key = key_of(module);
    const json_t *index = json_object_get(files->indices, key.data);
    buffer_free(&key);
    return index ? &files->modules.items[json_integer_value(index)] : NULL;
}

struct adapter_module adapter_files_find(struct adapter_files *files, const char *module)
{
    const struct adapter_module *found = find(files, module);
    if (found)
        return *found;
    const char *old = strstr(module, old_name);
    if (old && !files->has_old_names)
        module = arena_format(&files->arena, "%.*s.mlp.%s", (int)(old - module), module,
                              old + strlen(old_name));
    return (struct adapter_module){module};
}

static struct adapter_module *module_at(struct adapter_files *files, struct str name,
                                        struct error *error)
{
    const char *path = without(arena_copy(&files->arena, name).data, "base_model.model.");
    struct adapter_module *module = find(files, path);
    if (module && strcmp(module->path, path) != 0)
        error_set(error, ERROR_MALFORMED, "%s: %.200s and %.200s are one module",
                  files->files.items[0].path, module->path, path);
    if (module)
        return module;
    files->has_old_names |= strstr(path, old_name) != NULL;
    struct buffer key = key_of(path);
    json_object_set_new_nocheck(files->indices, key.data,
                                json_integer((json_int_t)files->modules.count));
    buffer_free(&key);
    array_push(&files->modules,
               (struct adapter_module){path, adapter_config_settings(files->config, path, error)});
    return &array_last(&files->modules);
}

/* A tensor that fits no spelling, or whose place is taken, stays unused and is refused later. */
static void sort_tensor(struct adapter_files *files, struct tensor *tensor, struct error *error)
{
    const struct str name = str_from(tensor->name);
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        const struct spelling *spelling = &spellings[i];
        if (!str_ends_with(name, str_from(spelling->suffix)))
            continue;
        struct adapter_module *module =
            module_at(files, str_slice(name, 0, name.size - strlen(spelling->suffix)), error);
        const bool plain = strcmp(spelling->suffix, ".weight") == 0;
        const enum role role = plain && !adapter_config_saves(files->config, module->path)
                                   ? ROLE_BASE_WEIGHT
                                   : spelling->role;

        /* Beside a resized vocabulary PEFT saves a wrapper's insides too, but it loads the tensor
         * with the plainer name. */
        struct tensor **place = &module->tensors[role];
        const bool may_repeat =
            role == ROLE_OWN_WEIGHT || role == ROLE_BASE_WEIGHT || role == ROLE_BIAS;
        if (*place && may_repeat && strlen((*place)->name) < name.size) {
            tensor->used = true;
        } else if (!*place || may_repeat) {
            if (*place)
                (*place)->used = true;
            *place = tensor;
        }
        return;
    }
}

/* Appends the tensors of STEM.safetensors or else STEM.bin, if there is either. */
static bool open_file(struct adapter_files *files, const char *folder, const char *stem,
                      struct error *error)
{
    struct adapter_file file = {arena_format(&files->arena, "%s/%s.safetensors", folder, stem)};
    const bool is_safetensors = file_may_exist(file.path);
    if (!is_safetensors)
        file.path = arena_format(&files->arena, "%s/%s.bin", folder, stem);
    if (stat(file.path, &file.status) != 0)
        return (errno == ENOENT && !is_safetensors) ||
               error_fail(error, ERROR_SYSTEM, "%s: %s", file.path, strerror(errno));

    file.descriptor = (is_safetensors ? safetensors_open : torch_file_open)(
        file.path, &files->arena, &files->tensors, error);
    if (file.descriptor >= 0)
        array_push(&files->files, file);
    return file.descriptor >= 0;
}

static bool open_new_embeddings(struct adapter_files *files, const char *folder,
                                struct error *error)
{
    const size_t first = files->tensors.count;
    if (!open_file(files, folder, "new_embeddings", error))
        return false;
    for (size_t i = first; i < files->tensors.count; i++) {
        struct tensor *tensor = files->tensors.items[i];
        if (strcmp(tensor->name, "input_embeddings") == 0)
            files->new_inputs = tensor;
        if (strcmp(tensor->name, "output_embeddings") == 0)
            files->new_outputs = tensor;
    }
    return true;
}

bool adapter_files_open(struct adapter_files *files, const char *folder, struct error *error)
{
    files->indices = json_object();
    files->config =
        adapter_config_read(arena_format(&files->arena, "%s/adapter_config.json", folder), error);
    if (!files->config || !open_file(files, folder, "adapter_model", error))
        return false;
    if (files->files.count == 0)
        return error_fail(error, ERROR_NOT_FOUND,
                          "%s: has neither adapter_model.safetensors nor adapter_model.bin",
                          folder);
    if (files->tensors.count == 0)
        return error_fail(error, ERROR_MALFORMED, "%s: holds no tensors",
                          files->files.items[0].path);

    for (size_t i = 0; i < files->tensors.count; i++)
        sort_tensor(files, files->tensors.items[i], error);
    return error->kind == ERROR_NONE && open_new_embeddings(files, folder, error);
}

void adapter_files_free(struct adapter_files *files)
{
    for (size_t i = 0; i < files->files.count; i++)
        close(files->files.items[i].descriptor);
    if (files->config)
        adapter_config_free(files->config);
    array_free(&files->files);
    array_free(&files->tensors);
    array_free(&files->modules);
    json_decref(files->indices);
    arena_free(&files->arena);
}

bool adapter_files_check_unchanged(const struct adapter_files *files, struct error *error)
{
    for (size_t i = 0; i < files->files.count; i++) {
        const struct adapter_file *file = &files->files.items[i];
        struct stat now;
        if (fstat(file->descriptor, &now) != 0)
            return error_fail(error, ERROR_SYSTEM, "%s: %s", file->path, strerror(errno));
        if (now.st_size != file->status.st_size ||
            now.st_mtim.tv_sec != file->status.st_mtim.tv_sec ||
            now.st_mtim.tv_nsec != file->status.st_mtim.tv_nsec)
            return error_fail(error, ERROR_INVALID, "%s: changed while it was being read",
                              file->path);
    }
    return true;
}
