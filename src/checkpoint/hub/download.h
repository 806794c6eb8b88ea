/* Brings one file of a commit into the cache. */
#pragma once

#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/remote.h"

/* Does nothing if the snapshot has the file. Otherwise the file appears there only once it is
 * whole, verified and on disk. What an interrupted call received is kept for the next. */
bool download_file(struct remote *remote, const struct hub_cache *cache, const char *name,
                   struct error *error);
