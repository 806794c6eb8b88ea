/* The thread that moves tiles in and out of a process's KV cache while its steps run. It takes its
 * orders from a link, so a server's own port and those of its ranks are alike. */
#pragma once

#include "backend/backend.h"

struct port;

/* The back end must be loaded. The port only sleeps until a desk writes to the link. */
struct port *port_start(int link, const struct backend *backend, const struct step_limits *limits,
                        struct error *error);

/* Waits until the link's other end has been shut, and leaves this end open. */
void port_free(struct port *port);
