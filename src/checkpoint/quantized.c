/* Unpacks the codes, zero points and scales of each layout. Words are little-endian, as we are. */
#include <math.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/packing.h"

enum {
    SLAB_ROWS = 64,       /* of a tensor that lies input by input, which are turned at a time */
    WINDOW = 1 << 17,     /* bytes */
    WIDEST_GAP = 1 << 12, /* copying more bytes than these costs more than another read */
};

struct reader {
    const struct packing *packing;
    const struct codes *to;
    struct error *error;
};

struct range {
    int first, count;
};

/* Reads some columns of some rows, into [rows][columns]. */
static bool read_box(const struct tensor *tensor, struct range rows, struct range columns, void *to,
                     struct error *error)
{
    const size_t size = tensor_element_size(tensor);
    const size_t width = tensor->shape[1];
    const size_t stride = width * size, wanted = columns.count * size;
    const int at_once = stride - wanted > WIDEST_GAP ? 1 : (int)MAX_OF(WINDOW / stride, 1);
    char *window = at_once > 1 ? memory_resize(NULL, at_once, stride) : NULL;
    bool ok = true;
    for (int done = 0; ok && done < rows.count; done += at_once) {
        const int count = MIN_OF(rows.count - done, at_once);
        char *place = (char *)to + done * wanted;
        ok = tensor_read(tensor, (rows.first + done) * width + columns.first,
                         (count - 1) * width + columns.count, window ? window : place, error);
        for (int row = 0; ok && window && row < count; row++)
            memcpy(place + row * wanted, window + row * stride, wanted);
    }
    free(window);
    return ok;
}

/* The words that hold the outputs which are wanted, where words run along the outputs. */
static struct range output_words(const struct reader *reader)
{
    const int per_word = packing_codes_per_word(reader->packing);
    const int first = reader->to->first / per_word;
    return (struct range){first,
                          DIVIDE_UP(reader->to->first + reader->to->count, per_word) - first};
}

/* Where in its word such an output lies. AWQ puts the even ones first. */
static int output_shift(const struct packing *packing, int output)
{
    const int per_word = packing_codes_per_word(packing);
    const int place = output % per_word;
    return packing->scheme.layout == LAYOUT_AWQ ? 4 * (place / 2 + place % 2 * 4)
                                                : 32 / per_word * place;
}

/* Unpacks `count` codes from words that lie `stride` apart. */
static void unpack_words(const struct packing *packing, const uint32_t *words, size_t stride,
                         int count, uint8_t *to)
{
    if (packing->scheme.coding == CODING_INT8) {
        for (; count >= 4; count -= 4, to += 4, words += stride)
            memcpy(to, words, 4);
        for (int i = 0; i < count; i++)
            to[i] = (uint8_t)(*words >> 8 * i);
        return;
    }
    for (; count >= 8; count -= 8, to += 8, words += stride) {
        uint64_t spread = *words;
        spread = (spread | spread << 16) & 0x0000ffff0000ffff;
        spread = (spread | spread << 8) & 0x00ff00ff00ff00ff;
        spread = (spread | spread << 4) & 0x0f0f0f0f0f0f0f0f;
        memcpy(to, &spread, 8);
    }
    for (int i = 0; i < count; i++)
        to[i] = *words >> 4 * i & 15;
}

static bool read_gptq_codes(const struct reader *reader)
{
    const struct packing *packing = reader->packing;
    const struct codes *to = reader->to;
    const int per_word = packing_codes_per_word(packing);
    uint32_t *slab = memory_resize(NULL, (size_t)SLAB_ROWS * to->count, sizeof *slab);
    bool ok = true;
    for (int input = 0; ok && input < packing->inputs; input += SLAB_ROWS * per_word) {
        const int count = MIN_OF(packing->inputs - input, SLAB_ROWS * per_word);
        ok = read_box(packing->codes, (struct range){input / per_word, DIVIDE_UP(count, per_word)},
                      (struct range){to->first, to->count}, slab, reader->error);
        for (size_t i = 0; ok && i < (size_t)to->count; i++)
            unpack_words(packing, slab + i, to->count, count,
                         to->codes + i * packing->inputs + input);
    }
    free(slab);
    return ok;
}

static bool read_awq_codes(const struct reader *reader)
{
    const struct packing *packing = reader->packing;
    const struct codes *to = reader->to;
    const struct range words = output_words(reader);
    uint32_t *slab = memory_resize(NULL, (size_t)SLAB_ROWS * words.count, sizeof *slab);
    bool ok = true;
    for (int input = 0; ok && input < packing->inputs; input += SLAB_ROWS) {
        const int count = MIN_OF(packing->inputs - input, SLAB_ROWS);
        ok = read_box(packing->codes, (struct range){input, count}, words, slab, reader->error);
        for (int i = 0; ok && i < to->count; i++) {
            const uint32_t *word = slab + ((to->first + i) / 8 - words.first);
            const int shift = output_shift(packing, to->first + i);
            uint8_t *codes = to->codes + (size_t)i * packing->inputs + input;
#pragma GCC unroll 8
            for (int j = 0; j < count; j++)
                codes[j] = word[(size_t)j * words.count] >> shift & 15;
        }
    }
    free(slab);
    return ok;
}

static bool read_word_codes(const struct reader *reader)
{
    const struct packing *packing = reader->packing;
    const struct codes *to = reader->to;
    const size_t width = packing->codes->shape[1];
    const int at_once = (int)MAX_OF(WINDOW / sizeof(uint32_t) / width, 1);
    uint32_t *words = memory_resize(NULL, at_once * width, sizeof *words);
    bool ok = true;
    for (int done = 0; ok && done < to->count; done += at_once) {
        const size_t count = MIN_OF(to->count - done, at_once);
        ok = tensor_read(packing->codes, (to->first + done) * width, count * width, words,
                         reader->error);
        for (size_t i = 0; ok && i < count; i++)
            unpack_words(packing, words + i * width, 1, packing->inputs,
                         to->codes + (done + i) * packing->inputs);
    }
    free(words);
    return ok;
}

static const uint64_t sign_bits = 0x8080808080808080;

static void make_unsigned(uint8_t *codes, size_t count)
{
    for (; count >= 8; count -= 8, codes += 8) {
        uint64_t eight;
        memcpy(&eight, codes, 8);
        eight ^= sign_bits;
        memcpy(codes, &eight, 8);
    }
    for (size_t i = 0; i < count; i++)
        codes[i] ^= 0x80;
}

/* Its seven low bits are ones, so that adding one carries into the sign. */
static bool has_nan(const uint8_t *codes, size_t count)
{
    uint64_t carries = 0;
    for (; count >= 8; count -= 8, codes += 8) {
        uint64_t eight;
        memcpy(&eight, codes, 8);
        carries |= (eight & ~sign_bits) + (sign_bits >> 7);
    }
    for (size_t i = 0; i < count; i++)
        carries |= (codes[i] & 0x7fu) + 1;
    return (carries & sign_bits) != 0;
}

static bool read_byte_codes(const struct reader *reader)
{
    const struct packing *packing = reader->packing;
    const struct codes *to = reader->to;
    const size_t count = (size_t)to->count * packing->inputs;
    if (!tensor_read(packing->codes, (size_t)to->first * packing->inputs, count, to->codes,
                     reader->error))
        return false;
    if (packing->scheme.coding == CODING_FP8)
        return !has_nan(to->codes, count) ||
               error_fail(reader->error, ERROR_MALFORMED, "%s: tensor %s holds a NaN",
                          packing->codes->path, packing->codes->name);
    make_unsigned(to->codes, count);
    return true;
}

static void reorder(const struct packing *packing, const struct codes *to)
{
    const int32_t *order = packing->quantized.order;
    const size_t inputs = packing->inputs;
    uint8_t *stored = memory_resize(NULL, inputs, 1);
    for (size_t i = 0; i < (size_t)to->count; i++) {
        uint8_t *codes = to->codes + i * inputs;
        memcpy(stored, codes, inputs);
#pragma GCC unroll 8
        for (size_t place = 0; place < inputs; place++)
            codes[place] = stored[order[place]];
    }
    free(stored);
}

static int scale_row(const struct packing *packing, int output)
{
    if (!packing->part_ends[0])
        return output / packing->scheme.rows;
    int part = 0;
    while (output >= packing->part_ends[part])
        part++;
    return part;
}

/* Reads a tensor that has a row for each block of outputs, and gives each output its own. */
static bool read_blocks(const struct reader *reader, const struct tensor *tensor, char *to)
{
    const struct packing *packing = reader->packing;
    const struct range outputs = {reader->to->first, reader->to->count};
    const size_t groups = packing->groups;
    const size_t size = groups * tensor_element_size(tensor);
    const int first = scale_row(packing, outputs.first);
    const int count = scale_row(packing, outputs.first + outputs.count - 1) - first + 1;
    char *rows = memory_resize(NULL, count, size);
    const bool ok = tensor_read(tensor, first * groups, count * groups, rows, reader->error);
    for (int i = 0; ok && i < outputs.count; i++)
        memcpy(to + i * size, rows + (scale_row(packing, outputs.first + i) - first) * size, size);
    free(rows);
    return ok;
}

static bool read_scales(const struct reader *reader)
{
    const struct packing *packing = reader->packing;
    const struct tensor *tensor = packing->scales;
    const struct codes *to = reader->to;
    const size_t groups = packing->groups, count = to->count * groups;
    const bool by_input = packing_is_by_input(packing);
    void *stored = memory_resize(NULL, count, tensor_element_size(tensor));
    float *wide = memory_resize(NULL, count, sizeof *wide);
    bool ok = by_input ? read_box(tensor, (struct range){0, packing->groups},
                                  (struct range){to->first, to->count}, stored, reader->error)
                       : read_blocks(reader, tensor, stored);
    if (ok)
        dtype_widen(wide, stored, tensor->dtype, count);
    for (size_t i = 0; ok && i < (size_t)to->count; i++) {
        for (size_t group = 0; group < groups; group++) {
            const float scale = wide[by_input ? group * to->count + i : i * groups + group];
            to->scales[i * groups + group] = scale;
            ok &= isfinite(scale) != 0;
        }
    }
    free(stored);
    free(wide);
    return ok ||
           error_fail(reader->error, ERROR_MALFORMED,
                      "%s: tensor %s holds a scale that is not finite", tensor->path, tensor->name);
}

static bool read_packed_zeros(const struct reader *reader)
{
    const struct packing *packing = reader->packing;
    const struct codes *to = reader->to;
    const struct range words = output_words(reader), groups = {0, packing->groups};
    const bool by_input = packing_is_by_input(packing);
    uint32_t *box = memory_resize(NULL, (size_t)words.count * groups.count, sizeof *box);
    const bool ok = read_box(packing->zeros, by_input ? groups : words, by_input ? words : groups,
                             box, reader->error);

    /* GPTQModel takes one from every point of a word in one subtraction, so a point of 0 borrows
     * from the next. One addition undoes that. */
    const bool nibbles = packing->scheme.coding == CODING_INT4;
    const uint32_t ones = !packing->scheme.zeros_less_one ? 0 : nibbles ? 0x11111111 : 0x01010101;
    for (int i = 0; ok && i < to->count; i++) {
        const size_t word = (to->first + i) / packing_codes_per_word(packing) - words.first;
        const int shift = output_shift(packing, to->first + i);
        uint8_t *zeros = to->zeros + (size_t)i * groups.count;
        for (size_t group = 0; group < (size_t)groups.count; group++) {
            const size_t at = by_input ? group * words.count + word : word * groups.count + group;
            zeros[group] = (box[at] + ones) >> shift & (nibbles ? 15 : 255);
        }
    }
    free(box);
    return ok;
}

static bool read_zeros(const struct reader *reader)
{
    const struct packing *packing = reader->packing;
    uint8_t *zeros = reader->to->zeros;
    const size_t count = (size_t)reader->to->count * packing->groups;
    const int middle = packing->scheme.coding == CODING_INT4 ? 8 : 128;
    if (!packing->zeros) {
        memset(zeros, middle, count);
        return true;
    }
    if (packing->zeros->code_type == CODE_INT32)
        return read_packed_zeros(reader);

    if (!read_blocks(reader, packing->zeros, (char *)zeros))
        return false;
    for (size_t i = 0; i < count; i++) {
        zeros[i] = (uint8_t)(zeros[i] + middle);
        if (zeros[i] >= 2 * middle)
            return error_fail(reader->error, ERROR_MALFORMED,
                              "%s: tensor %s holds a zero point of over 4 bits",
                              packing->zeros->path, packing->zeros->name);
    }
    return true;
}

bool quantized_read(const struct tensor *matrix, const struct codes *to, struct error *error)
{
    static bool (*const read_codes[])(const struct reader *) = {
        [LAYOUT_GPTQ] = read_gptq_codes,
        [LAYOUT_AWQ] = read_awq_codes,
        [LAYOUT_WORDS] = read_word_codes,
        [LAYOUT_BYTES] = read_byte_codes,
    };
    const struct packing *packing = packing_of(matrix);
    const struct reader reader = {packing, to, error};
    if (to->count == 0)
        return true;
    if (!read_codes[packing->scheme.layout](&reader))
        return false;
    if (packing->quantized.order)
        reorder(packing, to);
    return read_scales(&reader) && (packing->scheme.coding == CODING_FP8 || read_zeros(&reader));
}
