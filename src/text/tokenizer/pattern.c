/* Searches with memmem or PCRE2, under limits that grow with the text. */
#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <time.h>

#include "text/tokenizer/dialect.h"
#include "text/tokenizer/unicode.h"

/* PCRE2 limits the steps from one starting position, not their sum over all positions. So a search
 * goes a window of positions at a time, and between windows it checks the CPU time that it has
 * used. On prose, published expressions take about a hundredth of either allowance. */
enum {
    FREE_STEPS = 100000,
    STEPS_PER_BYTE = 100,
    WINDOW = 1024,
    FREE_MICROSECONDS = 500000,
    MICROSECONDS_PER_BYTE = 2,
    FIRST_STACK_SIZE = 32 << 10,
    MAX_STACK_SIZE = 64 << 20,
};

struct pattern {
    struct str string;
    pcre2_code *regex; /* NULL for a string */
};

struct regex_state {
    pcre2_match_data *match;
    pcre2_match_context *limits;
    pcre2_jit_stack *stack; /* made once the default one has run out */
};

struct pattern *pattern_from_string(struct str text)
{
    return memory_copy(&(struct pattern){.string = text}, sizeof(struct pattern));
}

static pcre2_code *compile(struct str source, struct error *error)
{
    const uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_USE_OFFSET_LIMIT;
    int cause;
    PCRE2_SIZE offset;
    pcre2_code *regex =
        pcre2_compile((PCRE2_SPTR)source.data, source.size, options, &cause, &offset, NULL);
    if (!regex) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(cause, message, sizeof message);
        error_set(error, ERROR_MALFORMED, "bad regular expression: %s", (const char *)message);
        return NULL;
    }
    pcre2_jit_compile(regex, PCRE2_JIT_COMPLETE); /* Where it fails, PCRE2 interprets. */
    return regex;
}

struct pattern *pattern_from_regex(struct str source, struct error *error)
{
    struct buffer translated = {0};
    pcre2_code *regex = NULL;
    if (dialect_translate(source, &translated, error))
        regex = compile(buffer_str(&translated), error);
    buffer_free(&translated);
    return regex ? memory_copy(&(struct pattern){.regex = regex}, sizeof(struct pattern)) : NULL;
}

struct pattern *pattern_read(struct component component)
{
    const struct component pattern = {json_object_get(component.json, "pattern"), component.error};
    if (component_has(pattern, "Regex"))
        return pattern_from_regex(component_string(pattern, "Regex"), component.error);
    if (component_has(pattern, "String") && component_string(pattern, "String").size > 0)
        return pattern_from_string(component_string(pattern, "String"));
    error_set(component.error, ERROR_MALFORMED,
              "\"pattern\" must hold a \"String\" or a \"Regex\"");
    return NULL;
}

void pattern_free(struct pattern *pattern)
{
    if (pattern)
        pcre2_code_free(pattern->regex);
    free(pattern);
}

static void search_string(struct str string, struct str text, struct search *search)
{
    size_t at = 0, offset;
    while ((offset = str_find(str_slice(text, at, text.size), string)) != STR_NOT_FOUND) {
        at += offset + string.size;
        array_push(&search->matches, (struct span){at - string.size, at});
    }
}

static struct regex_state *regex_state_create(void)
{
    struct regex_state *state = memory_alloc(1, sizeof *state);
    state->match = pcre2_match_data_create(1, NULL);
    state->limits = pcre2_match_context_create(NULL);
    if (!state->match || !state->limits)
        memory_exhausted();
    pcre2_set_heap_limit(state->limits, MAX_STACK_SIZE >> 10);
    return state;
}

/* Looks for a match that starts in the window from `at`. Returns PCRE2's code. */
static int match_in_window(const pcre2_code *regex, struct str text, size_t at,
                           struct regex_state *state)
{
    pcre2_set_offset_limit(state->limits, at + WINDOW);
    const int result = pcre2_match(regex, (PCRE2_SPTR)text.data, text.size, at, PCRE2_NO_UTF_CHECK,
                                   state->match, state->limits);
    if (result != PCRE2_ERROR_JIT_STACKLIMIT || state->stack)
        return result;

    state->stack = pcre2_jit_stack_create(FIRST_STACK_SIZE, MAX_STACK_SIZE, NULL);
    pcre2_jit_stack_assign(state->limits, NULL, state->stack);
    return state->stack ? match_in_window(regex, text, at, state) : result;
}

/* Records the match, and returns where to search next. */
static size_t take_match(struct search *search)
{
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(search->regex->match);
    const struct span match = {offsets[0], offsets[1]};
    const bool empty = match.start == match.end;
    const bool touches_last =
        search->matches.count > 0 && array_last(&search->matches).end == match.start;
    if (!empty || !touches_last)
        array_push(&search->matches, match);
    return match.end + empty;
}

static int64_t thread_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* False when a limit is met. */
static bool search_regex(const pcre2_code *regex, struct str text, struct search *search)
{
    if (!search->regex)
        search->regex = regex_state_create();
    pcre2_set_match_limit(search->regex->limits,
                          MIN_OF(FREE_STEPS + STEPS_PER_BYTE * text.size, UINT32_MAX));
    const int64_t started = text.size >= WINDOW ? thread_microseconds() : 0;
    const int64_t deadline = started + FREE_MICROSECONDS + MICROSECONDS_PER_BYTE * text.size;

    for (size_t at = 0, checked = 0; at <= text.size;) {
        const int result = match_in_window(regex, text, at, search->regex);
        if (result < 0 && result != PCRE2_ERROR_NOMATCH)
            return false;
        at = result < 0 ? at + WINDOW : take_match(search);
        while (at < text.size && unicode_is_continuation(text.data[at]))
            at++;

        if (at < text.size && at - checked >= WINDOW) {
            if (thread_microseconds() > deadline)
                return false;
            checked = at;
        }
    }
    return true;
}

bool pattern_search(const struct pattern *pattern, struct str text, struct search *search,
                    struct error *error)
{
    search->matches.count = 0;
    if (text.size == 0)
        return true;
    if (!pattern->regex) {
        search_string(pattern->string, text, search);
        return true;
    }
    return search_regex(pattern->regex, text, search) ||
           error_fail(error, ERROR_TOO_LARGE,
                      "the tokenizer's regular expression meets its match limit on this text");
}

void search_free(struct search *search)
{
    array_free(&search->matches);
    if (!search->regex)
        return;
    pcre2_match_data_free(search->regex->match);
    pcre2_match_context_free(search->regex->limits);
    pcre2_jit_stack_free(search->regex->stack);
    free(search->regex);
    search->regex = NULL;
}
