/* Local files as the content parts of a chat message. A file's extension says whether it is an
 * image, a sound or a video; the api layer decodes it, as it does any data URL. */
#pragma once

#include <jansson.h>

#include "base/str.h"

/* Appends the file's part to the array `parts`. A leading "~/" is the home folder. */
bool attachments_add(json_t *parts, const char *path, struct error *error);

/* The same for what a person typed or dragged in: one path as it stands, or else any number with
 * a shell's quotes and backslashes. On failure none of them is added. */
bool attachments_add_typed(json_t *parts, struct str typed, struct error *error);
