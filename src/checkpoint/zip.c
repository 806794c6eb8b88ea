/* minizip finds and walks the directory. Sizes and offsets are read here, because the minizip 1.1
 * of Debian 12 ignores those of zip64, which every shard of over 4 GiB has. */
#include "checkpoint/zip.h"

#include <errno.h>
#include <minizip/unzip.h>

/* Sizes of the headers' fixed parts, and offsets of their fields. */
enum {
    CENTRAL_HEADER = 46,
    CENTRAL_PACKED_SIZE = 20,
    CENTRAL_SIZE = 24,
    CENTRAL_LOCAL_OFFSET = 42,
    LOCAL_HEADER = 30,
    LOCAL_NAME_SIZE = 26,
    LOCAL_EXTRA_SIZE = 28,
};

enum {
    ZIP64_TAG = 1,
    ENCRYPTED_FLAG = 1,
    MAX_NAME = 1024,
    MAX_EXTRA = 1024,
};

/* Extra fields are a row of tag, size and data. Empty if there is none of zip64. */
static struct str find_zip64(struct str extra)
{
    while (extra.size >= 4) {
        const size_t end = MIN_OF(4 + str_read_little_endian(extra.data + 2, 2), extra.size);
        if (str_read_little_endian(extra.data, 2) == ZIP64_TAG)
            return str_slice(extra, 4, end);
        extra = str_slice(extra, end, extra.size);
    }
    return STR("");
}

/* A field of 32 bits or, if they are all set, the next of 64 bits in `zip64`. */
static uint64_t read_field(const char *field, struct str *zip64)
{
    if (str_read_little_endian(field, 4) != UINT32_MAX || zip64->size < 8)
        return str_read_little_endian(field, 4);
    const uint64_t number = str_read_little_endian(zip64->data, 8);
    *zip64 = str_slice(*zip64, 8, zip64->size);
    return number;
}

static bool read_header(FILE *file, uint64_t offset, const char *signature, char *to, size_t size)
{
    return fseeko(file, (off_t)offset, SEEK_SET) == 0 && fread(to, size, 1, file) == 1 &&
           memcmp(to, signature, strlen(signature)) == 0;
}

static bool locate(FILE *file, uint64_t central_offset, struct str extra, struct zip_record *record)
{
    char central[CENTRAL_HEADER];
    if (!read_header(file, central_offset, "PK\1\2", central, sizeof central))
        return false;
    struct str zip64 = find_zip64(extra);
    record->size = read_field(central + CENTRAL_SIZE, &zip64);
    const uint64_t packed_size = read_field(central + CENTRAL_PACKED_SIZE, &zip64);
    const uint64_t local_offset = read_field(central + CENTRAL_LOCAL_OFFSET, &zip64);

    char local[LOCAL_HEADER];
    if (packed_size != record->size ||
        !read_header(file, local_offset, "PK\3\4", local, sizeof local))
        return false;
    record->offset = local_offset + sizeof local +
                     str_read_little_endian(local + LOCAL_NAME_SIZE, 2) +
                     str_read_little_endian(local + LOCAL_EXTRA_SIZE, 2);
    return true;
}

/* Leaves the error unset for damage. */
static bool add_record(FILE *file, unzFile zip, struct arena *arena, zip_records *records,
                       struct error *error)
{
    unz_file_info64 info;
    char name[MAX_NAME + 1] = "";
    char extra[MAX_EXTRA] = "";
    if (unzGetCurrentFileInfo64(zip, &info, name, MAX_NAME, extra, MAX_EXTRA, NULL, 0) != UNZ_OK)
        return false;
    if (info.compression_method != 0 || info.flag & ENCRYPTED_FLAG)
        return error_fail(error, ERROR_UNSUPPORTED,
                          "%s is compressed or encrypted, which torch.save never does; unpack the "
                          "weights, or load and save them again",
                          name);

    struct zip_record record = {arena_format(arena, "%s", name)};
    const struct str fields = {extra, MIN_OF(info.size_file_extra, sizeof extra)};
    if (!locate(file, unzGetOffset64(zip), fields, &record))
        return false;
    array_push(records, record);
    return true;
}

static voidpf lend_file(voidpf opaque, const void *file, int mode)
{
    return (voidpf)file;
}

static int keep_file(voidpf opaque, voidpf file)
{
    return 0;
}

bool zip_list(FILE *file, struct arena *arena, zip_records *records, struct error *error)
{
    zlib_filefunc64_def functions;
    fill_fopen64_filefunc(&functions);
    functions.zopen64_file = lend_file;
    functions.zclose_file = keep_file;
    unzFile zip = unzOpen2_64(file, &functions);

    int status = zip ? unzGoToFirstFile(zip) : UNZ_BADZIPFILE;
    while (status == UNZ_OK && add_record(file, zip, arena, records, error))
        status = unzGoToNextFile(zip);
    if (zip)
        unzClose(zip);
    if (ferror(file))
        return error_fail(error, ERROR_SYSTEM, "%s", strerror(errno));
    return status == UNZ_END_OF_LIST_OF_FILE ||
           error_fail(error, ERROR_MALFORMED,
                      "the file is truncated or damaged, at its zip directory; download it again");
}
