/* Sets of characters: their algebra, and their spelling in UTF-8. */
#include "text/grammar/characters.h"

#include "text/grammar/book.h"

enum {
    FIRST_SURROGATE = 0xD800,
    LAST_SURROGATE = 0xDFFF,
    LAST_ASCII = 0x7F,
};

struct ranges {
    const struct character_range *items;
    size_t count;
};

/* Valid until a phrase is added. */
static struct ranges ranges_of(const struct phrasebook *book, phrase set)
{
    const struct words words = book_arguments(book, set);
    return (struct ranges){(const struct character_range *)words.items, words.count / 2};
}

/* Adds a range that starts no earlier than the others. */
static void extend(range_list *ranges, int32_t first, int32_t last)
{
    if (first > last)
        return;
    if (ranges->count > 0 && first <= array_last(ranges).last + 1)
        array_last(ranges).last = MAX_OF(array_last(ranges).last, last);
    else
        array_push(ranges, (struct character_range){first, last});
}

/* Frees the list. */
static phrase finish(struct phrasebook *book, range_list *ranges)
{
    const struct words words = {(const int32_t *)ranges->items, 2 * ranges->count};
    const phrase set = words.count > 0 ? book_add(book, PHRASE_CHARACTER, words) : NO_TEXT;
    array_free(ranges);
    return set;
}

static int compare_ranges(const void *a, const void *b)
{
    const struct character_range *left = a, *right = b;
    return (left->first > right->first) - (left->first < right->first);
}

phrase phrase_character(struct phrasebook *book, const struct character_range *ranges, size_t count)
{
    if (count == 0 || !phrasebook_spend(book, count / 2))
        return NO_TEXT;
    struct character_range *sorted = memory_copy(ranges, count * sizeof *ranges);
    qsort(sorted, count, sizeof *sorted, compare_ranges);

    range_list merged = {0};
    for (size_t i = 0; i < count; i++)
        extend(&merged, MAX_OF(sorted[i].first, 0), MIN_OF(sorted[i].last, FIRST_SURROGATE - 1));
    for (size_t i = 0; i < count; i++)
        extend(&merged, MAX_OF(sorted[i].first, LAST_SURROGATE + 1),
               MIN_OF(sorted[i].last, LAST_CHARACTER));
    free(sorted);
    return finish(book, &merged);
}

phrase characters_between(struct phrasebook *book, int32_t first, int32_t last)
{
    return phrase_character(book, &(struct character_range){first, last}, 1);
}

/* Bit 2 * (in a) + (in b) says whether a character is in the result. */
enum operation {
    BOTH = 0x8,
    EITHER = 0xE,
    EXCEPT = 0x4,
};

/* The characters at which a set begins and ceases to hold, by turns. */
static int32_t boundary(struct words set, size_t index)
{
    return index < set.count ? set.items[index] + (int32_t)(index % 2) : INT32_MAX;
}

static phrase combine(struct phrasebook *book, phrase a, phrase b, enum operation operation)
{
    const struct words left = book_arguments(book, a), right = book_arguments(book, b);
    if (!phrasebook_spend(book, 1 + (left.count + right.count) / 16))
        return NO_TEXT;

    range_list result = {0};
    size_t i = 0, j = 0;
    for (int32_t at = 0; at != INT32_MAX;) {
        const int32_t next = MIN_OF(boundary(left, i), boundary(right, j));
        if (operation >> (2 * (i % 2) + j % 2) & 1)
            extend(&result, at, next - 1);
        i += boundary(left, i) == next;
        j += boundary(right, j) == next;
        at = next;
    }
    return finish(book, &result);
}

phrase characters_both(struct phrasebook *book, phrase a, phrase b)
{
    return a == b ? a : combine(book, a, b, BOTH);
}

phrase characters_either(struct phrasebook *book, phrase a, phrase b)
{
    return a == b ? a : combine(book, a, b, EITHER);
}

phrase characters_except(struct phrasebook *book, phrase all, phrase excepted)
{
    return all == excepted ? NO_TEXT : combine(book, all, excepted, EXCEPT);
}

/* The first range that does not end before the character, or else one beyond all characters. */
static struct character_range find(struct ranges ranges, int32_t character)
{
    size_t low = 0, high = ranges.count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (ranges.items[middle].last < character)
            low = middle + 1;
        else
            high = middle;
    }
    return low < ranges.count ? ranges.items[low] : (struct character_range){INT32_MAX, INT32_MAX};
}

bool characters_have(const struct phrasebook *book, phrase set, int32_t character)
{
    return find(ranges_of(book, set), character).first <= character;
}

struct character_range characters_span(const struct phrasebook *book, phrase set)
{
    const struct ranges ranges = ranges_of(book, set);
    return (struct character_range){ranges.items[0].first, ranges.items[ranges.count - 1].last};
}

/* The characters that one byte of UTF-8 chooses among, given the bytes before it. */
struct block {
    int first_byte, byte_count;
    int32_t start; /* the first character under `first_byte` */
    int following; /* how many bytes come after this one */
};

static const struct {
    struct block block;
    struct character_range characters;
} encodings[] = {
    {{0xC0, 32, 0, 1}, {0x80, 0x7FF}},
    {{0xE0, 16, 0, 2}, {0x800, 0xFFFF}},
    {{0xF0, 5, 0, 3}, {0x10000, LAST_CHARACTER}},
};

static phrase any_continuation(struct phrasebook *book, int count)
{
    struct symbols bytes = {0};
    symbols_add_range(&bytes, 0x80, 0xBF);
    phrase all = EMPTY_TEXT;
    for (int i = 0; i < count; i++)
        all = book_pair(book, book_byte(book, &bytes), all);
    return all;
}

/* One byte and then its tail, for each different tail. Clears `tails`. */
static phrase choose_by_byte(struct phrasebook *book, struct block block, phrase *tails)
{
    phrase_list parts = {0};
    for (int i = 0; i < block.byte_count; i++) {
        const phrase tail = tails[i];
        if (tail == NO_TEXT)
            continue;
        struct symbols bytes = {0};
        for (int j = i; j < block.byte_count; j++) {
            if (tails[j] == tail) {
                symbols_add(&bytes, block.first_byte + j);
                tails[j] = NO_TEXT;
            }
        }
        array_push(&parts, book_pair(book, book_byte(book, &bytes), tail));
    }
    const phrase choice = book_choice(book, &parts);
    array_free(&parts);
    return choice;
}

static phrase spell_block(struct phrasebook *book, phrase set, struct block block)
{
    if (!phrasebook_spend(book, 8))
        return NO_TEXT;
    const int32_t size = 1 << (6 * block.following);
    const phrase any_tail = any_continuation(book, block.following);

    phrase tails[64] = {NO_TEXT};
    for (int i = 0; i < block.byte_count; i++) {
        const int32_t first = block.start + i * size, last = first + size - 1;
        const struct character_range range = find(ranges_of(book, set), first);
        if (range.first <= first && range.last >= last)
            tails[i] = any_tail;
        else if (range.first <= last)
            tails[i] = spell_block(book, set, (struct block){0x80, 64, first, block.following - 1});
    }
    return choose_by_byte(book, block, tails);
}

static phrase spell_beyond_ascii(struct phrasebook *book, phrase set)
{
    phrase parts[COUNT_OF(encodings)];
    for (size_t i = 0; i < COUNT_OF(encodings); i++) {
        const phrase encoded = phrase_character(book, &encodings[i].characters, 1);
        const phrase own = characters_both(book, set, encoded);
        parts[i] = own == NO_TEXT ? NO_TEXT : spell_block(book, own, encodings[i].block);
    }
    return phrase_choice(book, parts, COUNT_OF(parts));
}

phrase characters_spell(struct phrasebook *book, phrase set)
{
    const struct ranges ranges = ranges_of(book, set);
    if (ranges.items[0].first > LAST_ASCII)
        return spell_beyond_ascii(book, set);

    struct symbols bytes = {0};
    for (size_t i = 0; i < ranges.count; i++)
        symbols_add_range(&bytes, ranges.items[i].first, MIN_OF(ranges.items[i].last, LAST_ASCII));
    if (ranges.items[ranges.count - 1].last <= LAST_ASCII)
        return book_byte(book, &bytes);

    /* Many sets differ only within ASCII, and so share the spelling of the rest. */
    const phrase rest = characters_except(book, set, characters_between(book, 0, LAST_ASCII));
    const phrase ascii = book_byte(book, &bytes);
    return CHOICE(book, ascii, rest);
}
