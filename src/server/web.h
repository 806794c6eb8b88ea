/* The page at `/`. Its files are those of src/server/web, built into the program. */
#pragma once

#include "server/pages.h"

/* One of its files, or the route that describes the model to it; or NULL. */
const struct page *web_find(const char *path);

/* Adds the headers that keep a browser to those files, and other sites from framing them. */
void web_protect(struct request *request);
