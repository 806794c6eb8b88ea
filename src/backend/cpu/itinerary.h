/* The first tile of queries that reads a head finds its cache cold, and scattered over blocks. So
 * it lists what it will read, in order, and fetches each piece a little ahead of itself. */
#pragma once

#include "backend/cpu/attention_task.h"

enum {
    MOST_PIECES = SPAN / CELL * MAX_HEAD_SIZE / CELL,
    MOST_PIECES_AHEAD = STREAM_DISTANCE / (2 * CELL * CELL),
};

/* A piece is two cells, and there is one for each chunk of each product in a span, and then a few
 * of the next span's. They are offsets from the task's keys. */
struct itinerary {
    size_t pieces[MOST_PIECES + MOST_PIECES_AHEAD];
    int count, next; /* to be fetched */
};

/* Fills `way` and returns it; or NULL, if these rows need none. */
struct itinerary *itinerary_start(struct itinerary *way, const struct task *task, struct range rows,
                                  const struct key_tiles *keys);

/* Runs the span's next product: the keys' by pairs of tiles, and then the values' by panels. `way`
 * may be NULL. */
void itinerary_multiply(const struct task *task, struct product *product, struct itinerary *way);
