/* Every kind of pre-tokenizer is made of a few steps: split a word at a pattern or at whitespace,
 * put a space before it, spell its bytes, or mark its spaces. */
#include "text/tokenizer/pre_tokenizer.h"

#include "text/tokenizer/bert_text.h"
#include "text/tokenizer/byte_level.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/unicode.h"

/* What a split does with a match. */
enum behavior {
    ISOLATED,
    REMOVED,
    MERGED_WITH_PREVIOUS,
    MERGED_WITH_NEXT,
    CONTIGUOUS,
};

/* One step's work on one word. */
struct rewrite {
    struct str word;
    bool at_start;
    const struct search *search;
    struct words *output;
};

struct pre_tokenizer_step {
    void (*apply)(const struct pre_tokenizer_step *step, const struct rewrite *rewrite);
    struct pattern *pattern; /* searched for before `apply` */
    enum behavior behavior;
    bool invert; /* what lies between the matches counts as the matches */
    struct metaspace metaspace;
    bool isolates_punctuation; /* as well as splitting at whitespace */
};

static bool joins_previous(enum behavior behavior, bool previous_matched, bool matched)
{
    switch (behavior) {
    case MERGED_WITH_PREVIOUS:
        return matched && !previous_matched;
    case MERGED_WITH_NEXT:
        return previous_matched && !matched;
    case CONTIGUOUS:
        return matched == previous_matched;
    default:
        return false;
    }
}

static void add_part(const struct pre_tokenizer_step *step, struct str part, bool matched,
                     bool *previous_matched, struct words *output)
{
    if (!joins_previous(step->behavior, *previous_matched, matched))
        words_cut(output);
    *previous_matched = matched;

    if (!matched || step->behavior != REMOVED)
        buffer_append(&output->text, part);
    else if (output->text.size == 0 && part.size > 0)
        output->at_start = false;
}

static void apply_split(const struct pre_tokenizer_step *step, const struct rewrite *rewrite)
{
    const struct str word = rewrite->word;
    struct words *output = rewrite->output;
    bool previous = false;
    size_t done = 0;
    for (size_t i = 0; i < rewrite->search->matches.count; i++) {
        const struct span match = rewrite->search->matches.items[i];
        if (done < match.start)
            add_part(step, str_slice(word, done, match.start), step->invert, &previous, output);
        add_part(step, str_slice(word, match.start, match.end), !step->invert, &previous, output);
        done = match.end;
    }
    if (done < word.size)
        add_part(step, str_slice(word, done, word.size), step->invert, &previous, output);
}

static void add_word(struct words *output, struct str word)
{
    if (word.size == 0)
        return;
    buffer_append(&output->text, word);
    words_cut(output);
}

static bool is_small_letter(char byte)
{
    return byte >= 'a' && byte <= 'z';
}

static void apply_whitespace(const struct pre_tokenizer_step *step, const struct rewrite *rewrite)
{
    const struct str word = rewrite->word;
    struct words *output = rewrite->output;
    size_t done = 0;
    for (size_t at = 0; at < word.size;) {
        if (is_small_letter(word.data[at])) { /* as most characters are */
            at++;
            continue;
        }
        const size_t start = at;
        const int32_t code = unicode_next(word, &at);
        const bool space = unicode_is_space(code);
        if (!space && !(step->isolates_punctuation && bert_is_punctuation(code)))
            continue;

        add_word(output, str_slice(word, done, start));
        if (!space)
            add_word(output, str_slice(word, start, at));
        else if (output->text.size == 0)
            output->at_start = false;
        done = at;
    }
    add_word(output, str_slice(word, done, word.size));
}

static void apply_prefix_space(const struct pre_tokenizer_step *step, const struct rewrite *rewrite)
{
    (void)step;
    if (rewrite->word.data[0] != ' ')
        buffer_append_byte(&rewrite->output->text, ' ');
    buffer_append(&rewrite->output->text, rewrite->word);
}

static void apply_byte_level(const struct pre_tokenizer_step *step, const struct rewrite *rewrite)
{
    (void)step;
    byte_level_spell(rewrite->word, &rewrite->output->text);
}

static void apply_metaspace(const struct pre_tokenizer_step *step, const struct rewrite *rewrite)
{
    const struct str word = rewrite->word, marker = step->metaspace.marker;
    const enum prepend_scheme scheme = step->metaspace.scheme;
    const bool wants_marker =
        scheme == PREPEND_ALWAYS || (scheme == PREPEND_FIRST && rewrite->at_start);
    if (wants_marker && word.data[0] != ' ' && !str_starts_with(word, marker))
        buffer_append(&rewrite->output->text, marker);
    metaspace_replace(word, STR(" "), marker, &rewrite->output->text);
}

static void add_step(struct pre_tokenizer *pre_tokenizer, struct pre_tokenizer_step step)
{
    array_push(&pre_tokenizer->steps, step);
}

static void add_split(struct pre_tokenizer *pre_tokenizer, struct pattern *pattern,
                      enum behavior behavior)
{
    add_step(pre_tokenizer, (struct pre_tokenizer_step){apply_split, pattern, behavior});
}

static enum behavior read_behavior(struct component component)
{
    static const char *const names[] = {
        "Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous", NULL,
    };
    return component_has(component, "behavior") ? component_choice(component, "behavior", names)
                                                : ISOLATED;
}

static void read_split(void *pre_tokenizer, struct component component)
{
    struct pre_tokenizer_step step = {apply_split};
    step.pattern = pattern_read(component);
    step.behavior = read_behavior(component);
    step.invert = component_flag(component, "invert", false);
    add_step(pre_tokenizer, step);
}

static void read_byte_level(void *pre_tokenizer, struct component component)
{
    const struct str gpt2_words =
        STR("'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+");
    if (component_flag(component, "add_prefix_space", true))
        add_step(pre_tokenizer, (struct pre_tokenizer_step){apply_prefix_space});
    if (component_flag(component, "use_regex", true))
        add_split(pre_tokenizer, pattern_from_regex(gpt2_words, component.error), ISOLATED);
    add_step(pre_tokenizer, (struct pre_tokenizer_step){apply_byte_level});
}

static void read_metaspace(void *pre_tokenizer, struct component component)
{
    const struct metaspace metaspace = metaspace_read(component);
    add_step(pre_tokenizer, (struct pre_tokenizer_step){apply_metaspace, .metaspace = metaspace});
    if (component_flag(component, "split", true))
        add_split(pre_tokenizer, pattern_from_string(metaspace.marker), MERGED_WITH_NEXT);
}

static void read_digits(void *pre_tokenizer, struct component component)
{
    const bool individual = component_flag(component, "individual_digits", false);
    struct pattern *digit = pattern_from_regex(STR("\\p{N}"), component.error);
    add_split(pre_tokenizer, digit, individual ? ISOLATED : CONTIGUOUS);
}

static void read_punctuation(void *pre_tokenizer, struct component component)
{
    struct pattern *mark = pattern_from_regex(STR("[\\p{P}$+<=>^`|~]"), component.error);
    add_split(pre_tokenizer, mark, read_behavior(component));
}

static void read_whitespace_split(void *pre_tokenizer, struct component component)
{
    (void)component;
    add_step(pre_tokenizer, (struct pre_tokenizer_step){apply_whitespace});
}

static void read_bert(void *pre_tokenizer, struct component component)
{
    (void)component;
    add_step(pre_tokenizer,
             (struct pre_tokenizer_step){apply_whitespace, .isolates_punctuation = true});
}

static void read_whitespace(void *pre_tokenizer, struct component component)
{
    read_whitespace_split(pre_tokenizer, component);
    add_split(pre_tokenizer, pattern_from_regex(STR("[\\w\\u200C\\u200D]+"), component.error),
              ISOLATED);
}

static void read_delimiter(void *pre_tokenizer, struct component component)
{
    const struct str delimiter = component_character(component, "delimiter");
    add_split(pre_tokenizer, pattern_from_string(delimiter), REMOVED);
}

bool pre_tokenizer_load(struct pre_tokenizer *pre_tokenizer, const json_t *root,
                        struct error *error)
{
    static const struct component_type types[] = {
        {"Split", read_split},
        {"ByteLevel", read_byte_level},
        {"Metaspace", read_metaspace},
        {"Digits", read_digits},
        {"Punctuation", read_punctuation},
        {"Whitespace", read_whitespace},
        {"WhitespaceSplit", read_whitespace_split},
        {"CharDelimiterSplit", read_delimiter},
        {"BertPreTokenizer", read_bert},
        {0},
    };
    static const struct component_stage stage = {"pre_tokenizer", "pretokenizers", types};
    return component_read_stage(root, &stage, pre_tokenizer, error);
}

void pre_tokenizer_free(struct pre_tokenizer *pre_tokenizer)
{
    for (size_t i = 0; i < pre_tokenizer->steps.count; i++)
        pattern_free(pre_tokenizer->steps.items[i].pattern);
    array_free(&pre_tokenizer->steps);
}

static bool apply_step(const struct pre_tokenizer_step *step, const struct words *words,
                       struct words *output, struct search *search, struct error *error)
{
    words_clear(output);
    output->at_start = words->at_start;
    for (size_t i = 0; i < words->ends.count; i++) {
        const struct rewrite rewrite = {
            .word = words_at(words, i),
            .at_start = words->at_start && i == 0,
            .search = search,
            .output = output,
        };
        if (step->pattern && !pattern_search(step->pattern, rewrite.word, search, error))
            return false;
        step->apply(step, &rewrite);
        words_cut(output);
    }
    return true;
}

bool pre_tokenizer_apply(const struct pre_tokenizer *pre_tokenizer, struct words *words,
                         struct search *search, struct error *error)
{
    struct words spare = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < pre_tokenizer->steps.count; i++) {
        ok = apply_step(&pre_tokenizer->steps.items[i], words, &spare, search, error);
        const struct words output = spare;
        spare = *words;
        *words = output;
    }
    words_free(&spare);
    return ok;
}
