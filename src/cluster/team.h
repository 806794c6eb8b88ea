/* A server's ranks, from the server's side. It does no arithmetic and is in no collective, so it
 * outlives any of them. The first one that dies, gives up or falls silent fails the whole team for
 * good: every call then returns false, and the others exit. Any thread may call, one receiver to a
 * link. */
#pragma once

#include "base/str.h"
#include "cluster/joining.h"

struct team;

struct team_options {
    int size;

    /* Where ranks on other machines find us: by default our host's name and a free port. */
    const char *host;
    int port;

    double timeout_seconds; /* of silence */

    /* If mpirun started this process, it is the first rank too: this runs on a thread then. */
    void (*run_first_rank)(const struct invitation *invitation);

    const char *program; /* that is started for the ranks otherwise; NULL for this one */
};

/* Starts the ranks unless mpirun has, and waits for them. */
struct team *team_create(const struct team_options *options, struct error *error);

/* Closes the links, and waits for the ranks to end. No other call may be running. */
void team_free(struct team *team);

/* Fails the team, so that no call waits any longer. */
void team_abandon(struct team *team);

bool team_send(struct team *team, int rank, enum channel channel, struct str message);
bool team_receive(struct team *team, int rank, enum channel channel, struct buffer *message);

/* For a channel whose user does its own waiting. A failure of the team shuts it too. */
int team_link(const struct team *team, int rank, enum channel channel);

/* Gives the cause if the team has failed. */
bool team_check(struct team *team, struct error *error);

/* Summed over the ranks, as of their last pulses. */
struct pulse team_traffic(struct team *team);
