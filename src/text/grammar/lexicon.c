/* Sorts a vocabulary into slices and their tries. */
#include <utf8proc.h>

#include "text/grammar/tries.h"

enum {
    LONGEST_TOKEN = UINT16_MAX /* a trie cannot hold a longer one, so no grammar permits it */
};

const struct character_range script_ranges[] = {
    {0x80, 0x84},     {0x86, 0x9F},     {0xA1, 0x167F},
    {0x1681, 0x1FFF}, {0x200B, 0x2027}, {0x2030, 0x205E},
    {0x2060, 0x2FFF}, {0x3001, 0xFEFE}, {0xFF00, LAST_CHARACTER},
};

/* The first slice that has the character, or SLICES. */
static int slice_of_character(int32_t character)
{
    if (character >= 'a' && character <= 'z')
        return 0;
    if (character >= 'A' && character <= 'Z')
        return 1;
    if (character == ' ')
        return 2;
    if (character > ' ' && character <= '~')
        return character == '"' || character == '\\' ? SLICES : 4;
    for (size_t i = 0; i < COUNT_OF(script_ranges); i++) {
        if (character >= script_ranges[i].first && character <= script_ranges[i].last)
            return SLICE_WITH_SCRIPTS;
    }
    return SLICES;
}

static void prepare_slice(struct slice *slice, int number, size_t words)
{
    for (int byte = 0; byte < 0x80; byte++) {
        if (slice_of_character(byte) <= number)
            symbols_add(&slice->ascii, byte);
    }
    slice->starts = slice->ascii;
    if (number >= SLICE_WITH_SCRIPTS)
        symbols_add_range(&slice->starts, 0x80, 0xFF);
    slice->masks = memory_alloc(SLICE_LONGEST * words, sizeof *slice->masks);
}

/* Returns the token's slice, or SLICES, and enters it in the mask of its own length. */
static int add_to_slice(struct lexicon *lexicon, int32_t token)
{
    const struct str bytes = lexicon_bytes(lexicon, token);
    int slice = bytes.size <= SLICE_LONGEST ? 0 : SLICES, length = 0;
    for (size_t at = 0; at < bytes.size && slice < SLICES; length++) {
        int32_t character;
        at += utf8proc_iterate((const uint8_t *)bytes.data + at, bytes.size - at, &character);
        const int own = slice_of_character(character); /* -1, for broken UTF-8, is in none */
        slice = MAX_OF(slice, own);
    }
    if (slice < SLICES)
        mask_add(lexicon->slices[slice].masks + (length - 1) * mask_words(lexicon->size), token);
    return slice;
}

struct entry {
    uint64_t prefix; /* the first 8 bytes, which settle most comparisons */
    struct str bytes;
    int32_t token;
};

typedef ARRAY(struct entry) entry_list;

static struct entry entry_of(const struct lexicon *lexicon, int32_t token)
{
    struct entry entry = {.bytes = lexicon_bytes(lexicon, token), .token = token};
    for (size_t i = 0; i < 8; i++)
        entry.prefix =
            entry.prefix << 8 | (i < entry.bytes.size ? (uint8_t)entry.bytes.data[i] : 0);
    return entry;
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    if (a->prefix != b->prefix)
        return a->prefix < b->prefix ? -1 : 1;
    const int order = memcmp(a->bytes.data, b->bytes.data, MIN_OF(a->bytes.size, b->bytes.size));
    return order ? order : (int)a->bytes.size - (int)b->bytes.size;
}

/* Ends the nodes of `path` that have `depth` or more bytes before them. */
static void close_nodes(struct trie *trie, int_array *path, size_t depth)
{
    while (path->count > depth)
        trie->nodes.items[path->items[--path->count]].end = (uint32_t)trie->nodes.count;
}

static void build_trie(struct trie *trie, entry_list *entries)
{
    if (entries->count == 0)
        return;
    qsort(entries->items, entries->count, sizeof *entries->items, compare_entries);

    int_array path = {0};
    struct str previous = {0};
    for (size_t i = 0; i < entries->count; i++) {
        const struct str bytes = entries->items[i].bytes;
        size_t shared = 0;
        while (shared < MIN_OF(previous.size, bytes.size - 1) &&
               previous.data[shared] == bytes.data[shared])
            shared++;
        close_nodes(trie, &path, shared);
        for (size_t depth = shared; depth < bytes.size; depth++) {
            array_push(&path, (int32_t)trie->nodes.count);
            array_push(&trie->nodes, (struct trie_node){.token = entries->items[i].token,
                                                        .depth = (uint16_t)depth,
                                                        .byte = (uint8_t)bytes.data[depth],
                                                        .has_token = depth + 1 == bytes.size});
        }
        previous = bytes;
    }
    close_nodes(trie, &path, 0);
    array_free(&path);

    uint32_t at = 0;
    for (int byte = 0; byte < BYTES; byte++) {
        while (at < trie->nodes.count && trie->nodes.items[at].byte == byte)
            at = trie->nodes.items[at].end;
        trie->starts[byte + 1] = at;
    }
}

static void read_tokens(struct lexicon *lexicon, const struct tokenizer *tokenizer)
{
    lexicon->starts = memory_alloc(lexicon->size + 1, sizeof *lexicon->starts);
    lexicon->is_special = memory_alloc(lexicon->size, sizeof *lexicon->is_special);
    buffer_append(&lexicon->bytes, STR(""));
    for (int32_t token = 0; token < lexicon->size; token++) {
        lexicon->is_special[token] = tokenizer_is_special(tokenizer, token);
        if (lexicon->is_special[token]) {
            array_push(&lexicon->specials, token);
            buffer_append(&lexicon->bytes, tokenizer_spelling(tokenizer, token));
        } else {
            tokenizer_token_bytes(tokenizer, token, &lexicon->bytes);
        }
        if (lexicon->bytes.size - lexicon->starts[token] > LONGEST_TOKEN)
            buffer_truncate(&lexicon->bytes, lexicon->starts[token]);
        lexicon->starts[token + 1] = lexicon->bytes.size;
        lexicon->longest = MAX_OF(lexicon->longest, lexicon_bytes(lexicon, token).size);
    }
}

struct lexicon *lexicon_create(const struct tokenizer *tokenizer, int size)
{
    struct lexicon *lexicon = memory_alloc(1, sizeof *lexicon);
    lexicon->size = size;
    read_tokens(lexicon, tokenizer);

    const size_t words = mask_words(size);
    for (int i = 0; i < SLICES; i++)
        prepare_slice(&lexicon->slices[i], i, words);
    entry_list entries[SLICES + 1] = {0};
    for (int32_t token = 0; token < size; token++) {
        if (lexicon->is_special[token] || lexicon_bytes(lexicon, token).size == 0)
            continue;
        entry_list *list = &entries[add_to_slice(lexicon, token)];
        array_push(list, entry_of(lexicon, token));
    }

    for (int i = 0; i < SLICES; i++) {
        uint32_t *masks = lexicon->slices[i].masks;
        for (size_t word = words; word < SLICE_LONGEST * words; word++)
            masks[word] |= masks[word - words];
    }
    for (int i = 0; i <= SLICES; i++) {
        build_trie(&lexicon->tries[i], &entries[i]);
        array_free(&entries[i]);
    }
    return lexicon;
}

void lexicon_free(struct lexicon *lexicon)
{
    if (!lexicon)
        return;
    for (int i = 0; i < SLICES; i++)
        free(lexicon->slices[i].masks);
    for (int i = 0; i <= SLICES; i++)
        array_free(&lexicon->tries[i].nodes);
    buffer_free(&lexicon->bytes);
    array_free(&lexicon->specials);
    free(lexicon->starts);
    free(lexicon->is_special);
    free(lexicon);
}
