/* Counts the punctuation of a JSON text. */
#include "base/json_size.h"

#include "base/machine.h"
#include "base/memory.h"

enum {
    BYTES_PER_BYTE = 6,
    BYTES_PER_VALUE = 100,
    BYTES_PER_CONTAINER = 300,
};

void json_size_add(struct json_size *size, struct str text)
{
    int64_t depth = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.size; i++) {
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
    size->bytes += text.size;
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
