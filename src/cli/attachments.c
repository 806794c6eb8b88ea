/* Reads the paths that people type, and turns their files into data URLs. */
#include "cli/attachments.h"

#include <openssl/evp.h>
#include <strings.h>

#include "base/file.h"
#include "base/memory.h"

struct format {
    const char *extension, *kind, *subtype;
};

static const struct format formats[] = {
    {".jpg", "image", "jpeg"},      {".jpeg", "image", "jpeg"},      {".jfif", "image", "jpeg"},
    {".png", "image", "png"},       {".webp", "image", "webp"},      {".wav", "audio", "wav"},
    {".flac", "audio", "flac"},     {".mp3", "audio", "mpeg"},       {".ogg", "audio", "ogg"},
    {".oga", "audio", "ogg"},       {".opus", "audio", "ogg"},       {".m4a", "audio", "mp4"},
    {".weba", "audio", "webm"},     {".mp4", "video", "mp4"},        {".m4v", "video", "mp4"},
    {".mov", "video", "quicktime"}, {".mkv", "video", "x-matroska"}, {".webm", "video", "webm"},
};

static const struct format *find_format(const char *path, struct error *error)
{
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < COUNT_OF(formats); i++) {
        if (strcasecmp(extension, formats[i].extension) == 0)
            return &formats[i];
    }

    struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        buffer_format(&known, " %s", formats[i].extension);
    error_set(error, ERROR_UNSUPPORTED, "%s: the name must end with one of%s", path, known.data);
    buffer_free(&known);
    return NULL;
}

/* A browser saves a voice note as .webm too. The codecs are named near the file's start. */
static bool is_sound_alone(struct str file)
{
    const struct str start = str_slice(file, 0, MIN_OF(file.size, 8192));
    for (struct str codecs = STR("V_VP|V_AV1|V_MPEG"); codecs.size > 0;) {
        if (str_find(start, str_next_choice(&codecs)) != STR_NOT_FOUND)
            return false;
    }
    return str_find(start, STR("A_OPUS")) != STR_NOT_FOUND ||
           str_find(start, STR("A_VORBIS")) != STR_NOT_FOUND;
}

static json_t *make_part(const struct format *format, struct str file)
{
    if (strcmp(format->extension, ".webm") == 0 && is_sound_alone(file))
        format = find_format(".weba", &(struct error){0});
    struct buffer url = {0};
    buffer_format(&url, "data:%s/%s;base64,", format->kind, format->subtype);
    char *digits = buffer_extend(&url, DIVIDE_UP(file.size, 3) * 4);
    EVP_EncodeBlock((uint8_t *)digits, (const uint8_t *)file.data, (int)file.size);

    char type[sizeof "image_url"];
    snprintf(type, sizeof type, "%s_url", format->kind);
    json_t *part = json_pack("{s:s, s:{s:s%}}", "type", type, type, "url", url.data, url.size);
    buffer_free(&url);
    return part;
}

static struct buffer expand_home(struct str path)
{
    struct buffer expanded = {0};
    const char *home = getenv("HOME");
    if (home && str_starts_with(path, STR("~/")))
        buffer_format(&expanded, "%s%.*s", home, STR_ARGS(str_slice(path, 1, path.size)));
    else
        buffer_append(&expanded, path);
    return expanded;
}

bool attachments_add(json_t *parts, const char *path, struct error *error)
{
    struct buffer expanded = expand_home(str_from(path));
    struct buffer file = {0};
    const struct format *format = find_format(path, error);

    /* No media file starts with a byte-order mark, so reading it as text changes nothing. */
    const bool ok = format && file_read_text(expanded.data, &file, error) &&
                    (file.size > 0 || error_fail(error, ERROR_INVALID, "%s is empty", path));
    if (ok)
        json_array_append_new(parts, make_part(format, buffer_str(&file)));
    else
        error_prefix(error, "Cannot attach");
    buffer_free(&file);
    buffer_free(&expanded);
    return ok;
}

/* Moves the first word of `line` to `word`, as a shell would read it. */
static bool take_word(struct str *line, struct buffer *word, struct error *error)
{
    char quote = 0;
    size_t i = 0;
    for (; i < line->size && (quote || !strchr(" \t", line->data[i])); i++) {
        const char byte = line->data[i];
        const bool escapes = byte == '\\' && quote != '\'' && i + 1 < line->size &&
                             (!quote || strchr("\"\\$`", line->data[i + 1]));
        if (escapes)
            buffer_append_byte(word, line->data[++i]);
        else if (quote && byte == quote)
            quote = 0;
        else if (!quote && (byte == '\'' || byte == '"'))
            quote = byte;
        else
            buffer_append_byte(word, byte);
    }
    *line = str_trim(str_slice(*line, i, line->size));
    return !quote || error_fail(error, ERROR_MALFORMED, "Cannot attach: a %c is not closed", quote);
}

static bool add_words(json_t *parts, struct str line, struct error *error)
{
    json_t *added = json_array();
    bool ok = true;
    while (ok && line.size > 0) {
        struct buffer word = {0};
        ok =
            take_word(&line, &word, error) && attachments_add(added, buffer_str(&word).data, error);
        buffer_free(&word);
    }
    if (ok)
        json_array_extend(parts, added);
    json_decref(added);
    return ok;
}

bool attachments_add_typed(json_t *parts, struct str typed, struct error *error)
{
    typed = str_trim(typed);
    if (typed.size == 0)
        return error_fail(error, ERROR_MALFORMED, "/attach needs the path of a file.");
    if (memchr(typed.data, 0, typed.size))
        return error_fail(error, ERROR_MALFORMED, "Cannot attach: a path cannot hold a NUL");

    struct buffer whole = expand_home(typed);
    const bool ok = file_exists(whole.data) ? attachments_add(parts, whole.data, error)
                                            : add_words(parts, typed, error);
    buffer_free(&whole);
    return ok;
}
