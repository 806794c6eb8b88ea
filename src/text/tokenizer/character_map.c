/* The map is a 32-bit size, a double-array trie of that many bytes in the format of Darts-clone,
 * and the replacements, each ended by a NUL. */
#include "text/tokenizer/character_map.h"

#include <openssl/evp.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "text/tokenizer/unicode.h"

enum {
    MAX_CLUSTER_SIZE = 5,      /* a longer cluster is mapped one character at a time */
    MAX_REPLACEMENT_SIZE = 64, /* bounds how much a text can grow; NFKC's longest has 33 bytes */
    MAX_KEY_SIZE = 256,        /* ends a walk in a trie with a loop */
    ASCII_COUNT = 0x80,
};

struct character_map {
    uint32_t *contents; /* owns the two parts */
    const uint32_t *units;
    size_t unit_count;
    struct str replacements;
    bool keeps[ASCII_COUNT]; /* whether an ASCII character stays as it is */
};

static uint32_t offset_of(uint32_t unit)
{
    return (unit >> 10) << (unit & 1u << 9 ? 8 : 0);
}

static uint32_t label_of(uint32_t unit)
{
    return unit & (1u << 31 | 0xFF);
}

static bool has_leaf(uint32_t unit)
{
    return unit & 1u << 8;
}

static const char *replacement_at(const struct character_map *map, size_t leaf)
{
    const size_t start = leaf < map->unit_count ? map->units[leaf] & INT32_MAX : SIZE_MAX;
    if (start >= map->replacements.size || unicode_is_continuation(map->replacements.data[start]))
        return NULL;
    return map->replacements.data + start;
}

/* Moves `at` on by a byte, and gives the replacement of the key that ends there, or NULL. Returns
 * false if no key goes on with this byte. A link that leads out of the map counts as no link. */
static bool step(const struct character_map *map, size_t *at, char byte, const char **replacement)
{
    *at ^= (uint8_t)byte;
    if (byte == '\0' || *at >= map->unit_count || label_of(map->units[*at]) != (uint8_t)byte)
        return false;
    const uint32_t unit = map->units[*at];
    *at ^= offset_of(unit);
    *replacement = has_leaf(unit) ? replacement_at(map, *at) : NULL;
    return true;
}

/* The replacement of the shortest key that `text` begins with, or NULL. As in the reference, it
 * stands for all of `text`. */
static const char *look_up(const struct character_map *map, struct str text)
{
    const char *found = NULL;
    size_t at = offset_of(map->units[0]);
    for (size_t i = 0; !found && i < text.size; i++) {
        if (!step(map, &at, text.data[i], &found))
            break;
    }
    return found;
}

size_t character_map_longest(const struct character_map *map, struct str text,
                             struct str *replacement)
{
    const char *found;
    size_t at = offset_of(map->units[0]), longest = 0;
    for (size_t size = 1; size <= MIN_OF(text.size, MAX_KEY_SIZE); size++) {
        if (!step(map, &at, text.data[size - 1], &found))
            break;
        if (found && (size == text.size || !unicode_is_continuation(text.data[size]))) {
            *replacement = str_from(found);
            longest = size;
        }
    }
    return longest;
}

static bool replacements_are_sound(struct str replacements)
{
    for (size_t at = 0; at < replacements.size;) {
        const size_t size = strlen(replacements.data + at);
        if (size > MAX_REPLACEMENT_SIZE)
            return false;
        at += size + 1;
    }
    return unicode_valid_prefix(replacements) == replacements.size;
}

/* Room for `size` bytes, and a NUL after them. */
static struct character_map *allocate(size_t size)
{
    struct character_map *map = memory_alloc(1, sizeof *map);
    map->contents = memory_alloc(size / sizeof *map->contents + 1, sizeof *map->contents);
    return map;
}

static bool find_parts(struct character_map *map, size_t size)
{
    const size_t unit_size = sizeof *map->units;
    const size_t unit_count = map->contents[0] / unit_size;
    const size_t trie_end = (1 + unit_count) * unit_size;
    if (unit_count == 0 || trie_end > size)
        return false;

    map->units = map->contents + 1;
    map->unit_count = unit_count;
    map->replacements = (struct str){(const char *)map->contents + trie_end, size - trie_end};
    return replacements_are_sound(map->replacements);
}

/* Takes over a map whose contents are `size` bytes. */
static struct character_map *finish(struct character_map *map, size_t size, struct error *error)
{
    if (!find_parts(map, size)) {
        error_set(error, ERROR_MALFORMED, "the character map is damaged");
        character_map_free(map);
        return NULL;
    }
    for (int code = 0; code < ASCII_COUNT; code++)
        map->keeps[code] = !look_up(map, (struct str){&(char){(char)code}, 1});
    map->keeps['\r'] = false; /* it makes one cluster with a following \n */
    return map;
}

struct character_map *character_map_load(struct str base64, struct error *error)
{
    struct character_map *map = allocate(base64.size);
    const int size =
        EVP_DecodeBlock((uint8_t *)map->contents, (const uint8_t *)base64.data, (int)base64.size);
    return finish(map, MAX_OF(size, 0), error);
}

struct character_map *character_map_from_bytes(struct str bytes, struct error *error)
{
    struct character_map *map = allocate(bytes.size);
    memcpy(map->contents, bytes.data, bytes.size);
    return finish(map, bytes.size, error);
}

void character_map_free(struct character_map *map)
{
    if (map)
        free(map->contents);
    free(map);
}

/* Where the grapheme cluster that begins at `start` ends. */
static size_t cluster_end(struct str text, size_t start)
{
    utf8proc_int32_t state = 0;
    size_t end = start;
    int32_t previous = unicode_next(text, &end);
    for (size_t at = end; at < text.size; end = at) {
        const int32_t code = unicode_next(text, &at);
        if (utf8proc_grapheme_break_stateful(previous, code, &state))
            break;
        previous = code;
    }
    return end;
}

static void map_cluster(const struct character_map *map, struct str cluster, struct buffer *output)
{
    const char *whole = cluster.size <= MAX_CLUSTER_SIZE ? look_up(map, cluster) : NULL;
    if (whole) {
        buffer_append(output, str_from(whole));
        return;
    }
    for (size_t start = 0, end; start < cluster.size; start = end) {
        end = start + unicode_width(cluster.data[start]);
        const struct str character = str_slice(cluster, start, end);
        const char *replacement = look_up(map, character);
        buffer_append(output, replacement ? str_from(replacement) : character);
    }
}

/* Where the ASCII that stays as it is ends. A character before one that is not ASCII may begin a
 * longer cluster, and is left out. */
static size_t skip_kept(const struct character_map *map, struct str text, size_t start)
{
    size_t at = start;
    while (at < text.size && unicode_is_ascii(text.data[at]) && map->keeps[(uint8_t)text.data[at]])
        at++;
    return at > start && at < text.size && !unicode_is_ascii(text.data[at]) ? at - 1 : at;
}

void character_map_apply(const struct character_map *map, struct str text, struct buffer *output)
{
    for (size_t start = 0, end; start < text.size; start = end) {
        end = skip_kept(map, text, start);
        if (end > start) {
            buffer_append(output, str_slice(text, start, end));
        } else {
            end = cluster_end(text, start);
            map_cluster(map, str_slice(text, start, end), output);
        }
    }
}
