/* The loader's thread, which alone brings versions into memory and takes them out. It loads them in
 * the order in which they were first asked for, and evicts the least recently used. */
#include "api/lora/state.h"

/* What evicting some versions would give back. A tokenizer that several share counts in part for
 * each, so room is reckoned anew after every eviction. */
struct gain {
    int count;
    size_t bytes;
};

static void add_gain(struct gain *gain, const struct lora_version *version)
{
    gain->count++;
    gain->bytes += version->contents->api.adapter->bytes + lora_text_share(version->contents->text);
}

static bool fits(const struct lora *lora, size_t bytes, struct gain gain)
{
    const size_t used = lora->weight_bytes + lora_texts_bytes(lora->texts);
    return lora->resident_count - gain.count < lora->max_resident &&
           used + bytes - MIN_OF(gain.bytes, used) <= lora->max_bytes;
}

static bool is_forgotten(const struct lora_version *version)
{
    return !version->listed && version->holders == 0;
}

/* Lets go of the lock for a while. */
static void evict(struct lora *lora, struct lora_version *version)
{
    struct lora_contents *contents = version->contents;
    TAILQ_REMOVE(&lora->resident, version, in_resident);
    lora->resident_count--;
    lora->weight_bytes -= contents->api.adapter->bytes;
    lora->evictions += !is_forgotten(version);
    version->contents = NULL;
    version->condemned = false;
    lora_claims_tidy(version);

    pthread_mutex_unlock(&lora->lock);
    lora_contents_free(contents);
    pthread_mutex_lock(&lora->lock);
}

/* The first to evict, or NULL while those without a pin would not make room. */
static struct lora_version *find_victim(struct lora *lora, size_t bytes)
{
    struct gain gain = {0};
    struct lora_version *first = NULL, *version;
    TAILQ_FOREACH (version, &lora->resident, in_resident) {
        if (version->pins > 0)
            continue;
        first = first ? first : version;
        add_gain(&gain, version);
        if (fits(lora, bytes, gain) || gain.count == lora->resident_count)
            return first;
    }
    return NULL;
}

/* Keeps new requests off enough versions to make room, or steady traffic would pin them for ever.
 * Those that are idle go on answering, and are condemned only if they are busy next time. */
static void condemn(struct lora *lora, size_t bytes)
{
    struct gain gain = {0};
    struct lora_version *version;
    TAILQ_FOREACH (version, &lora->resident, in_resident) {
        if (version->condemned || version->pins == 0)
            add_gain(&gain, version);
    }
    TAILQ_FOREACH (version, &lora->resident, in_resident) {
        if (!version->condemned && version->pins > 0 && !fits(lora, bytes, gain)) {
            version->condemned = true;
            add_gain(&gain, version);
        }
    }
}

static void pardon_all(struct lora *lora)
{
    struct lora_version *version;
    TAILQ_FOREACH (version, &lora->resident, in_resident)
        version->condemned = false;

    for (struct lora_version *next = TAILQ_FIRST(&lora->wanted); (version = next);) {
        next = TAILQ_NEXT(version, in_wanted);
        if (version->contents)
            lora_claims_settle(version, NULL);
    }
}

/* False if all who wanted the version have left. */
static bool make_room(struct lora *lora, const struct lora_version *version, size_t bytes)
{
    pthread_mutex_lock(&lora->lock);
    while (!TAILQ_EMPTY(&version->line) && !fits(lora, bytes, (struct gain){0})) {
        struct lora_version *victim = find_victim(lora, bytes);
        if (victim) {
            evict(lora, victim);
        } else {
            condemn(lora, bytes);
            pthread_cond_wait(&lora->changed, &lora->lock);
        }
    }
    pardon_all(lora);
    const bool wanted = !TAILQ_EMPTY(&version->line);
    pthread_mutex_unlock(&lora->lock);
    return wanted;
}

static bool check_size(const struct lora *lora, const struct lora_contents *contents,
                       struct error *error)
{
    const size_t bytes = contents->api.adapter->bytes + lora_text_bytes(contents->text);
    return bytes <= lora->max_bytes ||
           error_fail(error, ERROR_INVALID,
                      "it takes %zu bytes, and all adapters together may take %zu "
                      "(--lora-memory-bytes)",
                      bytes, lora->max_bytes);
}

/* Without the lock. All that can be refused is refused before anything is evicted. NULL
 * with no error if nobody wants the version any more. */
static struct lora_contents *read_version(struct lora *lora, struct lora_version *version,
                                          struct error *error)
{
    struct lora_contents *contents =
        lora_contents_open(&version->source, lora->model, lora->texts, error);
    if (!contents)
        return NULL;
    if (check_size(lora, contents, error) &&
        make_room(lora, version, contents->api.adapter->bytes) &&
        lora_contents_load(contents, &version->source, error))
        return contents;
    lora_contents_free(contents);
    return NULL;
}

static void load(struct lora *lora, struct lora_version *version)
{
    version->holders++;
    pthread_mutex_unlock(&lora->lock);
    struct error error = {0};
    struct lora_contents *contents = read_version(lora, version, &error);
    pthread_mutex_lock(&lora->lock);

    if (contents) {
        contents->api.version = version;
        version->contents = contents;
        TAILQ_INSERT_TAIL(&lora->resident, version, in_resident);
        lora->resident_count++;
        lora->weight_bytes += contents->api.adapter->bytes;
        lora->loads++;
        lora_claims_settle(version, NULL);
    } else if (error.kind != ERROR_NONE) {
        const bool is_new = !version->source.was_loaded && !version->source.within;
        lora_blame_module(version->source.name, is_new ? version->root : NULL, &error);
        lora_claims_settle(version, &error);
    }
    version->holders--;
    lora_claims_tidy(version);
}

void *lora_pool_run(void *argument)
{
    struct lora *lora = argument;
    pthread_mutex_lock(&lora->lock);
    while (!lora->stopping || lora->resident_count > 0 || lora->downloads > 0) {
        struct lora_version *oldest = TAILQ_FIRST(&lora->resident);
        if (oldest && is_forgotten(oldest))
            evict(lora, oldest);
        else if (!TAILQ_EMPTY(&lora->wanted))
            load(lora, TAILQ_FIRST(&lora->wanted));
        else
            pthread_cond_wait(&lora->changed, &lora->lock);
    }
    pthread_mutex_unlock(&lora->lock);
    return NULL;
}
