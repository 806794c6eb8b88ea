/* Walks over the fields of a Protocol Buffers message. */
#pragma once

#include "base/error.h"
#include "base/str.h"

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,
};

struct protobuf_field {
    uint64_t number;
    enum wire_type type;
    uint64_t integer; /* of WIRE_VARINT */
    struct str bytes; /* of the other types; points into the message */
};

/* Takes the next field off `message`. False at its end, and once there is an error. */
bool protobuf_next(struct str *message, struct protobuf_field *field, struct error *error);

/* A field of another wire type sets the error, and reads as 0 or empty. */
uint64_t protobuf_integer(const struct protobuf_field *field, struct error *error);
float protobuf_float(const struct protobuf_field *field, struct error *error);
struct str protobuf_bytes(const struct protobuf_field *field, struct error *error);
