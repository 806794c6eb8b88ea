/* Finds the flag that a name stands for, or the one that was probably meant. */
#include "flags/flags_parts.h"

enum {
    MAX_NAME_SIZE = 96,
    MAX_CANDIDATES_SHOWN = 12,
};

/* A name without its dashes. */
struct name {
    char text[MAX_NAME_SIZE];
};

/* Each flag has two forms, of which the second, "no-NAME", exists only for a switch. */
static bool spell_form(const known_flags *known, size_t form, struct name *name)
{
    const struct flag *flag = known->items[form / 2].flag;
    snprintf(name->text, sizeof name->text, "%s%s", form % 2 ? "no-" : "", flag->name);
    return form % 2 == 0 || flag->kind == FLAG_BOOL;
}

void flags_add(known_flags *known, struct known_flag flag)
{
    for (size_t i = 0; i < known->count; i++) {
        if (strcmp(known->items[i].flag->name, flag.flag->name) == 0)
            return;
    }
    array_push(known, flag);
}

/* The fewest insertions, deletions, replacements and swaps of neighbours that turn a into b. */
static int edit_distance(struct str a, struct str b)
{
    int costs[MAX_NAME_SIZE][MAX_NAME_SIZE];
    for (size_t i = 0; i <= a.size; i++) {
        for (size_t j = 0; j <= b.size; j++) {
            if (i == 0 || j == 0) {
                costs[i][j] = (int)(i + j);
                continue;
            }
            int cost = costs[i - 1][j - 1] + (a.data[i - 1] != b.data[j - 1]);
            cost = MIN_OF(cost, 1 + MIN_OF(costs[i - 1][j], costs[i][j - 1]));
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                cost = MIN_OF(cost, 1 + costs[i - 2][j - 2]);
            costs[i][j] = cost;
        }
    }
    return costs[a.size][b.size];
}

static bool fail_unknown(const known_flags *known, const char *dashes, const char *typed,
                         struct error *error)
{
    /* What follows a colon or a space may be a value, and a secret one. */
    const struct str word = {typed, strcspn(typed, ": ")};
    struct name nearest = {0};
    int least = 2 + (int)word.size / 4;
    for (size_t form = 0; form < 2 * known->count; form++) {
        struct name name;
        if (!spell_form(known, form, &name))
            continue;
        const int distance = edit_distance(word, str_from(name.text));
        if (distance < least) {
            least = distance;
            nearest = name;
        }
    }

    const char *cut = typed[word.size] ? "..." : "";
    if (nearest.text[0] == '\0')
        return error_fail(error, ERROR_MALFORMED, "unknown flag %s%.*s%s", dashes, STR_ARGS(word),
                          cut);
    return error_fail(error, ERROR_MALFORMED, "unknown flag %s%.*s%s; did you mean --%s?", dashes,
                      STR_ARGS(word), cut, nearest.text);
}

static bool find_alias(const known_flags *known, const char *typed, struct mention *mention,
                       struct error *error)
{
    for (size_t i = 0; i < known->count; i++) {
        const char *alias = known->items[i].flag->alias;
        if (alias && strcmp(alias, typed) == 0) {
            mention->known = &known->items[i];
            return true;
        }
    }
    return fail_unknown(known, "-", typed, error);
}

static bool find_name(const known_flags *known, const char *typed, struct mention *mention,
                      struct error *error)
{
    struct buffer candidates = {0};
    int count = 0;
    for (size_t form = 0; *typed && form < 2 * known->count; form++) {
        struct name name;
        if (!spell_form(known, form, &name) ||
            !str_starts_with(str_from(name.text), str_from(typed)))
            continue;
        mention->known = &known->items[form / 2];
        mention->negated = form % 2;
        if (strcmp(name.text, typed) == 0) {
            count = 1;
            break;
        }
        if (++count <= MAX_CANDIDATES_SHOWN)
            buffer_format(&candidates, "%s--%s", count > 1 ? ", " : "", name.text);
    }

    if (count > MAX_CANDIDATES_SHOWN)
        buffer_format(&candidates, " and %d more", count - MAX_CANDIDATES_SHOWN);
    if (count > 1)
        error_set(error, ERROR_MALFORMED, "--%s is ambiguous: it could be %s", typed,
                  candidates.data);
    buffer_free(&candidates);
    return count == 0 ? fail_unknown(known, "--", typed, error) : count == 1;
}

bool flags_look_up(const known_flags *known, struct str typed, struct mention *mention,
                   struct error *error)
{
    const size_t dashes = str_starts_with(typed, STR("--")) ? 2 : 1;
    const size_t end = MIN_OF(str_find(typed, STR(".")), typed.size);
    mention->keys = str_slice(typed, end, typed.size);

    struct name name = {0};
    for (size_t i = 0; dashes + i < end && i < MAX_NAME_SIZE - 1; i++)
        name.text[i] = typed.data[dashes + i] == '_' ? '-' : typed.data[dashes + i];
    if (!(dashes == 2 ? find_name : find_alias)(known, name.text, mention, error))
        return false;

    const struct flag *flag = mention->known->flag;
    return mention->keys.size == 0 || flag->kind == FLAG_JSON ||
           error_fail(error, ERROR_MALFORMED, "--%s takes no dotted keys", flag->name);
}
