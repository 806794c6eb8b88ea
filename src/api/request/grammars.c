/* A list of grammars in the order of their use, and a lexicon for each tokenizer that has had one.
 * Lexicons are made on demand, so that a server which needs none starts no slower. */
#include "api/request/grammars.h"

#include <openssl/sha.h>
#include <pthread.h>
#include <sys/queue.h>

enum {
    MOST_GRAMMARS = 512,
    MOST_BYTES = 256 << 20,
};

struct vocabulary {
    const struct tokenizer *tokenizer;
    struct lexicon *lexicon;
};

struct entry {
    const struct tokenizer *tokenizer;
    unsigned char digest[SHA256_DIGEST_LENGTH]; /* of the key, so that none can pose as another */
    struct grammar *grammar;
    TAILQ_ENTRY(entry) link;
};

struct grammars {
    int vocab_size;
    pthread_mutex_t lexicon_lock;
    ARRAY(struct vocabulary) vocabularies;

    pthread_mutex_t lock;
    TAILQ_HEAD(, entry) entries; /* the latest first */
};

struct grammars *grammars_create(int vocab_size)
{
    struct grammars *grammars = memory_alloc(1, sizeof *grammars);
    grammars->vocab_size = vocab_size;
    pthread_mutex_init(&grammars->lexicon_lock, NULL);
    pthread_mutex_init(&grammars->lock, NULL);
    TAILQ_INIT(&grammars->entries);
    return grammars;
}

void grammars_free(struct grammars *grammars)
{
    while (grammars->vocabularies.count > 0)
        grammars_forget(grammars, array_last(&grammars->vocabularies).tokenizer);
    array_free(&grammars->vocabularies);
    free(grammars);
}

/* Adapters that share a tokenizer may have rows for more or fewer of its tokens. */
int grammars_tokens(const struct grammars *grammars, const struct tokenizer *tokenizer)
{
    return MAX_OF(grammars->vocab_size, tokenizer_size(tokenizer));
}

/* The count of vocabularies if there is none. */
static size_t find_vocabulary(const struct grammars *grammars, const struct tokenizer *tokenizer)
{
    size_t at = 0;
    while (at < grammars->vocabularies.count &&
           grammars->vocabularies.items[at].tokenizer != tokenizer)
        at++;
    return at;
}

static const struct lexicon *lexicon_of(struct grammars *grammars,
                                        const struct tokenizer *tokenizer)
{
    pthread_mutex_lock(&grammars->lexicon_lock);
    const size_t at = find_vocabulary(grammars, tokenizer);
    if (at == grammars->vocabularies.count) {
        struct lexicon *made = lexicon_create(tokenizer, grammars_tokens(grammars, tokenizer));
        array_push(&grammars->vocabularies, (struct vocabulary){tokenizer, made});
    }
    const struct lexicon *lexicon = grammars->vocabularies.items[at].lexicon;
    pthread_mutex_unlock(&grammars->lexicon_lock);
    return lexicon;
}

static void drop(struct grammars *grammars, struct entry *entry)
{
    TAILQ_REMOVE(&grammars->entries, entry, link);
    grammar_release(entry->grammar);
    free(entry);
}

/* Grammars grow as they are used, so their sizes are asked anew each time. */
static void trim(struct grammars *grammars)
{
    size_t count = 0, bytes = 0;
    for (struct entry *entry = TAILQ_FIRST(&grammars->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        bytes += grammar_bytes(entry->grammar);
        if (++count > MOST_GRAMMARS || bytes > MOST_BYTES)
            drop(grammars, entry);
    }
}

/* Holds the grammar of the entry that is like `wanted`. If there is none, `wanted` is added if it
 * has a grammar. */
static struct grammar *find_or_add(struct grammars *grammars, const struct entry *wanted)
{
    pthread_mutex_lock(&grammars->lock);
    struct entry *entry;
    TAILQ_FOREACH (entry, &grammars->entries, link) {
        if (entry->tokenizer == wanted->tokenizer &&
            memcmp(entry->digest, wanted->digest, sizeof entry->digest) == 0)
            break;
    }
    if (entry) {
        TAILQ_REMOVE(&grammars->entries, entry, link);
    } else if (wanted->grammar) {
        entry = memory_copy(wanted, sizeof *wanted);
        grammar_hold(entry->grammar);
    }

    struct grammar *grammar = entry ? entry->grammar : NULL;
    if (entry) {
        grammar_hold(grammar);
        TAILQ_INSERT_HEAD(&grammars->entries, entry, link);
        trim(grammars);
    }
    pthread_mutex_unlock(&grammars->lock);
    return grammar;
}

struct grammar *grammars_get(struct grammars *grammars, const struct grammar_order *order,
                             struct error *error)
{
    struct entry wanted = {order->tokenizer};
    memory_checked(SHA256((const unsigned char *)order->key.data, order->key.size, wanted.digest));
    struct grammar *grammar = find_or_add(grammars, &wanted);
    if (grammar)
        return grammar;

    struct phrasebook *book = phrasebook_create(error);
    const phrase root = order->write(book, order->context);
    wanted.grammar = grammar_compile(book, root, lexicon_of(grammars, order->tokenizer));
    if (!wanted.grammar)
        return NULL;
    grammar = find_or_add(grammars, &wanted);
    grammar_release(wanted.grammar);
    return grammar;
}

void grammars_forget(struct grammars *grammars, const struct tokenizer *tokenizer)
{
    pthread_mutex_lock(&grammars->lock);
    for (struct entry *entry = TAILQ_FIRST(&grammars->entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        if (entry->tokenizer == tokenizer)
            drop(grammars, entry);
    }
    pthread_mutex_unlock(&grammars->lock);

    pthread_mutex_lock(&grammars->lexicon_lock);
    const size_t at = find_vocabulary(grammars, tokenizer);
    if (at < grammars->vocabularies.count) {
        lexicon_free(grammars->vocabularies.items[at].lexicon);
        grammars->vocabularies.items[at] = array_last(&grammars->vocabularies);
        grammars->vocabularies.count--;
    }
    pthread_mutex_unlock(&grammars->lexicon_lock);
}
