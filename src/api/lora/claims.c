/* Who needs which version: the claims that wait in line, and the pins. */
#include "api/lora/state.h"

static void free_version(struct lora_version *version)
{
    free(version->source.name);
    free(version->source.folder);
    free(version->root);
    free(version);
}

void lora_claims_tidy(struct lora_version *version)
{
    struct lora *lora = version->lora;
    if (version->holders > 0)
        return;

    /* A name under --lora-dir can be found again, so only the pool's take memory. */
    if (version->listed && version->source.within && !version->contents)
        lora_names_remove(&lora->names, version);
    if (version->listed)
        return;

    if (version->contents) {
        TAILQ_REMOVE(&lora->resident, version, in_resident);
        TAILQ_INSERT_HEAD(&lora->resident, version, in_resident);
        pthread_cond_broadcast(&lora->changed);
    } else {
        free_version(version);
    }
}

static void mark_used(struct lora_version *version)
{
    TAILQ_REMOVE(&version->lora->resident, version, in_resident);
    TAILQ_INSERT_TAIL(&version->lora->resident, version, in_resident);
}

static void join_line(struct lora_claim *claim)
{
    struct lora_version *version = claim->version;
    struct lora *lora = version->lora;
    if (TAILQ_EMPTY(&version->line)) {
        TAILQ_INSERT_TAIL(&lora->wanted, version, in_wanted);
        pthread_cond_broadcast(&lora->changed);
    }
    TAILQ_INSERT_TAIL(&version->line, claim, in_line);
    lora->waiting_requests += claim->kind == CLAIM_OF_REQUEST;
}

static void leave_line(struct lora_claim *claim)
{
    struct lora_version *version = claim->version;
    struct lora *lora = version->lora;
    TAILQ_REMOVE(&version->line, claim, in_line);
    lora->waiting_requests -= claim->kind == CLAIM_OF_REQUEST;
    if (TAILQ_EMPTY(&version->line)) {
        TAILQ_REMOVE(&lora->wanted, version, in_wanted);
        pthread_cond_broadcast(&lora->changed);
    }
}

static void grant(struct lora_claim *claim)
{
    claim->version->pins++;
    mark_used(claim->version);
}

struct lora_claim *lora_claims_add(struct lora_version *version, struct waker waker,
                                   enum claim_kind kind)
{
    struct lora_claim *claim = memory_alloc(1, sizeof *claim);
    claim->version = version;
    claim->waker = waker;
    claim->kind = kind;
    claim->settled = version->contents && !version->condemned;
    version->holders++;
    if (claim->settled)
        grant(claim);
    else
        join_line(claim);
    return claim;
}

void lora_claims_settle(struct lora_version *version, const struct error *failure)
{
    for (struct lora_claim *claim; (claim = TAILQ_FIRST(&version->line));) {
        leave_line(claim);
        if (failure)
            claim->failure = *failure;
        else
            grant(claim);
        claim->settled = true;
        if (claim->waker.wake)
            claim->waker.wake(claim->waker.context);
    }
}

bool lora_claim_is_settled(const struct lora_claim *claim)
{
    return claim->settled;
}

const struct api *lora_claim_api(const struct lora_claim *claim, struct error *error)
{
    struct lora *lora = claim->version->lora;
    pthread_mutex_lock(&lora->lock);
    while (!claim->settled)
        pthread_cond_wait(&lora->changed, &lora->lock);
    pthread_mutex_unlock(&lora->lock);

    if (claim->failure.kind == ERROR_NONE)
        return &claim->version->contents->api;
    *error = claim->failure;
    return NULL;
}

static void drop_pin(struct lora_version *version)
{
    mark_used(version);
    if (--version->pins == 0 && !TAILQ_EMPTY(&version->lora->wanted))
        pthread_cond_broadcast(&version->lora->changed);
}

void lora_claim_free(struct lora_claim *claim)
{
    struct lora_version *version = claim->version;
    struct lora *lora = version->lora;
    pthread_mutex_lock(&lora->lock);
    if (!claim->settled)
        leave_line(claim);
    else if (claim->failure.kind == ERROR_NONE)
        drop_pin(version);
    version->holders--;
    lora_claims_tidy(version);
    pthread_mutex_unlock(&lora->lock);
    free(claim);
}

void lora_pin(struct lora_version *version)
{
    pthread_mutex_lock(&version->lora->lock);
    version->holders++;
    version->pins++;
    pthread_mutex_unlock(&version->lora->lock);
}

void lora_unpin(struct lora_version *version)
{
    struct lora *lora = version->lora;
    pthread_mutex_lock(&lora->lock);
    drop_pin(version);
    version->holders--;
    lora_claims_tidy(version);
    pthread_mutex_unlock(&lora->lock);
}

void lora_count_samples(struct lora_version *version, int waiting, int running)
{
    version->running_samples += running;
    version->waiting_samples += waiting;
}
