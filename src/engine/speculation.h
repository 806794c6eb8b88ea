/* Speculative decoding: guesses at the next tokens of sequences, which one step then checks. A
 * draft stands only if it is the very token that is drawn in its place, so nothing here can change
 * an answer. For the engine's thread. */
#pragma once

#include "engine/runner.h"
#include "engine/scheduler.h"

struct speculation;

/* Before the served model is loaded into `served`, which must be freed before this is. Changes the
 * options so that the two models share the device. */
struct speculation *speculation_create(struct engine_options *options, struct runner *served,
                                       struct error *error);

/* Once it has been loaded. */
bool speculation_start(struct speculation *speculation, struct error *error);
void speculation_free(struct speculation *speculation);

/* Any thread may call these three. The last is as the runner's `interrupted`. */
void speculation_log(const struct speculation *speculation);
int speculation_most_drafts(const struct speculation *speculation);
void speculation_interrupt(struct speculation *speculation);

/* Empties the draft model's prefix cache. */
void speculation_forget(struct speculation *speculation);

/* Returns whether drafts would pay in the next step, or are being checked now. Unless they are in
 * a pipeline, sequences with a step in flight count too. */
bool speculation_weigh(struct speculation *speculation, const struct scheduler *scheduler);

/* Straight after that, proposes them for those with no step in flight. False means that the draft
 * model's device has failed for good. */
bool speculation_propose(struct speculation *speculation, struct error *error);

/* For each step that is back, before it is completed. */
void speculation_record(struct speculation *speculation, const struct batch *batch, double seconds);
