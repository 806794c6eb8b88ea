/* Keeps each running sequence's last guess, learns from it how good its guesses are, and offers the
 * next ones at those odds. */
#include "engine/speculation.h"

#include <math.h>

#include "base/log.h"
#include "engine/draft_model.h"
#include "engine/ngram.h"
#include "engine/payoff.h"
#include "engine/sizing.h"

enum {
    USUAL_LOOKUP_DRAFTS = 24,
    USUAL_MODEL_DRAFTS = 8,
    USUAL_LONGEST_MATCH = 64,
    MATCH_CLASSES = 7,

    /* In guesses: the weight of the odds that a sequence starts with, and the most that its own and
     * the server's come to have. */
    FIRST_WEIGHT = 4,
    MOST_OWN_WEIGHT = 32,
    MOST_USUAL_WEIGHT = 128,
    CREEP_STEPS = 64,
    ASSUMED_OUTPUTS = 16,
};

/* The longer a match, the likelier it goes on. A server starts from these odds. */
static const struct {
    int shortest;
    double chance;
} match_classes[MATCH_CLASSES] = {{1, 0.1}, {2, 0.25}, {3, 0.4},  {4, 0.6},
                                  {6, 0.8}, {10, 0.9}, {20, 0.95}};

static const double first_model_chance = 0.7;
static const double usual_saving = 0.3; /* of the time for each token */
static const double most_chance = 0.98; /* every run of luck ends */

/* That a draft is right if those before it are. */
struct odds {
    double chance;
    int weight;
};

/* For the sequence in one slot. */
struct guesser {
    uint64_t id; /* 0 for none */
    int sample;
    uint64_t last_seen;              /* in which call of speculation_weigh */
    struct odds odds[MATCH_CLASSES]; /* a draft model has only the first */

    int32_t guess[MAX_DRAFTS];
    int guess_at, guess_count;
    int match_length; /* before the guess */
    struct ngrams ngrams;
    struct shadow shadow;
};

struct speculation {
    struct speculation_options options;
    const struct runner *served;
    struct draft_model *model; /* or NULL */
    struct payoff payoff;
    struct odds usual[MATCH_CLASSES]; /* over all sequences, and so for a new one */
    uint64_t weighings;

    /* Each has an item for every slot. */
    int slots;
    struct guesser *guessers;
    struct offer *offers;
    struct draft_order *orders; /* for each offer */
    int offer_count;
};

struct speculation *speculation_create(struct engine_options *options, struct runner *served,
                                       struct error *error)
{
    struct speculation_options own = options->speculation;
    struct draft_model *model = NULL;
    if (own.method == DRAFT_BY_MODEL) {
        model = draft_model_load(options, error);
        if (!model)
            return NULL;
        const struct runner *draft = draft_model_runner(model);
        served->sibling = draft->backend;
        if (draft->backend->own_memory)
            options->gpu_bytes_taken = sizing_all_bytes(draft->backend, &draft->limits);
    }

    if (own.most_drafts == 0)
        own.most_drafts = model ? USUAL_MODEL_DRAFTS : USUAL_LOOKUP_DRAFTS;
    if (own.longest_match == 0)
        own.longest_match = MAX_OF(USUAL_LONGEST_MATCH, own.shortest_match);
    struct speculation *speculation = memory_alloc(1, sizeof *speculation);
    *speculation = (struct speculation){own, served, model, payoff_create()};
    for (int i = 0; i < MATCH_CLASSES; i++)
        speculation->usual[i] =
            (struct odds){model ? first_model_chance : match_classes[i].chance, FIRST_WEIGHT};
    return speculation;
}

bool speculation_start(struct speculation *speculation, struct error *error)
{
    const struct plan *plan = &speculation->served->plan;
    if (plan->pooler.task != TASK_GENERATE)
        return error_fail(error, ERROR_INVALID,
                          "--speculative-config needs a model that generates");
    if (speculation->model && !draft_model_check(speculation->model, plan, error))
        return false;

    const int slots = speculation->slots = speculation->served->limits.sequences;
    speculation->guessers = memory_alloc(slots, sizeof *speculation->guessers);
    speculation->offers = memory_alloc(slots, sizeof *speculation->offers);
    speculation->orders = memory_alloc(slots, sizeof *speculation->orders);
    return true;
}

static void release(struct speculation *speculation, struct guesser *guesser)
{
    if (guesser->id == 0)
        return;
    ngrams_free(&guesser->ngrams);
    if (speculation->model)
        draft_model_release(speculation->model, &guesser->shadow);
    *guesser = (struct guesser){0};
}

void speculation_free(struct speculation *speculation)
{
    for (int slot = 0; slot < speculation->slots; slot++)
        release(speculation, &speculation->guessers[slot]);
    if (speculation->model)
        draft_model_free(speculation->model);
    free(speculation->guessers);
    free(speculation->offers);
    free(speculation->orders);
    free(speculation);
}

void speculation_log(const struct speculation *speculation)
{
    const int most = speculation->options.most_drafts;
    if (!speculation->model) {
        log_info("speculation by n-gram lookup, with up to %d drafts", most);
        return;
    }
    const struct runner *draft = draft_model_runner(speculation->model);
    log_info(
        "speculation by a draft model, with up to %d drafts in the first %d tokens; weights %zu "
        "MiB%s KV cache %zu MiB",
        most, draft->limits.sequence_length, draft->backend->weight_bytes >> 20,
        backend_log_separator(draft->backend),
        sizing_cache_bytes(draft->backend, &draft->limits) >> 20);
}

int speculation_most_drafts(const struct speculation *speculation)
{
    return speculation->options.most_drafts;
}

void speculation_interrupt(struct speculation *speculation)
{
    if (speculation->model)
        draft_model_runner(speculation->model)->interrupted = true;
}

void speculation_forget(struct speculation *speculation)
{
    if (speculation->model)
        draft_model_forget(speculation->model);
}

static struct guesser *guesser_of(struct speculation *speculation, const struct sequence *sequence)
{
    struct guesser *guesser = &speculation->guessers[sequence->slot];
    if (guesser->id == sequence->id && guesser->sample == sequence->sample)
        return guesser;

    release(speculation, guesser);
    *guesser = (struct guesser){sequence->id, sequence->sample};
    for (int i = 0; i < MATCH_CLASSES; i++)
        guesser->odds[i] = (struct odds){speculation->usual[i].chance, FIRST_WEIGHT};
    return guesser;
}

/* Each draft that is right makes the match one longer. */
static int class_of(const struct guesser *guesser, int draft)
{
    int at = guesser->match_length > 0 ? MATCH_CLASSES - 1 : 0;
    while (at > 0 && guesser->match_length + draft < match_classes[at].shortest)
        at--;
    return at;
}

static void learn(struct odds *odds, bool is_right, int most_weight)
{
    odds->weight = MIN_OF(odds->weight + 1, most_weight);
    odds->chance = fmin(odds->chance + (is_right - odds->chance) / odds->weight, most_chance);
}

/* Compares the last guess with what came, whether or not a step has checked it. */
static void review(struct speculation *speculation, struct guesser *guesser,
                   const struct sequence *sequence)
{
    const int came = MIN_OF(sequence->known - guesser->guess_at, guesser->guess_count);
    int right = 0;
    while (right < came && guesser->guess[right] == sequence->tokens[guesser->guess_at + right])
        right++;
    for (int i = 0; i < MIN_OF(right + 1, came); i++) {
        learn(&guesser->odds[class_of(guesser, i)], i < right, MOST_OWN_WEIGHT);
        learn(&speculation->usual[class_of(guesser, i)], i < right, MOST_USUAL_WEIGHT);
    }
    if (guesser->guess_at > 0)
        guesser->shadow.computed = MIN_OF(guesser->shadow.computed, guesser->guess_at + right);
    guesser->guess_at = guesser->guess_count = 0;
}

/* A match that runs into its own drafts repeats them. */
static int look_up(const struct speculation_options *options, struct guesser *guesser,
                   const struct sequence *sequence, int most)
{
    const int known = sequence->known;
    const struct ngram_match match =
        ngrams_find(&guesser->ngrams, sequence->tokens, known, options->longest_match);
    if (match.length < MAX_OF(options->shortest_match, 1))
        return 0;
    for (int i = 0; i < most; i++)
        guesser->guess[i] = sequence->tokens[match.next + i % (known - match.next)];
    guesser->match_length = match.length;
    guesser->guess_at = known;
    return guesser->guess_count = most;
}

/* Nobody knows how long an answer will be. So a draft model reads a prompt only once drafts might
 * have saved as much time on the answer so far. */
static bool is_worth_reading(const struct speculation *speculation, const struct guesser *guesser,
                             const struct sequence *sequence)
{
    const struct step_timing last = speculation->payoff.last;
    const int outputs = sequence->known - sequence->request.prompt_length + ASSUMED_OUTPUTS;
    const double saving = usual_saving * outputs * last.seconds / MAX_OF(last.sequences, 1);
    return speculation->options.never_backs_off ||
           draft_model_reading_seconds(speculation->model, sequence, &guesser->shadow) <= saving;
}

static void make_offer(struct speculation *speculation, struct guesser *guesser,
                       struct sequence *sequence)
{
    /* A model's guesses show their worth only if they are made, so bad luck must wear off. */
    if (speculation->model && guesser->guess_count == 0)
        guesser->odds->chance += (speculation->usual->chance - guesser->odds->chance) / CREEP_STEPS;
    review(speculation, guesser, sequence);

    int count = MIN_OF(speculation->options.most_drafts, sequence_most_drafts(sequence));
    if (speculation->model) {
        const int context = draft_model_runner(speculation->model)->limits.sequence_length;
        count = is_worth_reading(speculation, guesser, sequence)
                    ? MIN_OF(count, context + 1 - sequence->known)
                    : 0;
    } else {
        count = look_up(&speculation->options, guesser, sequence, count);
    }
    if (count <= 0 || steering_is_slow(&sequence->steering))
        return;

    speculation->orders[speculation->offer_count] =
        (struct draft_order){sequence, &guesser->shadow};
    struct offer *offer = &speculation->offers[speculation->offer_count++];
    offer->count = count;
    offer->taken = speculation->options.never_backs_off ? count : 0;
    for (int i = 0; i < count; i++)
        offer->chances[i] =
            (i > 0 ? offer->chances[i - 1] : 1) * guesser->odds[class_of(guesser, i)].chance;
}

bool speculation_weigh(struct speculation *speculation, const struct scheduler *scheduler)
{
    speculation->weighings++;
    speculation->offer_count = 0;
    const int stages = MAX_OF(scheduler->stages, 1);
    int decoding = 0;
    bool is_wanted = false;
    struct sequence *sequence;
    TAILQ_FOREACH (sequence, &scheduler->lists[SEQUENCE_RUNNING], in_list) {
        struct guesser *guesser = guesser_of(speculation, sequence);
        guesser->last_seen = speculation->weighings;
        if (!sequence_is_decoding(sequence))
            continue;
        decoding++;
        is_wanted |= sequence->speculating;
        if (!sequence->speculating && sequence->drafts == 0 &&
            (stages == 1 || sequence->steps_in_flight == 0))
            make_offer(speculation, guesser, sequence);
    }
    for (int slot = 0; slot < speculation->slots; slot++) {
        if (speculation->guessers[slot].last_seen != speculation->weighings)
            release(speculation, &speculation->guessers[slot]);
    }

    if (!speculation->options.never_backs_off)
        payoff_choose(&speculation->payoff, DIVIDE_UP(decoding, stages), speculation->offers,
                      speculation->offer_count);
    for (int i = 0; i < speculation->offer_count; i++)
        is_wanted |= speculation->offers[i].taken > 0;
    return is_wanted;
}

static void ask_model(struct speculation *speculation, int count, struct error *error)
{
    const double seconds = draft_model_guess(speculation->model, speculation->orders, count, error);
    if (seconds > 0)
        payoff_record_round(&speculation->payoff, seconds);

    for (struct draft_order *order = speculation->orders; order < speculation->orders + count;
         order++) {
        const struct sequence *sequence = order->sequence;
        struct guesser *guesser = &speculation->guessers[sequence->slot];
        guesser->guess_at = sequence->known;
        guesser->guess_count = order->made;
        memcpy(guesser->guess, sequence->tokens + sequence->known, order->made * sizeof(int32_t));
    }
}

bool speculation_propose(struct speculation *speculation, struct error *error)
{
    int count = 0;
    for (int i = 0; i < speculation->offer_count; i++) {
        struct draft_order order = speculation->orders[i];
        order.wanted = speculation->offers[i].taken;
        if (order.wanted > 0 && order.sequence->steps_in_flight == 0)
            speculation->orders[count++] = order;
    }
    speculation->offer_count = 0;
    if (speculation->model)
        ask_model(speculation, count, error);

    for (struct draft_order *order = speculation->orders; order < speculation->orders + count;
         order++) {
        const struct guesser *guesser = &speculation->guessers[order->sequence->slot];
        const struct adapter *adapter = order->sequence->request.adapter;
        const int vocab_size = adapter ? adapter->vocab_size : speculation->served->plan.vocab_size;
        int drafts = 0;
        while (drafts < MIN_OF(order->wanted, guesser->guess_count) &&
               guesser->guess[drafts] < vocab_size)
            drafts++;
        scheduler_propose(order->sequence, guesser->guess, drafts);
    }
    return !error->kind;
}

void speculation_record(struct speculation *speculation, const struct batch *batch, double seconds)
{
    struct step_timing timing = {.prompt_tokens = batch->prefill_tokens, .seconds = seconds};
    for (int i = 0; i < batch->step->chunk_count; i++)
        timing.drafts += sequence_drafts_in(batch->sequences[i], &step_chunks(batch->step)[i]);
    timing.sequences = batch->step->token_count - timing.prompt_tokens - timing.drafts;
    if (timing.sequences > 0)
        payoff_record(&speculation->payoff, timing);
}
