/* Finds the leftmost, longest added token by narrowing a sorted list one byte at a time. */
#include "text/tokenizer/added_tokens.h"

#include "text/tokenizer/unicode.h"

enum {
    MAX_TOKEN_SIZE = 1024 /* bounds the work at each position of a text */
};

struct loader {
    struct added_tokens *added;
    const struct vocabulary *model;
    const struct normalizer *normalizer;
    int32_t next_id;
};

/* The reference numbers the tokens in this way, whatever ids the file gives them. */
static int32_t assign_id(struct loader *loader, struct str content)
{
    int32_t id = vocabulary_find(loader->model, content);
    if (id < 0)
        id = loader->next_id++;
    vocabulary_add(&loader->added->vocabulary, content, id);
    return id;
}

static void add_to_set(struct added_set *set, struct added_token token)
{
    array_push(&set->tokens, token);
    set->first_bytes[(uint8_t)buffer_str(&token.text).data[0]] = true;
}

static void normalize(const struct loader *loader, struct passage *passage, struct error *error)
{
    struct search search = {0};
    normalizer_apply(loader->normalizer, passage, &search, error);
    search_free(&search);
}

static void add_lowered(struct loader *loader, struct added_token token, struct str content,
                        struct error *error)
{
    struct passage passage = {0};
    buffer_append(&passage.text, content);
    normalizer_lower_case(loader->normalizer, &passage);
    normalize(loader, &passage, error);
    token.text = passage.text;
    if (token.text.size > 0)
        add_to_set(&loader->added->lowered, token);
    else
        buffer_free(&token.text);
}

static void load_token(struct loader *loader, struct component entry)
{
    struct added_tokens *added = loader->added;
    const struct str content = component_string(entry, "content");
    if (content.size > MAX_TOKEN_SIZE)
        error_set(entry.error, ERROR_TOO_LARGE, "longer than %d bytes", MAX_TOKEN_SIZE);
    if (entry.error->kind || content.size == 0 || vocabulary_find(&added->vocabulary, content) >= 0)
        return;

    struct added_token token = {.id = assign_id(loader, content)};
    token.single_word = component_flag(entry, "single_word", false);
    token.lstrip = component_flag(entry, "lstrip", false);
    token.rstrip = component_flag(entry, "rstrip", false);
    const bool special = component_flag(entry, "special", false);
    const bool normalized = component_flag(entry, "normalized", !special);

    while (added->special.count <= (size_t)token.id)
        array_push(&added->special, false);
    added->special.items[token.id] = special;

    struct passage passage = {0};
    buffer_append(&passage.text, content);
    if (normalized) {
        normalize(loader, &passage, entry.error);
        add_lowered(loader, token, content, entry.error);
    }
    token.text = passage.text;
    if (token.text.size == 0)
        error_set(entry.error, ERROR_INVALID, "the normalizer leaves nothing of it");
    else
        vocabulary_add(&added->decoded, buffer_str(&token.text), token.id);

    add_to_set(normalized ? &added->normalized : &added->raw, token);
}

static int compare_tokens(const void *left, const void *right)
{
    const struct added_token *a = left, *b = right;
    const int order = memcmp(a->text.data, b->text.data, MIN_OF(a->text.size, b->text.size));
    if (order != 0)
        return order;
    return a->text.size != b->text.size ? (a->text.size < b->text.size ? -1 : 1) : a->id - b->id;
}

static void sort_set(struct added_set *set)
{
    if (set->tokens.count > 0)
        qsort(set->tokens.items, set->tokens.count, sizeof *set->tokens.items, compare_tokens);
}

bool added_tokens_load(struct added_tokens *added, const json_t *root,
                       const struct vocabulary *model, const struct normalizer *normalizer,
                       struct error *error)
{
    const struct component file = {root, error};
    const json_t *entries = component_array(file, "added_tokens");
    struct loader loader = {added, model, normalizer,
                            .next_id = model->entries.count + model->repeats};
    for (size_t i = 0; i < json_array_size(entries); i++) {
        load_token(&loader, (struct component){json_array_get(entries, i), error});
        if (error->kind) {
            error_prefix(error, "added_tokens[%zu]", i);
            return false;
        }
    }
    sort_set(&added->raw);
    sort_set(&added->normalized);
    sort_set(&added->lowered);
    return !error->kind;
}

static void free_set(struct added_set *set)
{
    for (size_t i = 0; i < set->tokens.count; i++)
        buffer_free(&set->tokens.items[i].text);
    array_free(&set->tokens);
}

void added_tokens_free(struct added_tokens *added)
{
    vocabulary_free(&added->vocabulary);
    vocabulary_free(&added->decoded);
    free_set(&added->raw);
    free_set(&added->normalized);
    free_set(&added->lowered);
    array_free(&added->special);
}

bool added_tokens_is_special(const struct added_tokens *added, int32_t id)
{
    return id >= 0 && (size_t)id < added->special.count && added->special.items[id];
}

/* Of tokens that agree before `depth`, the first whose byte there is at least `byte`. */
static size_t lower_bound(const struct added_set *set, struct span range, size_t depth, int byte)
{
    while (range.start < range.end) {
        const size_t middle = (range.start + range.end) / 2;
        const struct buffer *text = &set->tokens.items[middle].text;
        if (text->size <= depth || (uint8_t)text->data[depth] < byte)
            range.start = middle + 1;
        else
            range.end = middle;
    }
    return range.start;
}

const struct added_token *added_set_longest(const struct added_set *set, struct str text)
{
    if (text.size == 0 || !set->first_bytes[(uint8_t)text.data[0]])
        return NULL;

    const struct added_token *longest = NULL;
    struct span range = {0, set->tokens.count};
    for (size_t depth = 0; depth < text.size; depth++) {
        const int byte = (uint8_t)text.data[depth];
        range.start = lower_bound(set, range, depth, byte);
        range.end = lower_bound(set, range, depth, byte + 1);
        if (range.start == range.end)
            break;
        if (set->tokens.items[range.start].text.size == depth + 1)
            longest = &set->tokens.items[range.start];
    }
    return longest;
}

static bool touches_word(struct str text, struct span match)
{
    return (match.start > 0 && unicode_is_word(unicode_previous(text, &match.start))) ||
           (match.end < text.size && unicode_is_word(unicode_next(text, &match.end)));
}

/* The next token, which ends at `scan->searched`; or NULL. */
static const struct added_token *find_token(struct added_scan *scan)
{
    const struct str text = scan->text;
    while (scan->searched < text.size) {
        const size_t start = scan->searched++;
        if (!scan->set->first_bytes[(uint8_t)text.data[start]])
            continue;
        const struct added_token *token =
            added_set_longest(scan->set, str_slice(text, start, text.size));
        if (!token)
            continue;

        scan->searched = start + token->text.size;
        if (!token->single_word || !touches_word(text, (struct span){start, scan->searched}))
            return token;
    }
    return NULL;
}

bool added_scan_next(struct added_scan *scan, struct str *plain, int32_t *id)
{
    if (scan->finished)
        return false;

    const struct str text = scan->text;
    const struct added_token *token = find_token(scan);
    if (!token) {
        *plain = str_slice(text, scan->given, text.size);
        *id = -1;
        scan->finished = true;
        return true;
    }

    /* A token may lie inside the whitespace that the one before it took. */
    const size_t start = scan->searched - token->text.size;
    *plain = str_slice(text, scan->given, MAX_OF(start, scan->given));
    if (token->lstrip)
        *plain = unicode_trim_end(*plain);
    *id = token->id;

    scan->given = scan->searched;
    if (token->rstrip) {
        const size_t from = MAX_OF(scan->searched, scan->blank_end);
        scan->blank_end = text.size - unicode_trim_start(str_slice(text, from, text.size)).size;
        scan->given = scan->blank_end;
    }
    return true;
}
