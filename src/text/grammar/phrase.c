/* Writing phrases. Each call simplifies as it goes, so that a phrase without rules matches nothing
 * only if it is NO_TEXT. */
#include <assert.h>
#include <utf8proc.h>

#include "text/grammar/book.h"

enum {
    /* A matcher tries a choice's parts one by one. More than so many are made into a trie. */
    FEW_PARTS = 8,
    MAX_TRIE_DEPTH = 200,
};

phrase book_pair(struct phrasebook *book, phrase head, phrase tail)
{
    if (head == NO_TEXT || tail == NO_TEXT)
        return NO_TEXT;
    if (head == EMPTY_TEXT || tail == EMPTY_TEXT)
        return head == EMPTY_TEXT ? tail : head;
    return book_add(book, PHRASE_SEQUENCE, WORDS(head, tail));
}

phrase phrase_sequence(struct phrasebook *book, const phrase *parts, size_t count)
{
    phrase tail = EMPTY_TEXT;
    for (size_t i = count; i-- > 0;)
        tail = book_pair(book, parts[i], tail);
    return phrasebook_spend(book, count / 16) ? tail : NO_TEXT;
}

phrase phrase_text(struct phrasebook *book, struct str text)
{
    phrase_list characters = {0};
    while (text.size > 0 && !book_failed(book)) {
        int32_t code;
        const ssize_t size = utf8proc_iterate((const uint8_t *)text.data, text.size, &code);
        if (size < 0) {
            error_set(book->error, ERROR_MALFORMED, "a text in the grammar is not valid UTF-8");
            break;
        }
        array_push(&characters, book_add(book, PHRASE_CHARACTER, WORDS(code, code)));
        text = str_slice(text, size, text.size);
    }
    const phrase whole = phrase_sequence(book, characters.items, characters.count);
    array_free(&characters);
    return whole;
}

/* Orders phrases, or structs that begin with one. */
static int compare_phrases(const void *a, const void *b)
{
    return *(const phrase *)a - *(const phrase *)b;
}

void book_sort(struct phrasebook *book, phrase_list *parts)
{
    if (!phrasebook_spend(book, parts->count / 2))
        parts->count = 0;
    if (parts->count > 1)
        qsort(parts->items, parts->count, sizeof(phrase), compare_phrases);

    size_t count = 0;
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->items[i] != (count > 0 ? parts->items[count - 1] : NO_TEXT))
            parts->items[count++] = parts->items[i];
    }
    parts->count = count;
}

phrase book_choice(struct phrasebook *book, phrase_list *parts)
{
    book_sort(book, parts);
    return parts->count == 1 ? parts->items[0] : book_add(book, PHRASE_CHOICE, WORDS_OF(parts));
}

struct branch {
    phrase head, tail, whole;
};

/* Splits off the first thing that is not itself a sequence. */
static struct branch branch_of(struct phrasebook *book, phrase whole)
{
    struct branch branch = {whole, EMPTY_TEXT, whole};
    while (book_kind(book, branch.head) == PHRASE_SEQUENCE && !book_failed(book)) {
        branch.tail = book_pair(book, book_argument(book, branch.head, 1), branch.tail);
        branch.head = book_argument(book, branch.head, 0);
    }
    return branch;
}

/* Makes "ab|ac|d" into "a(b|c)|d". */
static phrase choose_by_trie(struct phrasebook *book, phrase_list *parts, int depth)
{
    const size_t count = parts->count;
    if (count <= FEW_PARTS || depth == MAX_TRIE_DEPTH || !phrasebook_spend(book, count))
        return book_choice(book, parts);

    struct branch *branches = memory_alloc(count, sizeof *branches);
    for (size_t i = 0; i < count; i++)
        branches[i] = branch_of(book, parts->items[i]);
    qsort(branches, count, sizeof *branches, compare_phrases);

    phrase_list tails = {0};
    parts->count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct branch *branch = &branches[i];
        array_push(&tails, branch->tail);
        if (i + 1 < count && branches[i + 1].head == branch->head)
            continue;
        if (tails.count == 1 || branch->head == EMPTY_TEXT)
            array_push(parts, branch->whole);
        else
            array_push(parts,
                       book_pair(book, branch->head, choose_by_trie(book, &tails, depth + 1)));
        tails.count = 0;
    }
    array_free(&tails);
    free(branches);
    return book_choice(book, parts);
}

phrase phrase_choice(struct phrasebook *book, const phrase *parts, size_t count)
{
    phrase_list list = {0};
    for (size_t i = 0; i < count; i++)
        array_push(&list, parts[i]);
    const phrase choice = choose_by_trie(book, &list, 0);
    array_free(&list);
    return choice;
}

phrase phrase_repeat(struct phrasebook *book, phrase part, int32_t least, int32_t most)
{
    assert(least >= 0 && most >= UNBOUNDED);
    if (book_failed(book) || (most != UNBOUNDED && most < least))
        return NO_TEXT;
    if (book_facts(book, part)->is_nullable)
        least = 0;
    if (most == 0 || part == EMPTY_TEXT || part == NO_TEXT)
        return least == 0 ? EMPTY_TEXT : NO_TEXT;
    if (least == 1 && most == 1)
        return part;
    return book_add(book, PHRASE_REPEAT, WORDS(part, least, most));
}

phrase book_repeat_rest(struct phrasebook *book, phrase repeat)
{
    const int32_t *arguments = book_arguments(book, repeat).items;
    return phrase_repeat(book, arguments[0], count_down(arguments[1]), count_down(arguments[2]));
}

phrase phrase_rule(struct phrasebook *book)
{
    const int32_t serial = book->rule_count++;
    return book_add(book, PHRASE_RULE, WORDS(serial));
}

void phrase_define(struct phrasebook *book, phrase rule, phrase body)
{
    if (book_failed(book))
        return;
    assert(book_kind(book, rule) == PHRASE_RULE);
    book_facts(book, rule)->body = body;
}

phrase book_byte(struct phrasebook *book, const struct symbols *bytes)
{
    return book_add(book, PHRASE_BYTE, (struct words){(const int32_t *)bytes->words, SYMBOL_WORDS});
}

phrase phrase_marker(struct phrasebook *book, struct str spelling)
{
    int_array bytes = {0};
    for (size_t i = 0; i < spelling.size; i++)
        array_push(&bytes, (uint8_t)spelling.data[i]);
    const phrase special = book_add(book, PHRASE_SPECIAL, WORDS_OF(&bytes));
    array_free(&bytes);
    return CHOICE(book, special, phrase_text(book, spelling));
}
