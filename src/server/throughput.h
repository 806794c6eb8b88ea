/* The log's line about throughput, every ten seconds while there is work. For the loop's thread. */
#pragma once

#include <event2/event.h>

#include "engine/engine.h"

struct throughput;

struct throughput *throughput_create(struct event_base *loop, struct engine *engine);
void throughput_free(struct throughput *throughput);

/* Says that work may have come. Until then no timer runs, so an idle server sleeps. */
void throughput_watch(struct throughput *throughput);
