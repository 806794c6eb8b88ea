/* Draws a token at a temperature above 0. The logits are surveyed, and their maximum is finite. */
#pragma once

#include "backend/cpu/logits.h"

/* `index` counts the sequence's draws. */
int draw_token(const struct logits *logits, const struct sampling *sampling, int index);

/* The lowest logit that draw_token can pick. Finding it takes several times as long as a draw. */
float draw_lowest(const struct logits *logits, const struct sampling *sampling);
