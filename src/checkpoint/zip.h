/* Where the records of an uncompressed zip lie, so that they can be read in place. */
#pragma once

#include <stdio.h>

#include "base/arena.h"
#include "base/array.h"

struct zip_record {
    const char *name;
    uint64_t offset, size; /* as the zip states them: not yet checked against the file's size */
};

typedef ARRAY(struct zip_record) zip_records;

/* Appends the records, whose names live in `arena`. Refuses one that is compressed. Moves the
 * position of `file`. */
bool zip_list(FILE *file, struct arena *arena, zip_records *records, struct error *error);
