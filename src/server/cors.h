/* Which web pages may call the server, and the headers that tell their browsers so. */
#pragma once

#include "server/request.h"

struct cors;

struct cors *cors_create(const struct cors_options *options, struct error *error);
void cors_free(struct cors *cors);

/* Adds to the reply the headers that let an allowed page read it. Every reply gets this. */
void cors_label(const struct cors *cors, struct request *request);

/* Whether a browser is asking for permission to make a request. */
bool cors_is_preflight(const struct request *request);

/* Adds the permission to the reply's headers, or fails with the flag that withholds it. */
bool cors_permit(const struct cors *cors, struct request *request, struct error *error);
