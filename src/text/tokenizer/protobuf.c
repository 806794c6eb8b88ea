/* Reads the wire format: each field is a varint of its number and type, and then its value. */
#include "text/tokenizer/protobuf.h"

#include <inttypes.h>

static struct str take_bytes(struct str *message, uint64_t size, struct error *error)
{
    if (size > message->size) {
        error_set(error, ERROR_MALFORMED, "it ends in the middle of a field");
        return STR("");
    }
    const struct str bytes = str_slice(*message, 0, size);
    *message = str_slice(*message, size, message->size);
    return bytes;
}

static uint64_t take_varint(struct str *message, struct error *error)
{
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        const struct str byte = take_bytes(message, 1, error);
        if (byte.size == 0)
            return 0;
        value |= (uint64_t)(byte.data[0] & 0x7F) << shift;
        if (!(byte.data[0] & 0x80))
            return value;
    }
    error_set(error, ERROR_MALFORMED, "a number is longer than 10 bytes");
    return 0;
}

bool protobuf_next(struct str *message, struct protobuf_field *field, struct error *error)
{
    if (message->size == 0 || error->kind)
        return false;

    const uint64_t tag = take_varint(message, error);
    *field = (struct protobuf_field){.number = tag >> 3, .type = tag & 7};
    if (field->number == 0)
        return error_fail(error, ERROR_MALFORMED, "a field has the number 0");

    if (field->type == WIRE_VARINT)
        field->integer = take_varint(message, error);
    else if (field->type == WIRE_BYTES)
        field->bytes = take_bytes(message, take_varint(message, error), error);
    else if (field->type == WIRE_FIXED32 || field->type == WIRE_FIXED64)
        field->bytes = take_bytes(message, field->type == WIRE_FIXED32 ? 4 : 8, error);
    else
        error_set(error, ERROR_MALFORMED, "field %" PRIu64 " has the unknown wire type %d",
                  field->number, field->type);
    return !error->kind;
}

static bool has_type(const struct protobuf_field *field, enum wire_type type, struct error *error)
{
    return field->type == type ||
           error_fail(error, ERROR_MALFORMED, "field %" PRIu64 " has the wire type %d, not %d",
                      field->number, field->type, type);
}

uint64_t protobuf_integer(const struct protobuf_field *field, struct error *error)
{
    return has_type(field, WIRE_VARINT, error) ? field->integer : 0;
}

float protobuf_float(const struct protobuf_field *field, struct error *error)
{
    float value = 0;
    if (has_type(field, WIRE_FIXED32, error))
        memcpy(&value, field->bytes.data, sizeof value);
    return value;
}

struct str protobuf_bytes(const struct protobuf_field *field, struct error *error)
{
    return has_type(field, WIRE_BYTES, error) ? field->bytes : STR("");
}
