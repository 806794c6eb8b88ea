/* Turns a request's rules and a sequence's tokens into the lists of edits that a step carries. */
#include "engine/steering.h"

#include <math.h>

static const struct token_rules no_rules;

static void note_prompt(struct steering *steering, const int32_t *prompt)
{
    int32_t largest = 0;
    for (int i = 0; i < steering->prompt_length; i++)
        largest = MAX_OF(largest, prompt[i]);

    bool *noted = memory_alloc(largest + 1, sizeof *noted);
    for (int i = 0; i < steering->prompt_length; i++) {
        if (!noted[prompt[i]])
            array_push(&steering->seen, (struct token_value){prompt[i]});
        noted[prompt[i]] = true;
    }
    free(noted);
}

struct steering steering_create(const struct engine_request *request)
{
    struct steering steering = {
        .rules = request->rules ? request->rules : &no_rules,
        .prompt_length = request->prompt_length,
        .penalizes = sampling_penalizes(&request->sampling),
        .counted = request->prompt_length,
    };
    steering.reads_output = steering.penalizes || steering.rules->bad_words.count > 0;

    float repetition = request->sampling.repetition_penalty;
    if (repetition != 0 && repetition != 1)
        note_prompt(&steering, request->prompt);
    return steering;
}

void steering_free(struct steering *steering)
{
    array_free(&steering->seen);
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

void steering_count(struct steering *steering, const int32_t *tokens, int known)
{
    for (; steering->penalizes && steering->counted < known; steering->counted++) {
        array_reserve(&steering->seen, steering->seen.count + 1);
        steering->seen.count =
            note_output(steering->seen.items, steering->seen.count, tokens[steering->counted]);
    }
}

size_t steering_most_edits(const struct steering *steering, int drafts)
{
    const struct token_rules *rules = steering->rules;
    return rules->allowed.count + rules->biases.count + rules->bad_words.count +
           rules->too_early.count + (steering->penalizes ? steering->seen.count + drafts : 0);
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
    for (int draft = steering->counted; steering->penalizes && draft < length; draft++)
        count = note_output(out, count, tokens[draft]);
    return (int)count;
}

struct step_edits steering_write(const struct steering *steering, const int32_t *tokens, int length,
                                 struct step *step)
{
    const struct token_rules *rules = steering->rules;
    struct step_edits edits = {step->edit_count, (int32_t)rules->allowed.count};
    struct token_value *out = step_edits(step) + edits.first;
    for (int i = 0; i < edits.allowed; i++)
        *out++ = (struct token_value){rules->allowed.items[i]};

    int prompt_length = steering->prompt_length;
    edits.biased = write_biases(rules, tokens + prompt_length, length - prompt_length, out);
    edits.seen = write_seen(steering, tokens, length, out + edits.biased);
    step->edit_count += edits.allowed + edits.biased + edits.seen;
    return edits;
}
