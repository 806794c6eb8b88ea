/* A list of tensors, with a JSON object as its hash table. */
#include "checkpoint/catalog.h"

void catalog_add(struct catalog *catalog, struct tensor *tensor)
{
    if (!catalog->indices)
        catalog->indices = json_object();
    json_object_set_new(catalog->indices, tensor->name,
                        json_integer((json_int_t)catalog->tensors.count));
    array_push(&catalog->tensors, tensor);
}

struct tensor *catalog_find(const struct catalog *catalog, const char *name)
{
    const json_t *index = json_object_get(catalog->indices, name);
    return index ? catalog->tensors.items[json_integer_value(index)] : NULL;
}

struct tensor *catalog_find_in(const struct catalog *catalog, struct str module, const char *name)
{
    struct buffer whole = {0};
    buffer_format(&whole, "%.*s.%s", STR_ARGS(module), name);
    struct tensor *tensor = catalog_find(catalog, whole.data);
    buffer_free(&whole);
    return tensor;
}

void catalog_free(struct catalog *catalog)
{
    array_free(&catalog->tensors);
    json_decref(catalog->indices);
}
