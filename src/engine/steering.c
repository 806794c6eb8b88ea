/* Turns a request's rules and a sequence's tokens into the masks and edits that a step carries. */
#include "engine/steering.h"

#include <math.h>

#include "base/clock.h"
#include "engine/request.h"
#include "text/grammar/grammar.h"

_Static_assert((int)MAX_DRAFTS <= (int)MAX_RETREAT,
               "a matcher must be able to take all drafts back");

static const struct token_rules no_rules;

static void note_prompt(struct steering *steering)
{
    const int32_t *prompt = steering->request->prompt;
    int32_t largest = 0;
    for (int i = 0; i < steering->request->prompt_length; i++)
        largest = MAX_OF(largest, prompt[i]);

    bool *noted = memory_alloc(largest + 1, sizeof *noted);
    for (int i = 0; i < steering->request->prompt_length; i++) {
        if (!noted[prompt[i]])
            array_push(&steering->seen, (struct token_value){prompt[i]});
        noted[prompt[i]] = true;
    }
    free(noted);
}

struct steering steering_create(const struct engine_request *request)
{
    struct steering steering = {
        .request = request,
        .rules = request->rules ? request->rules : &no_rules,
        .penalizes = sampling_penalizes(&request->sampling),
        .known = request->prompt_length,
        .followed = request->prompt_length,
    };
    if (steering.rules->grammar)
        steering.matcher = matcher_create(steering.rules->grammar);
    steering.reads_output =
        steering.penalizes || steering.matcher || steering.rules->bad_words.count > 0;

    float repetition = request->sampling.repetition_penalty;
    if (repetition != 0 && repetition != 1)
        note_prompt(&steering);
    return steering;
}

void steering_free(struct steering *steering)
{
    array_free(&steering->seen);
    if (steering->matcher)
        matcher_free(steering->matcher);
    steering->matcher = NULL;
}

/* Returns the new count of a list that has room for one more. Every draw copies the whole list, so
 * an index into it would gain little. */
static size_t note_output(struct token_value *seen, size_t count, int32_t token)
{
    size_t at = 0;
    while (at < count && seen[at].token != token)
        at++;
    if (at == count)
        seen[count++] = (struct token_value){token};
    seen[at].value++;
    return count;
}

/* Returns whether the matcher got to `length` tokens. */
static bool follow(struct steering *steering, const int32_t *tokens, int length)
{
    while (steering->followed < length &&
           matcher_advance(steering->matcher, tokens[steering->followed]))
        steering->followed++;
    return steering->followed == length;
}

void steering_settle(struct steering *steering, const int32_t *tokens, int known)
{
    if (steering->followed > steering->known) {
        matcher_retreat(steering->matcher, steering->followed - steering->known);
        steering->followed = steering->known;
    }
    if (steering->matcher)
        follow(steering, tokens, known - 1); /* the last is timed with its mask */
    steering->stuck_at = 0;

    for (int i = steering->known; steering->penalizes && i < known; i++) {
        array_reserve(&steering->seen, steering->seen.count + 1);
        steering->seen.count = note_output(steering->seen.items, steering->seen.count, tokens[i]);
    }
    steering->known = known;
}

bool steering_admits(struct steering *steering, const int32_t *tokens, int length)
{
    return !request_stops_at(steering->request, tokens[length - 1]) &&
           (!steering->matcher || follow(steering, tokens, length));
}

/* Whether the output ends with all of the word but its last token. */
static bool would_complete(const int_array *word, const int32_t *output, size_t length)
{
    size_t before = word->count - 1;
    return before <= length &&
           memcmp(word->items, output + length - before, before * sizeof *output) == 0;
}

static int write_biases(const struct token_rules *rules, const int32_t *output, int length,
                        struct token_value *out)
{
    int count = 0;
    for (size_t i = 0; i < rules->biases.count; i++)
        out[count++] = rules->biases.items[i];
    for (size_t i = 0; i < rules->bad_words.count; i++) {
        const int_array *word = &rules->bad_words.items[i];
        if (would_complete(word, output, length))
            out[count++] = (struct token_value){array_last(word), -INFINITY};
    }
    for (size_t i = 0; length < rules->min_tokens && i < rules->too_early.count; i++)
        out[count++] = (struct token_value){rules->too_early.items[i], -INFINITY};
    return count;
}

static int write_seen(const struct steering *steering, const int32_t *tokens, int length,
                      struct token_value *out)
{
    size_t count = 0;
    for (; count < steering->seen.count; count++)
        out[count] = steering->seen.items[count];
    for (int draft = steering->known; steering->penalizes && draft < length; draft++)
        count = note_output(out, count, tokens[draft]);
    return (int)count;
}

/* A matcher that gives up leaves no token, so that the sequence ends if it comes to this draw. */
static void write_mask(struct steering *steering, const int32_t *tokens, int length, uint32_t *mask)
{
    const size_t words = mask_words(steering->rules->grammar_tokens);
    const double start = clock_seconds();
    const bool is_made = follow(steering, tokens, length) && matcher_mask(steering->matcher, mask);
    steering->mask_seconds = clock_seconds() - start;
    if (!is_made) {
        memset(mask, 0, words * sizeof *mask);
        steering->stuck_at = steering->stuck_at ? steering->stuck_at : length;
        return;
    }

    const struct engine_request *request = steering->request;
    const uint32_t can_end = matcher_can_end(steering->matcher);
    for (int i = 0; i < request->stop_token_count; i++) {
        const size_t word = request->stop_tokens[i] / 32, bit = request->stop_tokens[i] % 32;
        if (word < words)
            mask[word] = (mask[word] & ~(1U << bit)) | can_end << bit;
    }
}

struct step *steering_write(struct steering *steering, const int32_t *tokens, struct step *step,
                            int output)
{
    const struct token_rules *rules = steering->rules;
    const int prompt_length = steering->request->prompt_length;
    const int length = prompt_length + step_outputs(step)[output].index;
    struct step_edits edits = {step->edit_count, (int32_t)rules->allowed.count};
    if (steering->matcher)
        edits.masking = DIVIDE_UP(rules->grammar_tokens, MASKED_PER_ENTRY);
    const size_t most_seen = steering->seen.count + (length - steering->known);
    step = step_reserve_edits(step, rules->allowed.count + rules->biases.count +
                                        rules->bad_words.count + rules->too_early.count +
                                        (steering->penalizes ? most_seen : 0) + edits.masking);

    struct token_value *out = step_edits(step) + edits.first;
    for (int i = 0; i < edits.allowed; i++)
        *out++ = (struct token_value){rules->allowed.items[i]};
    edits.biased = write_biases(rules, tokens + prompt_length, length - prompt_length, out);
    edits.seen = write_seen(steering, tokens, length, out + edits.biased);
    if (steering->matcher)
        write_mask(steering, tokens, length, (uint32_t *)(step_edits(step) + STEP_MASK_AT(edits)));

    step->edit_count = STEP_MASK_AT(edits) + edits.masking;
    step_outputs(step)[output].edits = edits;
    return step;
}
