/* The parts of an input, the files that they become, and the checks that every target makes. */
#include "fuzz/fuzz.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    log_set_level(LOG_ERROR);
    json_object_seed(1);
    fuzz_one((struct str){(const char *)data, size});
    return 0;
}

struct str fuzz_next_part(struct str *input)
{
    const struct str whole = *input;
    const struct str divider = STR(FUZZ_DIVIDER);
    const size_t end = MIN_OF(str_find(whole, divider), whole.size);
    *input = str_slice(whole, MIN_OF(end + divider.size, whole.size), whole.size);
    return str_slice(whole, 0, end);
}

json_t *fuzz_next_json(struct str *input)
{
    const struct str part = fuzz_next_part(input);
    return json_loadb(part.data, part.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

struct random fuzz_random(struct str input)
{
    uint64_t key = 0;
    for (size_t i = 0; i < input.size; i++)
        key = 31 * key + (uint8_t)input.data[i];
    return (struct random){key};
}

bool fuzz_is_utf8(struct str text)
{
    while (text.size > 0) {
        int32_t character;
        const utf8proc_ssize_t size =
            utf8proc_iterate((const uint8_t *)text.data, (utf8proc_ssize_t)text.size, &character);
        if (size < 0)
            return false;
        text = str_slice(text, (size_t)size, text.size);
    }
    return true;
}

bool fuzz_outcome(bool ok, struct error *error)
{
    assert(ok == (error->kind == ERROR_NONE));
    if (!ok) {
        assert(error->message[0] && !strchr(error->message, '\n'));
        assert(fuzz_is_utf8(str_from(error->message)) && fuzz_is_utf8(str_from(error->field)));
        if (getenv("FUZZ_VERBOSE"))
            fprintf(stderr, "refused: %s\n", error->message);
    }
    *error = (struct error){0};
    return ok;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

static void remove_folder(void)
{
    nftw(fuzz_folder(), remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_folder(void)
{
    static char folder[] = "/dev/shm/samewise-fuzz-XXXXXX";
    static bool is_made;
    if (!is_made) {
        is_made = mkdtemp(folder) != NULL;
        assert(is_made);
        atexit(remove_folder);
    }
    return folder;
}

const char *fuzz_write(const char *name, struct str contents)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fuzz_folder(), name);
    unlink(path);
    if (contents.size > 0) {
        FILE *file = fopen(path, "wbe");
        assert(file);
        const size_t written = fwrite(contents.data, 1, contents.size, file);
        const int failure = fclose(file);
        assert(written == contents.size && !failure);
    }
    return path;
}

const char *fuzz_fixture(const char *name)
{
    static char path[PATH_MAX];
    const char *folder = getenv("FUZZ_FIXTURES");
    assert(folder);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}
