/* Each kind of normalizer is a function that rewrites a passage, and one that reads its fields. */
#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include "text/tokenizer/bert_text.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/unicode.h"

/* Steps could double a text again and again. NFKC makes at most 11 bytes of one. */
enum {
    MAX_GROWTH = 64,
    FREE_BYTES = 4096,
};

/* One step's work on one passage. */
struct rewrite {
    struct str text; /* not empty */
    const struct search *search;
    struct buffer output;
    bool drops_start; /* the output does not begin with what the first character became */
};

struct normalizer_step {
    void (*apply)(const struct normalizer_step *step, struct rewrite *rewrite);
    struct pattern *pattern; /* searched for before `apply` */
    struct str content;
    struct unicode_form form;
    bool left, right;
    void (*function)(struct str text, struct buffer *output);
    struct character_map *map;
};

static void apply_form(const struct normalizer_step *step, struct rewrite *rewrite)
{
    unicode_normalize(rewrite->text, step->form, &rewrite->output);
}

static void append_lower_ascii(struct buffer *output, struct str ascii)
{
    buffer_append(output, ascii);
    char *letters = output->data + output->size - ascii.size;
    for (size_t i = 0; i < ascii.size; i++)
        letters[i] = (char)(letters[i] + (letters[i] >= 'A' && letters[i] <= 'Z' ? 'a' - 'A' : 0));
}

static void apply_lowercase(const struct normalizer_step *step, struct rewrite *rewrite)
{
    (void)step;
    const struct str text = rewrite->text;
    for (size_t at = 0; at < text.size;) {
        if (unicode_is_ascii(text.data[at])) {
            const size_t start = at;
            at = unicode_skip_ascii(text, at);
            append_lower_ascii(&rewrite->output, str_slice(text, start, at));
            continue;
        }
        const int32_t code = unicode_next(text, &at);
        unicode_append(&rewrite->output, utf8proc_tolower(code));
        if (code == 0x130) /* İ alone has a lower case of two characters. */
            unicode_append(&rewrite->output, 0x307);
    }
}

static void apply_function(const struct normalizer_step *step, struct rewrite *rewrite)
{
    step->function(rewrite->text, &rewrite->output);
}

static void apply_map(const struct normalizer_step *step, struct rewrite *rewrite)
{
    character_map_apply(step->map, rewrite->text, &rewrite->output);
}

static void apply_strip_accents(const struct normalizer_step *step, struct rewrite *rewrite)
{
    (void)step;
    for (size_t at = 0; at < rewrite->text.size;) {
        const int32_t code = unicode_next(rewrite->text, &at);
        if (!unicode_is_mark(code))
            unicode_append(&rewrite->output, code);
        else if (rewrite->output.size == 0)
            rewrite->drops_start = true;
    }
}

static void apply_strip(const struct normalizer_step *step, struct rewrite *rewrite)
{
    const struct str rest = step->left ? unicode_trim_start(rewrite->text) : rewrite->text;
    rewrite->drops_start = rest.size < rewrite->text.size;
    buffer_append(&rewrite->output, step->right ? unicode_trim_end(rest) : rest);
}

static void apply_prepend(const struct normalizer_step *step, struct rewrite *rewrite)
{
    buffer_append(&rewrite->output, step->content);
    buffer_append(&rewrite->output, rewrite->text);
}

static void apply_replace(const struct normalizer_step *step, struct rewrite *rewrite)
{
    const struct str text = rewrite->text;
    size_t done = 0;
    for (size_t i = 0; i < rewrite->search->matches.count; i++) {
        const struct span match = rewrite->search->matches.items[i];
        /* The reference has the content stand for the last character of the match. */
        if (match.start == 0 && match.end > 0)
            rewrite->drops_start =
                step->content.size == 0 || match.end > unicode_width(text.data[0]);
        buffer_append(&rewrite->output, str_slice(text, done, match.start));
        buffer_append(&rewrite->output, step->content);
        done = match.end;
    }
    buffer_append(&rewrite->output, str_slice(text, done, text.size));
}

static void add_step(struct normalizer *normalizer, struct normalizer_step step)
{
    array_push(&normalizer->steps, step);
}

/* NFC, NFD, NFKC or NFKD. */
static void read_form(void *normalizer, struct component component)
{
    const struct str name = component_string(component, "type");
    const struct unicode_form form = {
        .compose = str_ends_with(name, STR("C")),
        .compatibility = str_starts_with(name, STR("NFK")),
    };
    add_step(normalizer, (struct normalizer_step){apply_form, .form = form});
}

static void read_lowercase(void *target, struct component component)
{
    (void)component;
    struct normalizer *normalizer = target;
    normalizer->has_lowercase = true;
    add_step(normalizer, (struct normalizer_step){apply_lowercase});
}

static void read_strip_accents(void *normalizer, struct component component)
{
    (void)component;
    add_step(normalizer, (struct normalizer_step){apply_strip_accents});
}

static void read_strip(void *normalizer, struct component component)
{
    struct normalizer_step step = {apply_strip};
    step.left = component_flag(component, "strip_left", true);
    step.right = component_flag(component, "strip_right", true);
    add_step(normalizer, step);
}

static void read_prepend(void *normalizer, struct component component)
{
    const struct str content = component_string(component, "prepend");
    add_step(normalizer, (struct normalizer_step){apply_prepend, .content = content});
}

static void read_replace(void *normalizer, struct component component)
{
    struct normalizer_step step = {apply_replace};
    step.pattern = pattern_read(component);
    step.content = component_string(component, "content");
    add_step(normalizer, step);
}

static void read_bert(void *normalizer, struct component component)
{
    const bool lowercase = component_flag(component, "lowercase", true);
    if (component_flag(component, "clean_text", true))
        add_step(normalizer, (struct normalizer_step){apply_function, .function = bert_clean});
    if (component_flag(component, "handle_chinese_chars", true))
        add_step(normalizer,
                 (struct normalizer_step){apply_function, .function = bert_space_chinese});
    if (component_flag(component, "strip_accents", lowercase))
        add_step(normalizer,
                 (struct normalizer_step){apply_function, .function = bert_strip_accents});
    if (lowercase)
        add_step(normalizer, (struct normalizer_step){apply_lowercase});
}

static void read_precompiled(void *normalizer, struct component component)
{
    const struct str base64 = component_string(component, "precompiled_charsmap");
    struct character_map *map = character_map_load(base64, component.error);
    add_step(normalizer, (struct normalizer_step){apply_map, .map = map});
}

bool normalizer_load(struct normalizer *normalizer, const json_t *root, struct error *error)
{
    static const struct component_type types[] = {
        {"NFC", read_form},
        {"NFD", read_form},
        {"NFKC", read_form},
        {"NFKD", read_form},
        {"Lowercase", read_lowercase},
        {"StripAccents", read_strip_accents},
        {"Strip", read_strip},
        {"Prepend", read_prepend},
        {"Replace", read_replace},
        {"BertNormalizer", read_bert},
        {"Precompiled", read_precompiled},
        {0},
    };
    static const struct component_stage stage = {"normalizer", "normalizers", types};
    return component_read_stage(root, &stage, normalizer, error);
}

void normalizer_free(struct normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->steps.count; i++) {
        pattern_free(normalizer->steps.items[i].pattern);
        character_map_free(normalizer->steps.items[i].map);
    }
    array_free(&normalizer->steps);
}

bool normalizer_apply(const struct normalizer *normalizer, struct passage *passage,
                      struct search *search, struct error *error)
{
    const size_t limit = MAX_GROWTH * passage->text.size + FREE_BYTES;
    for (size_t i = 0; i < normalizer->steps.count && passage->text.size > 0; i++) {
        const struct normalizer_step *step = &normalizer->steps.items[i];
        struct rewrite rewrite = {.text = buffer_str(&passage->text), .search = search};
        if (step->pattern && !pattern_search(step->pattern, rewrite.text, search, error))
            return false;
        const size_t inserted = step->content.size * (step->pattern ? search->matches.count : 1);
        if (MAX_OF(inserted, rewrite.text.size) > limit)
            return error_fail(error, ERROR_TOO_LARGE,
                              "the normalizer makes the text over %d times as long", MAX_GROWTH);
        step->apply(step, &rewrite);

        buffer_free(&passage->text);
        passage->text = rewrite.output;
        passage->at_start &= !rewrite.drops_start;
    }
    return true;
}

void normalizer_lower_case(const struct normalizer *normalizer, struct passage *passage)
{
    if (normalizer->has_lowercase)
        return;
    struct rewrite rewrite = {.text = buffer_str(&passage->text)};
    apply_lowercase(NULL, &rewrite);
    buffer_free(&passage->text);
    passage->text = rewrite.output;
}
