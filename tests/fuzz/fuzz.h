/* What the fuzz targets share. A target is one fuzz_*.c, which defines fuzz_one and aborts on a
 * finding; docs/fuzzing.md says how they are run. */
#pragma once

#include <assert.h>
#include <jansson.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/str.h"

/* The line between the parts of an input, such as a template and its variables. */
#define FUZZ_DIVIDER "\n%%%%\n"

void fuzz_one(struct str input);

/* Calls fuzz_one. libFuzzer and replay.c both enter here. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Takes the next part off the front. Past the last, parts are empty. */
struct str fuzz_next_part(struct str *input);

/* Takes the next part as JSON; NULL if it is not. The caller owns the result. */
json_t *fuzz_next_json(struct str *input);

/* Draws that depend on nothing but the input, so that a finding can be replayed. */
struct random fuzz_random(struct str input);

bool fuzz_is_utf8(struct str text);

/* Returns `ok`, once sure that there is an error just if the call failed, and that it has a message
 * of one line. Clears the error. */
bool fuzz_outcome(bool ok, struct error *error);

/* A folder of this process's own, which is removed at its exit. */
const char *fuzz_folder(void);

/* Replaces a file there, or removes it if `contents` is empty. Returns its path, which is valid
 * until the next call. */
const char *fuzz_write(const char *name, struct str contents);

/* The path of a model that the seeds have made, valid until the next call. */
const char *fuzz_fixture(const char *name);
