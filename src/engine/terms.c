/* Spells out the version, the model's identity and the numeric flags. */
#include "engine/terms.h"

#include <openssl/sha.h>

#include "engine/identity.h"

enum {
    SHOWN_DIGEST_SIZE = 12,
    SHOWN_CODINGS_DIGEST_SIZE = 6,
};

static void write_dtype(char *text, const char *option)
{
    const enum dtype dtype = dtype_from_name(option);
    snprintf(text, TERM_SIZE, "%s", dtype == DTYPE_OTHER ? "auto" : dtype_name(dtype));
}

/* One byte for each weight. */
static void list_codings(const struct plan *plan, struct buffer *codings)
{
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        for (int j = 0; j < op->weight_count; j++)
            buffer_append(codings, STR_OF_ITEMS(&(char){op->weights[j].coding}, 1));
    }
    buffer_append(codings, STR_OF_ITEMS(&(char){plan->head.coding}, 1));
}

/* What is quantized while loading, however the flags spell it: the codings in use, and a digest of
 * which weight has which. */
static void write_quantization(char *text, const struct plan *plan)
{
    struct buffer codings = {0}, names = {0};
    list_codings(plan, &codings);
    for (int kind = 0; kind < TOWER_KINDS; kind++) {
        if (plan->towers[kind])
            list_codings(plan->towers[kind], &codings);
    }
    for (enum coding coding = CODING_NONE + 1; coding < CODINGS; coding++) {
        if (memchr(codings.data, (int)coding, codings.size))
            buffer_format(&names, "%s ", coding_name(coding));
    }

    unsigned char digest[SHA256_DIGEST_LENGTH];
    char shown[2 * SHOWN_CODINGS_DIGEST_SIZE + 1] = "";
    memory_checked(SHA256((const unsigned char *)codings.data, codings.size, digest));
    str_write_hex(STR_OF_ITEMS(digest, SHOWN_CODINGS_DIGEST_SIZE), shown);
    if (names.size > 0)
        snprintf(text, TERM_SIZE, "%s(%s)", names.data, shown);
    else
        snprintf(text, TERM_SIZE, "none");
    buffer_free(&names);
    buffer_free(&codings);
}

bool terms_write(struct terms *terms, const struct runner *runner,
                 const struct engine_options *options, struct error *error)
{
    struct identity identity;
    if (!identity_of(&runner->plan, EVERY_LAYER, &identity, error))
        return false;
    snprintf(terms->texts[TERM_VERSION], TERM_SIZE, "%s", SAMEWISE_VERSION);
    str_write_hex(STR_OF_ITEMS(identity.layout, SHOWN_DIGEST_SIZE), terms->texts[TERM_LAYOUT]);
    str_write_hex(STR_OF_ITEMS(identity.weights, SHOWN_DIGEST_SIZE), terms->texts[TERM_WEIGHTS]);
    write_quantization(terms->texts[TERM_QUANTIZATION], &runner->plan);

    const bool is_fp8 = runner->backend->cache_is_fp8;
    snprintf(terms->texts[TERM_KV_CACHE_DTYPE], TERM_SIZE, "%s", is_fp8 ? "fp8" : "auto");
    snprintf(terms->texts[TERM_CACHE_TYPE], TERM_SIZE, "%s",
             is_fp8 ? "fp8" : dtype_name(runner->backend->cache_dtype));
    write_dtype(terms->texts[TERM_DTYPE], options->dtype);
    write_dtype(terms->texts[TERM_LORA_DTYPE], options->lora_dtype);
    return true;
}
