/* Joins the scheduler to the desk: it turns prompts into loans, and leases into filled blocks.
 * Unless they say otherwise, calls are for the engine's thread, with the scheduler's lock. */
#pragma once

#include "engine/runner.h"
#include "engine/scheduler.h"
#include "transfer/desk.h"

/* Before the engine's thread starts. The courier's errands must run on it, with the lock. */
struct handover *handover_create(const struct runner *runner, struct scheduler *scheduler,
                                 const struct engine_options *options, struct courier courier,
                                 struct error *error);

/* Any thread may call. */
struct desk *handover_desk(const struct handover *handover);

/* Once the engine's thread has ended: aborts every sequence, ends all transfers and leases, and
 * empties the mailbox that the courier fills. */
void handover_free(struct handover *handover, struct mailbox *mailbox);

/* In place of scheduler_add, for a sample of a request that lends or borrows. */
void handover_add(struct handover *handover, struct sequence *sequence);

/* As engine_borrow. */
void handover_borrow(struct handover *handover, uint64_t id, const struct lease *lease,
                     const struct error *cause);

/* Whether no step is running or can. This one needs no lock. */
void handover_note_idleness(struct handover *handover, bool is_idle);

/* Any thread may call, with the lock. */
struct transfer_stats handover_stats(const struct handover *handover);
