/* Finds the server, and keeps telling it that we live. */
#include "cluster/member.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"
#include "cluster/launcher.h"
#include "cluster/link.h"

static void send_pulse(struct member *member, struct pulse pulse)
{
    pthread_mutex_lock(&member->pulse_lock);
    link_send(member->links[CHANNEL_PULSE], STR_OF_ITEMS(&pulse, 1));
    pthread_mutex_unlock(&member->pulse_lock);
}

static void *beat(void *context)
{
    struct member *member = context;
    const struct traffic *traffic = world_traffic(member->world);
    const int link = member->links[CHANNEL_PULSE];
    while (!link_wait(link, PULSE_MILLISECONDS))
        send_pulse(member, (struct pulse){traffic->bytes, traffic->messages});

    /* The main thread may be waiting in MPI for a rank that will never come. */
    struct buffer goodbye = {0};
    if (!link_receive(link, &goodbye) && !member->is_guest)
        _exit(EXIT_FAILURE);
    buffer_free(&goodbye);
    return NULL;
}

/* The first rank knows it: from the server beside it, or from the one that ran mpirun. */
static bool find_invitation(struct member *member, struct invitation *invitation,
                            struct error *error)
{
    const char *text = getenv(INVITATION_VARIABLE);
    if (!member->is_guest && text && strlen(text) > SECRET_SIZE) {
        *invitation = (struct invitation){"127.0.0.1", (int)strtol(text + SECRET_SIZE, NULL, 10)};
        memcpy(invitation->secret, text, SECRET_SIZE - 1);
    }
    world_broadcast(member->world, invitation, sizeof *invitation);
    return invitation->port != 0 ||
           error_fail(error, ERROR_INVALID, "`samewise rank` is only for a server to start");
}

static bool open_links(struct member *member, const struct invitation *invitation,
                       struct error *error)
{
    struct greeting greeting = {.version = SAMEWISE_VERSION, .rank = member->place.index};
    memcpy(greeting.secret, invitation->secret, SECRET_SIZE);
    for (; greeting.channel < CHANNELS; greeting.channel++) {
        const int link = link_dial(invitation->host, invitation->port, error);
        if (link == NO_LINK) {
            error_prefix(error, launcher_spans_hosts()
                                    ? "--master-addr must be an address of the first rank's machine"
                                    : "the server has stopped");
            return false;
        }
        member->links[greeting.channel] = link;
        link_send(link, STR_OF_ITEMS(&greeting, 1));
    }
    return true;
}

bool member_join(struct member *member, const struct invitation *invitation, struct error *error)
{
    *member = (struct member){.place = launcher_place(), .is_guest = invitation != NULL};
    if (member->place.count == 0)
        return error_fail(error, ERROR_INVALID, "`samewise rank` is only for a server to start");
    struct invitation shared = invitation ? *invitation : (struct invitation){0};
    member->world = world_join(error);
    if (!member->world || !find_invitation(member, &shared, error) ||
        !open_links(member, &shared, error))
        return false;

    pthread_mutex_init(&member->pulse_lock, NULL);
    return thread_start(&member->pulse, beat, member, error);
}

void member_fail(struct member *member, const struct error *cause)
{
    send_pulse(member, (struct pulse){.failure = *cause});
}

void member_leave(struct member *member)
{
    pthread_join(member->pulse, NULL);
    for (enum channel channel = 0; channel < CHANNELS; channel++)
        close(member->links[channel]);
    world_leave(member->world);
}
