/* Unicode's categories and cases as sets. utf8proc answers for one character at a time, and asking
 * about all of them takes milliseconds, so its answers are gathered once and never change. */
#include "text/grammar/unicode.h"

#include <pthread.h>
#include <utf8proc.h>

#include "text/grammar/characters.h"

struct run {
    struct character_range characters;
    const char *category;
};

struct case_pair {
    int32_t character, form;
    bool is_mutual;
};

static pthread_once_t gathering = PTHREAD_ONCE_INIT;
static ARRAY(struct run) runs;
static ARRAY(struct case_pair) case_pairs;

static void gather_cases(int32_t character)
{
    const int32_t small = utf8proc_tolower(character), capital = utf8proc_toupper(character);
    /* utf8proc gives "ß" a capital, which Unicode's own tables do not. */
    const bool is_mutual = utf8proc_toupper(small) == character && small != 0xDF;
    if (small != character)
        array_push(&case_pairs, (struct case_pair){character, small, is_mutual});
    if (capital != character && utf8proc_tolower(capital) != character)
        array_push(&case_pairs, (struct case_pair){character, capital});
}

static void gather(void)
{
    int previous = -1;
    for (int32_t character = 0; character <= LAST_CHARACTER; character++) {
        const int category = utf8proc_category(character);
        if (category != previous)
            array_push(&runs, (struct run){{character}, utf8proc_category_string(character)});
        array_last(&runs).characters.last = character;
        previous = category;
        if (category != UTF8PROC_CATEGORY_CN && category != UTF8PROC_CATEGORY_CO)
            gather_cases(character);
    }
}

phrase unicode_categories(struct phrasebook *book, struct str categories)
{
    pthread_once(&gathering, gather);
    range_list ranges = {0};
    while (categories.size > 0 && phrasebook_spend(book, runs.count / 64)) {
        const struct str name = str_next_choice(&categories);
        for (size_t i = 0; i < runs.count; i++) {
            const char *category = runs.items[i].category;
            if (category[0] == name.data[0] && (name.size == 1 || category[1] == name.data[1]))
                array_push(&ranges, runs.items[i].characters);
        }
    }
    const phrase set = phrase_character(book, ranges.items, ranges.count);
    array_free(&ranges);
    return set;
}

/* Each has its short name first. */
static const char *const category_names[] = {
    "L|Letter",
    "Lu|Uppercase_Letter",
    "Ll|Lowercase_Letter",
    "Lt|Titlecase_Letter",
    "Lm|Modifier_Letter",
    "Lo|Other_Letter",
    "M|Mark",
    "Mn|Nonspacing_Mark",
    "Mc|Spacing_Mark",
    "Me|Enclosing_Mark",
    "N|Number",
    "Nd|Decimal_Number",
    "Nl|Letter_Number",
    "No|Other_Number",
    "P|Punctuation",
    "Pc|Connector_Punctuation",
    "Pd|Dash_Punctuation",
    "Ps|Open_Punctuation",
    "Pe|Close_Punctuation",
    "Pi|Initial_Punctuation",
    "Pf|Final_Punctuation",
    "Po|Other_Punctuation",
    "S|Symbol",
    "Sm|Math_Symbol",
    "Sc|Currency_Symbol",
    "Sk|Modifier_Symbol",
    "So|Other_Symbol",
    "Z|Separator",
    "Zs|Space_Separator",
    "Zl|Line_Separator",
    "Zp|Paragraph_Separator",
    "C|Other",
    "Cc|Control",
    "Cf|Format",
    "Co|Private_Use",
    "Cn|Unassigned",
};

phrase unicode_property(struct phrasebook *book, struct str name)
{
    const size_t equals = str_find(name, STR("="));
    if (equals != STR_NOT_FOUND &&
        str_is_among(str_slice(name, 0, equals), STR("gc|General_Category")))
        name = str_slice(name, equals + 1, name.size);

    if (str_equal(name, STR("Any")))
        return characters_all(book);
    if (str_equal(name, STR("ASCII")))
        return characters_between(book, 0, 0x7F);
    if (str_is_among(name, STR("LC|Cased_Letter")))
        return unicode_categories(book, STR("Lu|Ll|Lt"));
    for (size_t i = 0; i < COUNT_OF(category_names); i++) {
        struct str names = str_from(category_names[i]);
        if (str_is_among(name, names))
            return unicode_categories(book, str_next_choice(&names));
    }
    return NO_TEXT;
}

static bool is_within(struct character_range range, int32_t character)
{
    return character >= range.first && character <= range.last;
}

static phrase add_other_forms(struct phrasebook *book, phrase set, enum case_rule rule)
{
    if (set == NO_TEXT || !phrasebook_spend(book, case_pairs.count / 64))
        return NO_TEXT;
    const struct character_range span = characters_span(book, set);
    range_list forms = {0};
    size_t searches = 0;
    for (size_t i = 0; i < case_pairs.count; i++) {
        const struct case_pair pair = case_pairs.items[i];
        const bool is_near = is_within(span, pair.character) || is_within(span, pair.form);
        if (!is_near || (rule == CASE_MUTUAL && !pair.is_mutual))
            continue;
        searches += 2;
        const bool has_form = characters_have(book, set, pair.form);
        const int32_t other = has_form ? pair.character : pair.form;
        if (has_form != characters_have(book, set, pair.character))
            array_push(&forms, (struct character_range){other, other});
    }
    phrasebook_spend(book, searches / 8);
    const phrase added = phrase_character(book, forms.items, forms.count);
    array_free(&forms);
    return characters_either(book, set, added);
}

phrase unicode_ignore_case(struct phrasebook *book, phrase set, enum case_rule rule)
{
    pthread_once(&gathering, gather);
    phrase wider = add_other_forms(book, set, rule);
    while (rule == CASE_ANY && wider != set) {
        set = wider;
        wider = add_other_forms(book, set, rule);
    }
    return wider;
}
