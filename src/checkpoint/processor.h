/* Reads what transformers' processor would do to media, from the files beside config.json. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "media/senses.h"

/* Each completes a struct in which the model has set the shapes that its tower has, and refuses a
 * processor that disagrees with those. A range of pixels that is set already stays. */
void processor_read_sight(struct sight *sight, const struct checkpoint *checkpoint,
                          struct error *error);
void processor_read_hearing(struct hearing *hearing, const struct checkpoint *checkpoint,
                            struct error *error);
