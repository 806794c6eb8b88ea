/* The parts of an item that pass a tower with no sight of one another: a picture, a slice of a
 * video, or a chunk of sound. */
#pragma once

#include "media/item.h"

struct piece_shape {
    int inputs;  /* patches, or frames of features */
    int rows;    /* that attend to one another */
    int outputs; /* tokens */
};

/* Where a row lies in its piece. Rows of one window are neighbours. */
struct piece_row {
    int32_t position;   /* its index; or 0 if it has offsets */
    int32_t offsets[2]; /* down and across, in patches */
    int32_t window;
};

int piece_count(const struct senses *senses, const struct media_item *item);
struct piece_shape piece_shape(const struct senses *senses, const struct media_item *item,
                               int piece);

/* The floats in one input. */
int piece_input_width(const struct senses *senses, enum tower_kind tower);

/* Fills inputs[shape.inputs][width] and rows[shape.rows]. */
void piece_fill(const struct senses *senses, const struct media_item *item, int piece,
                float *inputs, struct piece_row *rows);

/* The tokens of one picture. */
struct token_grid {
    int down, across;
    int window; /* on a side */
};

struct token_grid piece_grid(const struct sight *sight, const struct media_item *item);

/* Which of a piece's outputs a token is: they come window by window. */
int piece_output_at(struct token_grid grid, int down, int across);
