/* The flags for LoRA adapters, named as in vLLM but for --lora-dir and --lora-memory-bytes. */
#include "flags/lora_flags.h"

#define OPTION(member) FLAG_FIELD(struct lora_flags, member)

const struct flag lora_flags[] = {
    {"enable-lora", OPTION(enable), .help = "Serve LoRA adapters; the next two flags imply it"},
    {"lora-modules", OPTION(modules), .value_name = "NAME=PATH",
     .help = "Adapters, each a folder or a Hugging Face id; or JSON with name and path"},
    {"lora-dir", OPTION(pool.folder), .value_name = "FOLDER",
     .help = "Serve any adapter under this folder by its relative path, loaded on first use"},
    {"max-loras", OPTION(max_loras), .min = 1, .default_text = "--max-num-seqs",
     .help = "Most adapters in one step"},
    {"max-cpu-loras", OPTION(pool.max_resident), .min = 1, .default_text = "what fits",
     .help = "Most adapters in memory; the least recently used makes room"},
    {"lora-memory-bytes", OPTION(pool.max_bytes), .min = 1,
     .default_text = "half of the memory that the engine leaves",
     .help = "Most memory for adapters, such as 2G"},
    {"max-lora-rank", OPTION(max_rank), .min = 1, .default_text = "1024",
     .help = "Highest rank of an adapter"},
    LORA_DTYPE_FLAG(OPTION(dtype)),
    {0},
};

static const char *copy_text(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, str_from(text)).data : NULL;
}

static bool read_json_module(const char *text, struct lora_module *module, struct arena *arena,
                             struct error *error)
{
    json_error_t why;
    json_t *json = json_loads(text, JSON_REJECT_DUPLICATES, &why);
    json_t *parent = NULL;
    int only_for_experts = 0;
    const bool ok = json && json_unpack_ex(json, &why, JSON_STRICT, "{s:s, s:s, s?o, s?b}", "name",
                                           &module->name, "path", &module->path, "base_model_name",
                                           &parent, "is_3d_lora_weight", &only_for_experts) == 0;
    if (ok)
        *module =
            (struct lora_module){copy_text(arena, module->name), copy_text(arena, module->path),
                                 copy_text(arena, json_string_value(parent))};
    json_decref(json);
    return ok ||
           error_fail(error, ERROR_MALFORMED, "--lora-modules: %s, in %.300s", why.text, text);
}

static bool read_module(const char *text, struct lora_module *module, struct arena *arena,
                        struct error *error)
{
    const char *equals = strchr(text, '=');
    if (str_starts_with(str_trim(str_from(text)), STR("{"))) {
        if (!read_json_module(text, module, arena, error))
            return false;
    } else if (equals) {
        module->name = arena_copy(arena, (struct str){text, equals - text}).data;
        module->path = equals + 1;
    }
    return (module->name && *module->name && *module->path) ||
           error_fail(
               error, ERROR_MALFORMED,
               "--lora-modules takes NAME=PATH, or JSON with a name and a path, not '%.300s'",
               text);
}

static bool read_modules(struct lora_flags *flags, struct error *error)
{
    struct lora_module *modules = arena_alloc(&flags->arena, flags->modules.count, sizeof *modules);
    flags->pool.modules = modules;
    for (int i = 0; i < flags->modules.count; i++) {
        const char *text = flags->modules.items[i];
        const bool is_blank = *text == '\0' || strcmp(text, "None") == 0;
        if (!is_blank &&
            !read_module(text, &modules[flags->pool.module_count++], &flags->arena, error))
            return false;
    }
    return true;
}

bool lora_flags_apply(struct lora_flags *flags, struct api_options *options, struct error *error)
{
    struct lora_options *pool = &flags->pool;
    if (!read_modules(flags, error))
        return false;
    if (!flags->enable && pool->module_count == 0 && !pool->folder)
        return true;
    if (pool->max_resident && pool->max_resident < flags->max_loras)
        return error_fail(error, ERROR_INVALID,
                          "--max-cpu-loras (%d) must be at least --max-loras (%d)",
                          pool->max_resident, flags->max_loras);

    options->engine.enable_lora = true;
    options->engine.max_loras = flags->max_loras;
    options->engine.max_lora_rank = flags->max_rank;
    options->engine.lora_dtype = flags->dtype;

    const char *folder_of_resolver = getenv("VLLM_LORA_RESOLVER_CACHE_DIR");
    if (!pool->folder && folder_of_resolver && *folder_of_resolver)
        pool->folder = folder_of_resolver;
    options->lora = *pool;
    return true;
}

void lora_flags_free(struct lora_flags *flags)
{
    arena_free(&flags->arena);
}
