/* Counts the punctuation of a JSON text. */
#include "base/json_size.h"

#include "base/machine.h"
#include "base/memory.h"

enum {
    BYTES_PER_BYTE = 6,
    BYTES_PER_VALUE = 100,
    BYTES_PER_CONTAINER = 300,
};

enum extent {
    WHOLE_TEXT,
    FIRST_CONTAINER,
};

static void count(struct json_size *size, struct str text, enum extent extent)
{
    int64_t depth = 0;
    bool in_string = false;
    size_t i = 0;
    for (; i < text.size && (extent == WHOLE_TEXT || i == 0 || depth > 0); i++) {
        const char byte = text.data[i];
        if (byte == '"') {
            in_string = !in_string;
        } else if (in_string) {
            i += byte == '\\';
        } else {
            size->values += byte == ',' || byte == ':';
            size->containers += byte == '{' || byte == '[';
            depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
            size->depth = MAX_OF(size->depth, depth);
        }
    }
    size->bytes += MIN_OF(i, text.size);
}

void json_size_add(struct json_size *size, struct str text)
{
    count(size, text, WHOLE_TEXT);
}

void json_size_add_container(struct json_size *size, struct str text)
{
    count(size, text, FIRST_CONTAINER);
}

bool json_size_check_room(struct json_size size, struct error *error)
{
    return machine_check_room(BYTES_PER_BYTE * size.bytes + BYTES_PER_VALUE * size.values +
                                  BYTES_PER_CONTAINER * size.containers,
                              error);
}

bool json_size_fits(struct str text, struct error *error)
{
    struct json_size size = {0};
    json_size_add(&size, text);
    return json_size_check_room(size, error);
}
