/* Lets the ranks in, and listens for their pulses. */
#include "cluster/team.h"

#include <openssl/crypto.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/machine.h"
#include "base/memory.h"
#include "base/thread.h"
#include "cluster/launcher.h"
#include "cluster/link.h"

enum {
    ACCEPT_MILLISECONDS = 50,
    GREETING_MILLISECONDS = 2000,
    LEAVE_SECONDS = 5,
};

struct seat {
    int links[CHANNELS];
    pthread_mutex_t sending[CHANNELS];
    struct pulse pulse;
    double silence; /* in seconds, for the watching thread */
};

struct team {
    struct team_options options;
    struct invitation invitation;
    struct seat *seats;
    pid_t launcher; /* 0 if there is none */
    pthread_t first_rank, watcher;
    bool runs_first_rank, watches;

    pthread_mutex_t lock; /* for the rest, and the pulses */
    struct error failure;
    bool leaving;
};

static void cut_links(struct team *team)
{
    for (int rank = 0; rank < team->options.size; rank++) {
        for (enum channel channel = 0; channel < CHANNELS; channel++)
            shutdown(team->seats[rank].links[channel], SHUT_RDWR);
    }
}

static bool lose(struct team *team, int rank, const char *how)
{
    pthread_mutex_lock(&team->lock);
    if (!team->leaving && !team->failure.kind) {
        error_set(&team->failure, ERROR_UNAVAILABLE, "rank %d %s, so the model cannot run", rank,
                  how);
        cut_links(team);
    }
    pthread_mutex_unlock(&team->lock);
    return false;
}

void team_abandon(struct team *team)
{
    lose(team, 0, "has been dismissed");
}

bool team_send(struct team *team, int rank, enum channel channel, struct str message)
{
    struct seat *seat = &team->seats[rank];
    pthread_mutex_lock(&seat->sending[channel]);
    const bool sent = link_send(seat->links[channel], message);
    pthread_mutex_unlock(&seat->sending[channel]);
    return sent || lose(team, rank, "has died");
}

bool team_receive(struct team *team, int rank, enum channel channel, struct buffer *message)
{
    return link_receive(team->seats[rank].links[channel], message) || lose(team, rank, "has died");
}

int team_link(const struct team *team, int rank, enum channel channel)
{
    return team->seats[rank].links[channel];
}

bool team_check(struct team *team, struct error *error)
{
    pthread_mutex_lock(&team->lock);
    const bool sound = team->failure.kind == ERROR_NONE;
    if (!sound)
        error_set(error, team->failure.kind, "%s", team->failure.message);
    pthread_mutex_unlock(&team->lock);
    return sound;
}

struct pulse team_traffic(struct team *team)
{
    struct pulse total = {0};
    pthread_mutex_lock(&team->lock);
    for (int rank = 0; rank < team->options.size; rank++) {
        total.bytes += team->seats[rank].pulse.bytes;
        total.messages += team->seats[rank].pulse.messages;
    }
    pthread_mutex_unlock(&team->lock);
    return total;
}

static bool hear(struct team *team, int rank, bool has_spoken, double seconds)
{
    struct seat *seat = &team->seats[rank];
    seat->silence = has_spoken ? 0 : seat->silence + seconds;
    if (!has_spoken)
        return seat->silence < team->options.timeout_seconds ||
               lose(team, rank, "has been silent for too long (--distributed-timeout-seconds)");

    struct pulse pulse;
    if (!link_receive_greeting(seat->links[CHANNEL_PULSE], &pulse, sizeof pulse,
                               (int)(1000 * team->options.timeout_seconds)))
        return lose(team, rank, "has died");
    if (pulse.failure.kind) {
        char how[sizeof pulse.failure.message + 16];
        snprintf(how, sizeof how, "has given up (%s)", pulse.failure.message);
        return lose(team, rank, how);
    }
    pthread_mutex_lock(&team->lock);
    seat->pulse = pulse;
    pthread_mutex_unlock(&team->lock);
    return true;
}

/* A wait counts for no longer than was asked, so that a pause of the whole machine loses nobody. */
static void *watch(void *context)
{
    struct team *team = context;
    struct pollfd *pulses = memory_alloc(team->options.size, sizeof *pulses);
    for (bool sound = true; sound;) {
        for (int rank = 0; rank < team->options.size; rank++)
            pulses[rank] = (struct pollfd){team->seats[rank].links[CHANNEL_PULSE], POLLIN};
        const double start = clock_seconds();
        poll(pulses, team->options.size, PULSE_MILLISECONDS);
        const double waited = MIN_OF(clock_seconds() - start, PULSE_MILLISECONDS / 1000.0);
        for (int rank = 0; sound && rank < team->options.size; rank++)
            sound = hear(team, rank, pulses[rank].revents != 0, waited);
    }
    free(pulses);
    return NULL;
}

/* Returns whether it was one of ours. */
static bool admit(struct team *team, int link, struct error *error)
{
    struct greeting greeting;
    if (!link_receive_greeting(link, &greeting, sizeof greeting, GREETING_MILLISECONDS) ||
        CRYPTO_memcmp(greeting.secret, team->invitation.secret, SECRET_SIZE) != 0)
        return false;
    if (strncmp(greeting.version, SAMEWISE_VERSION, sizeof greeting.version) != 0)
        return error_fail(error, ERROR_INVALID, "rank %d is samewise %.30s, and this is %s",
                          greeting.rank, greeting.version, SAMEWISE_VERSION);
    team->seats[greeting.rank].links[greeting.channel] = link;
    return true;
}

static bool gather(struct team *team, int listener, struct error *error)
{
    for (int missing = team->options.size * CHANNELS; missing > 0 && !error->kind;) {
        const int link = link_accept(listener, ACCEPT_MILLISECONDS);
        if (link != NO_LINK && admit(team, link, error))
            missing--;
        else if (link != NO_LINK)
            close(link);

        if (team->launcher && launcher_has_ended(team->launcher))
            team->launcher = 0;
        if (team->runs_first_rank && pthread_tryjoin_np(team->first_rank, NULL) == 0)
            team->runs_first_rank = false;
        if (!team->launcher && !team->runs_first_rank)
            error_set(error, ERROR_SYSTEM, "the ranks could not start; the lines above say why");
    }
    return !error->kind;
}

static void *run_first_rank(void *context)
{
    const struct team *team = context;
    team->options.run_first_rank(&team->invitation);
    return NULL;
}

/* Only a job that spans machines is let in from outside this one. */
static int invite(struct team *team, struct error *error)
{
    struct invitation *invitation = &team->invitation;
    uint8_t secret[SECRET_SIZE / 2];
    machine_random(secret, sizeof secret);
    str_write_hex(STR_OF_ITEMS(secret, sizeof secret), invitation->secret);

    const char *host = launcher_spans_hosts() ? team->options.host : "127.0.0.1";
    if (host)
        snprintf(invitation->host, sizeof invitation->host, "%s", host);
    else
        gethostname(invitation->host, sizeof invitation->host - 1);
    invitation->port = launcher_spans_hosts() ? team->options.port : 0;
    return link_listen(host, &invitation->port, error);
}

static bool start_ranks(struct team *team, struct error *error)
{
    const int launched = launcher_place().count;
    if (launched > 0 && launched != team->options.size)
        return error_fail(error, ERROR_INVALID,
                          "mpirun started %d processes, but --tensor-parallel-size times "
                          "--pipeline-parallel-size is %d",
                          launched, team->options.size);
    if (launched > 0)
        return team->runs_first_rank = thread_start(&team->first_rank, run_first_rank, team, error);

    char variable[128];
    snprintf(variable, sizeof variable, INVITATION_VARIABLE "=%s %d", team->invitation.secret,
             team->invitation.port);
    team->launcher = launcher_start(team->options.program, team->options.size, variable, error);
    return team->launcher != 0;
}

struct team *team_create(const struct team_options *options, struct error *error)
{
    struct team *team = memory_alloc(1, sizeof *team);
    team->options = *options;
    team->seats = memory_alloc(options->size, sizeof *team->seats);
    pthread_mutex_init(&team->lock, NULL);
    for (int rank = 0; rank < options->size; rank++) {
        for (enum channel channel = 0; channel < CHANNELS; channel++) {
            team->seats[rank].links[channel] = NO_LINK;
            pthread_mutex_init(&team->seats[rank].sending[channel], NULL);
        }
    }

    const int listener = world_check(error) ? invite(team, error) : NO_LINK;
    team->watches = listener != NO_LINK && start_ranks(team, error) &&
                    gather(team, listener, error) &&
                    thread_start(&team->watcher, watch, team, error);
    if (listener != NO_LINK)
        close(listener);
    if (team->watches)
        return team;
    team->failure = *error;
    team_free(team);
    return NULL;
}

void team_free(struct team *team)
{
    pthread_mutex_lock(&team->lock);
    const bool sound = team->failure.kind == ERROR_NONE;
    team->leaving = true;
    pthread_mutex_unlock(&team->lock);
    for (int rank = 0; sound && rank < team->options.size; rank++)
        team_send(team, rank, CHANNEL_PULSE, STR(""));
    cut_links(team);
    if (team->watches)
        pthread_join(team->watcher, NULL);
    if (team->launcher)
        launcher_stop(team->launcher, LEAVE_SECONDS);

    /* After a failure our own rank may wait in MPI for ever, and still has the invitation. */
    if (team->runs_first_rank && !sound)
        return;
    if (team->runs_first_rank)
        pthread_join(team->first_rank, NULL);
    for (int rank = 0; rank < team->options.size; rank++) {
        for (enum channel channel = 0; channel < CHANNELS; channel++)
            close(team->seats[rank].links[channel]);
    }
    free(team->seats);
    free(team);
}
