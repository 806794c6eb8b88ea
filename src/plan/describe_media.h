/* What a model file needs besides describe.h to take pictures and sound. A tower is described like
 * any encoder, in a scope of its own, after the language model. */
#pragma once

#include "plan/describe.h"

/* For the family to fill with its markers and its rules for positions. */
struct senses *scope_senses(scope s);

/* A token id from the config, by either of its names. */
int32_t config_marker(scope s, struct config *json, const char *key, const char *alias);

/* If not, the family says ignore_module in its place. */
bool scope_wants_tower(scope s, enum tower_kind kind);

/* Each starts a tower, with the shapes that senses.h asks of the model, and returns its scope. */
scope scope_sight(scope s, struct sight shapes);
scope scope_hearing(scope s, struct hearing shapes);

/* The convolution that makes a row of each patch. */
value embed_patches(scope s, const char *name, struct axis hidden);

/* The vector `tensor` for the class row, and zeros for the patches. */
value embed_class(scope s, const char *tensor, struct axis hidden);

/* Two convolutions over three frames of features each, the second over every other frame. */
value embed_frames(scope s, const char *name, struct axis hidden);
value embed_frame_pairs(scope s, const char *name, value x, struct axis hidden);

value sinusoids(scope s, struct axis hidden);

/* A tower has exactly one of these, which makes a row for each token: of a square of patches side
 * by side, of the mean of two rows, or of each patch without the class row. */
value join_patches(scope s, value x);
value average_pairs(scope s, value x);
value drop_class(scope s, value x);

/* A linear as wide as the language model, which ends the tower. */
void output_embeddings(scope s, const char *name, value x);
