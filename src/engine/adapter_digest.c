/* SHA-256 over each change's place, scale and tensors. */
#include "engine/adapter_digest.h"

#include <openssl/evp.h>

enum {
    PIECE = 1 << 14, /* elements read at a time */
    CHANGE_TENSORS = 6,
};

struct hasher {
    EVP_MD_CTX *sha;
    struct error *error;
    const struct tensor *last[CHANGE_TENSORS]; /* those of the change before */
    uint32_t piece[PIECE];
};

/* In blocks of a fixed size, which the compiler vectorizes. The piece has room for the padding. */
static bool piece_is_finite(struct hasher *hasher, enum dtype dtype, size_t count)
{
    enum {
        BLOCK = 64
    };
    const size_t bytes = count * dtype_size(dtype);
    const size_t words = ROUND_UP(bytes, BLOCK * sizeof(uint32_t)) / sizeof(uint32_t);
    memset((char *)hasher->piece + bytes, 0, words * sizeof(uint32_t) - bytes);

    /* Adding one to an exponent of all ones carries into the sign. */
    const uint32_t exponents = dtype == DTYPE_F32   ? 0x7f800000
                               : dtype == DTYPE_F16 ? 0x7c007c00
                                                    : 0x7f807f80;
    const uint32_t ones = exponents & ~(exponents << 1);
    uint32_t carries = 0;
    for (size_t done = 0; done < words; done += BLOCK) {
        for (size_t i = 0; i < BLOCK; i++)
            carries |= (hasher->piece[done + i] & exponents) + ones;
    }
    return (carries & (exponents + ones)) == 0;
}

static void add_elements(struct hasher *hasher, const struct tensor *tensor, size_t first,
                         size_t count)
{
    const int64_t header[] = {tensor->dtype, (int64_t)count};
    EVP_DigestUpdate(hasher->sha, header, sizeof header);
    for (size_t done = 0; done < count && !hasher->error->kind; done += PIECE) {
        const size_t size = MIN_OF(count - done, PIECE);
        if (!tensor_read(tensor, first + done, size, hasher->piece, hasher->error))
            return;
        EVP_DigestUpdate(hasher->sha, hasher->piece, size * dtype_size(tensor->dtype));
        if (!piece_is_finite(hasher, tensor->dtype, size))
            error_set(hasher->error, ERROR_INVALID,
                      "%s: tensor %s holds NaN or infinity; did the training diverge?",
                      tensor->path, tensor->name);
    }
}

static void add_tensor(struct hasher *hasher, const struct tensor *tensor)
{
    const bool present = tensor != NULL;
    EVP_DigestUpdate(hasher->sha, &present, sizeof present);
    if (present)
        add_elements(hasher, tensor, 0, tensor_elements(tensor));
}

static void add_change(struct hasher *hasher, const struct change *change)
{
    const struct weight *weight = change->weight;
    const replacement_array *list = &change->replacements;
    const int64_t header[] = {change->op, change->part, change->rank, float_to_bits(change->scale),
                              (int64_t)list->count};
    EVP_DigestUpdate(hasher->sha, header, sizeof header);

    /* The slices of a matrix, and the ops of a bank, may each have the same whole tensors. */
    const struct tensor *const tensors[CHANGE_TENSORS] = {
        change->a, change->b, change->b_bias, change->magnitude, change->gain, change->bias};
    for (int i = 0; i < CHANGE_TENSORS; i++) {
        const bool repeats = tensors[i] == hasher->last[i];
        EVP_DigestUpdate(hasher->sha, &repeats, sizeof repeats);
        if (!repeats)
            add_tensor(hasher, tensors[i]);
        hasher->last[i] = tensors[i];
    }
    if (!weight || list->count == 0)
        return;
    if (weight->transposed && weight->first == 0)
        add_tensor(hasher, list->items[0].source);
    for (size_t i = 0; !weight->transposed && i < list->count; i++) {
        const struct replacement *row = &list->items[i];
        EVP_DigestUpdate(hasher->sha, &row->index, sizeof row->index);
        add_elements(hasher, row->source, (size_t)row->source_index * weight->inputs,
                     weight->inputs);
    }
}

static void add_adaptation(struct hasher *hasher, const struct adaptation *adaptation)
{
    const int64_t header[] = {adaptation ? adaptation->vocab_size : 0,
                              adaptation ? (int64_t)adaptation->changes.count : 0};
    EVP_DigestUpdate(hasher->sha, header, sizeof header);
    for (int64_t i = 0; i < header[1]; i++)
        add_change(hasher, &adaptation->changes.items[i]);
}

bool adapter_digest(const struct adaptation *adaptation, unsigned char digest[ADAPTER_DIGEST_SIZE],
                    struct error *error)
{
    struct hasher *hasher = memory_alloc(1, sizeof *hasher);
    hasher->sha = EVP_MD_CTX_new();
    hasher->error = error;
    if (!hasher->sha || !EVP_DigestInit(hasher->sha, EVP_sha256()))
        memory_exhausted();

    add_adaptation(hasher, adaptation);
    for (int kind = 0; kind < TOWER_KINDS; kind++)
        add_adaptation(hasher, adaptation->towers[kind]);
    EVP_DigestFinal(hasher->sha, digest, NULL);
    EVP_MD_CTX_free(hasher->sha);
    free(hasher);
    return error->kind == ERROR_NONE;
}
