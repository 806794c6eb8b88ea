/* vLLM's routes that are not built here, so that each can be refused by name. */
#pragma once

/* What the route is for, or NULL if vLLM has none at that path either. */
const char *unsupported_feature(const char *path);
